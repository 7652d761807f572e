"""Times gpuops beside its peers: results checked first, then alternating blocks."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import gpuops as go

#: Named ways to do the same work, such as in either memory order. The fastest one counts.
type Variants = dict[str, Callable[[], Any]]


# The command line sets these.
DEVICE = "cpu"
DTYPE = "float32"  # Of convolutions and recurrent layers.
BATCH_FACTOR = 1  # For convolutions, recurrent layers and CTC.
WITH_TORCH_COMPILE = False


@dataclass
class Case:
    name: str
    ours: Variants
    peers: Variants
    #: Of the plain algorithm, so Winograd can exceed the machine's peak.
    operations: float = 0
    #: By relative norm, between two results that each have their own rounding errors.
    tolerance: float = 1e-4
    #: What ours are checked against, if the peers do other work and are only a yardstick.
    truth: Callable[[], Any] | None = None


@dataclass
class Suite:
    name: str
    target: float
    floor: float
    #: With `drawn`, the shapes are drawn at random from the same families.
    cases: Callable[[np.random.Generator, bool], Iterator[Case]]


@dataclass
class Result:
    name: str
    ours: dict[str, float]  # Seconds, by variant.
    peers: dict[str, float]
    operations: float

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / min(self.ours.values())


def normal(rng: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    return rng.standard_normal(shape, np.float32)


def on_gpu() -> bool:
    return DEVICE != "cpu"


def place_as_asked(tree: Any) -> Any:
    """Placed, and of DTYPE."""
    return place(go.tree_map(lambda a: go.astype(a, DTYPE), tree))


def tensor_as_asked(array: NDArray[Any]) -> torch.Tensor:
    return tensor(array).to(getattr(torch, DTYPE))


def place(tree: Any) -> Any:
    """NumPy arrays as gpuops is to get them."""
    return go.tree_map(lambda a: go.asarray(a, device=DEVICE), tree) if on_gpu() else tree


def tensor(array: NDArray[Any]) -> torch.Tensor:
    """A copy for PyTorch, in the same memory order."""
    return torch.from_numpy(array).to(DEVICE, copy=True)


def torch_compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False, mode="reduce-overhead" if on_gpu() else None)


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    go.tree_map(found.append, tree)
    return found


def _values(tree: Any) -> list[NDArray[np.float64]]:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            leaf = leaf.int_repr() if leaf.is_quantized else leaf.detach()
            return leaf.double().cpu().numpy()
        return np.asarray(leaf).astype(np.float64)

    return [convert(leaf) for leaf in leaves(tree) if leaf is not None]


def _check(case: Case) -> None:
    truth, *others = [("", case.truth)] if case.truth else case.peers.items()
    expected = _values(truth[1]())
    for label, function in [*case.ours.items(), *others]:
        for actual, right in zip(_values(function()), expected, strict=True):
            # Not np.linalg.norm, which would leave BLAS's threads spinning beside the timed ones.
            error = np.sqrt(np.square(actual - right).sum() / np.square(right).sum())
            if not error <= (3e-2 if "16" in DTYPE else case.tolerance):
                raise AssertionError(f"{case.name}: {label} is off by {error:.2g}")


def _seconds(function: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if on_gpu():
        go.synchronize(DEVICE)  # PyTorch is on the same stream.
    return (time.perf_counter() - start) / calls


def _block(function: Callable[[], Any], seconds: float) -> float:
    # Long enough for the other library's workers to stop spinning.
    time.sleep(0.03)
    # Short calls are timed in batches, so that reading the clock and waiting do not count.
    calls = 1 + int((1e-2 if on_gpu() else 2e-3) / _seconds(function, 1))
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        times.append(_seconds(function, calls))
    return statistics.median(times)


def measure(case: Case, rounds: int, seconds: float) -> Result:
    """Each variant's time is the median call of its best block."""
    _check(case)
    functions = [*case.ours.values(), *case.peers.values()]
    blocks = [[_block(function, seconds) for function in functions] for _ in range(rounds)]
    best = iter(np.min(blocks, axis=0).tolist())
    ours, peers = ({label: next(best) for label in side} for side in (case.ours, case.peers))
    return Result(case.name, ours, peers, case.operations)

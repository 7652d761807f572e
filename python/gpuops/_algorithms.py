"""Choosing and timing the ways in which an op can be computed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ._trace import Arguments, Static, Trace

Kind: TypeAlias = Literal[
    "conv_forward", "conv_backward_data", "conv_backward_filter", "rnn", "ctc_loss"
]


@dataclass(frozen=True, slots=True)
class Algorithm(Static):
    """One way to compute one kind of op. Pass it, or its name, as that op's ``algorithm``."""

    kind: Kind
    name: str
    backend: str
    deterministic: bool = True


@dataclass(frozen=True, slots=True)
class Timing:
    algorithm: Algorithm
    seconds: float
    workspace_bytes: int


def algorithm_name(op: str, kind: Kind, algorithm: Algorithm | str | None) -> str:
    """What the native module takes. The empty name leaves the choice to the back end."""
    if not isinstance(algorithm, Algorithm):
        return "" if algorithm is None else algorithm
    if algorithm.kind != kind:
        raise ValueError(f"{op}: algorithm must be of kind {kind!r}, got {algorithm.kind!r}")
    return algorithm.name


def find_algorithms(op: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Timing]:
    """Times ``op(*args, **kwargs)`` with each algorithm that can run it, fastest first.

    ``op`` is a convolution, one of its gradients, a recurrent layer or ``ctc_loss``. From then on
    the same problem uses the fastest deterministic one, and ``save_tuning`` can store that choice.
    """
    if not callable(op):
        raise TypeError(f"find_algorithms: op must be a function such as gpuops.conv, got {op!r}")
    arguments = Arguments((), {})
    trace = Trace(lambda: op(*args, **kwargs), arguments)
    totals: dict[Algorithm, Timing] = {}
    # A network of several layers is timed layer by layer.
    for fields, seconds, workspace in trace.native.time_algorithms(
        trace.bind(arguments).inputs, None, False
    ):
        algorithm = Algorithm(*fields)
        before = totals.get(algorithm, Timing(algorithm, 0.0, 0))
        workspace = max(before.workspace_bytes, workspace)
        totals[algorithm] = Timing(algorithm, before.seconds + seconds, workspace)
    if not totals:
        raise ValueError(
            "find_algorithms: op must be a convolution, a recurrent layer or ctc_loss, on arrays "
            f"that are not empty; got {getattr(op, '__name__', op)}"
        )
    return sorted(totals.values(), key=lambda timing: timing.seconds)

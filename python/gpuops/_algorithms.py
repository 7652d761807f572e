"""Choosing and timing the ways in which an op can be computed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ._trace import Arguments, Static, Trace

type Kind = Literal["conv_forward", "conv_backward_data", "conv_backward_filter", "rnn", "ctc_loss"]
_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))


@dataclass(frozen=True, slots=True)
class Algorithm(Static):
    """One way to compute one kind of op. Pass it, or its name, as that op's ``algorithm``.

    ``kind`` is "conv_forward", "conv_backward_data", "conv_backward_filter", "rnn" or "ctc_loss",
    and an op of another kind raises ValueError. A ``deterministic`` one gives the same bits every
    time. It can be hashed and pickled.
    """

    kind: Kind
    name: str
    backend: str
    deterministic: bool = True


@dataclass(frozen=True, slots=True)
class Timing:
    """The seconds that one call takes with an ``Algorithm``, and the temporary memory it needs."""

    algorithm: Algorithm
    seconds: float
    workspace_bytes: int

    def __repr__(self) -> str:
        name, backend = self.algorithm.name, self.algorithm.backend
        scale, unit = next((each for each in _UNITS if self.seconds >= each[0]), _UNITS[-1])
        caveat = "" if self.algorithm.deterministic else ", not deterministic"
        return (
            f"<Timing of {name} on {backend}: {self.seconds / scale:.1f} {unit}, "
            f"workspace {self.workspace_bytes:,} bytes{caveat}>"
        )


def algorithm_name(op: str, kind: Kind, algorithm: Algorithm | str | None) -> str:
    """What the native module takes. The empty name leaves the choice to the back end."""
    if not isinstance(algorithm, Algorithm):
        return "" if algorithm is None else algorithm
    if algorithm.kind != kind:
        raise ValueError(f"{op}: algorithm must be of kind {kind!r}, got {algorithm.kind!r}")
    return algorithm.name


def find_algorithms(op: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Timing]:
    """Times ``op(*args, **kwargs)`` with each algorithm that can run it.

    Returns a list of ``Timing``, fastest first. From then on the same problem uses the fastest
    deterministic one, and ``save_tuning`` can store that choice. It is a ValueError unless ``op``
    is a convolution, one of its gradients, a recurrent layer or ``ctc_loss``, on arrays that are
    not empty.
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

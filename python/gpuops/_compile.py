"""Compiled functions."""

import functools
import operator
import types
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from . import _native
from ._trace import Arguments, Bound, Static, Trace

_MOST_SIGNATURES = 256
_MOST_TRACES_PER_SIGNATURE = 16
_RETRACING = (
    "compile: this function is traced again and again for the same shapes. Either Python needs the "
    "value of a number that keeps changing (use np.cos, not math.cos, or compute it outside), or "
    "an array that it closes over keeps being replaced or passed through NumPy (pass it in)"
)


class Compiled[**P, R](Static):
    """What ``compile`` returns. It may be called from several threads at once."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        tune: bool = False,
        donate: int | Sequence[int] = (),
        device: str | None = None,
        first_trace: Trace | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"compile: f must be a function, got {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._tune = tune
        self._donate = _positions(donate)
        self._device = device
        # Newest last. Every change is one call on the dict, which is atomic.
        self._traces: OrderedDict[Hashable, tuple[Trace, ...]] = OrderedDict()
        if first_trace:
            self._traces[first_trace.signature] = (first_trace,)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if _native.is_transforming():  # The outer transform has to see the ops.
            return self._function(*args, **kwargs)
        result: R = self._bind(args, kwargs).run(self._device)
        return result

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The kernels that a call with these arguments runs, in order, and why each was chosen."""
        trace, inputs, _ = self._bind(args, kwargs)
        device, steps, workspace = trace.native.explain(inputs, self._device)
        heading = f"{len(steps)} kernels on {device}; workspace: {workspace:,} bytes"
        return "\n".join([heading, *(f"{index:4} {step}" for index, step in enumerate(steps))])

    def __repr__(self) -> str:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        traces = sum(map(len, list(self._traces.values())))
        device = f", device={self._device!r}" if self._device else ""
        return f"<Compiled {name}: traces={traces}, tune={self._tune}{device}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """As a method, each instance gets a compiled function of its own, which closes over it."""
        if instance is None:
            return self
        name = self._function.__name__
        method = types.MethodType(self._function, instance)
        vars(instance)[name] = Compiled(method, tune=self._tune, donate=self._donate)
        return vars(instance)[name]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Bound:
        arguments = Arguments(args, kwargs)
        known = self._traces.get(arguments.signature, ())
        for trace in known:
            if bound := trace.match(arguments):
                return bound
        if len(known) == _MOST_TRACES_PER_SIGNATURE - 1:
            warnings.warn(_RETRACING, RuntimeWarning, stacklevel=3)
        donated = _arrays_at(self._donate, args)
        trace = Trace(self._function, arguments)
        trace.native.donated = donated
        bound = trace.bind(arguments)
        if self._tune:
            trace.native.time_algorithms(bound.inputs, self._device, True)
        self._traces[arguments.signature] = (trace, *known[: _MOST_TRACES_PER_SIGNATURE - 1])
        if len(self._traces) > _MOST_SIGNATURES:
            self._traces.popitem(last=False)
        return bound


def _positions(donate: int | Sequence[int]) -> list[int]:
    try:
        return [*map(operator.index, donate if isinstance(donate, Sequence) else [donate])]
    except TypeError:
        raise TypeError(f"compile: donate must be positions of arguments, got {donate!r}") from None


def _arrays_at(positions: list[int], args: tuple[Any, ...]) -> list[int]:
    """The indices, among all arrays of a call, of those in the arguments at these positions."""
    indices: list[int] = []
    for position in positions:
        if not 0 <= position < len(args):
            raise ValueError(
                f"compile: donate names argument {position}, but {len(args)} came by position"
            )
        indices += range(
            *(len(Arguments(args[:end], {}).arrays) for end in (position, position + 1))
        )
    return indices


def compile[**P, R](
    f: Callable[P, R], *, tune: bool = False, donate: int | Sequence[int] = ()
) -> Compiled[P, R]:
    """A function that returns what ``f`` would, from one fused and memory-planned graph.

    ``f`` is traced once for each combination of shapes and types, and the graph then runs in C++
    with the GIL released. Arguments and results may be nested tuples, lists and dicts. Python
    numbers among the arguments may change freely. An array that ``f`` closes over is read afresh
    at every call. It is a TypeError for ``f`` to branch on an array or to change one in place.

    With ``tune``, every convolution, recurrent layer and CTC loss that has not been measured yet
    is timed with each of its algorithms on the first call, and the fastest is kept.

    ``donate`` gives the positions of arguments whose arrays the caller needs no more, such as a
    training step's old state. On the CPU, results of the same shape and type are written over them.
    """
    return Compiled(f, tune=tune, donate=donate)

"""One trace of a Python function: which arguments it fits, and how to run it on them."""

import enum
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._closure import Watch
from ._device import Device
from ._numbers import Arithmetic, TracedNumber, current
from ._tensor import Tensor, stand_in
from ._tree import flatten, unflatten

_ARRAYS = (np.ndarray, Tensor)
# Immutable, so a trace that has seen one can rely on it. `Static` adds the package's own types.
_STATIC = (bool, str, type, np.dtype, np.bool_, enum.Enum, range, Device, types.NoneType)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)


class Static:
    """A base for hashable, immutable values, which compiled functions may take as arguments."""

    __slots__ = ()


def is_static(leaf: object) -> bool:
    return isinstance(leaf, (*_STATIC, *_FUNCTIONS, Static))


class Arguments:
    """A call's arguments, sorted into arrays, Python numbers and everything else."""

    __slots__ = ("arrays", "kinds", "numbers", "signature", "structure")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        leaves, self.structure = flatten((args, kwargs))
        self.arrays: list[Any] = []
        self.numbers: list[Any] = []
        #: For each leaf: None for an array, its type for a number, else the leaf in a tuple.
        self.kinds: list[Any] = []
        for leaf in leaves:
            if isinstance(leaf, _ARRAYS):
                self.arrays.append(leaf)
                self.kinds.append(None)
            elif is_static(leaf):
                self.kinds.append((leaf, type(leaf)))
            elif isinstance(leaf, int | float | np.number):
                self.numbers.append(leaf)
                self.kinds.append(type(leaf))
            else:
                self.arrays.append(leaf)
                self.kinds.append(None)
        types_key = _native.signature(self.arrays)
        self.signature: Hashable = (self.structure, tuple(self.kinds), types_key)

    def stand_ins(self, arrays: list[_native.Value], arithmetic: Arithmetic) -> Any:
        """(args, kwargs) for the function that is being traced."""
        tensors, numbers = map(stand_in, arrays), iter(arithmetic.arguments)
        leaves = (
            next(tensors) if kind is None else kind[0] if isinstance(kind, tuple) else next(numbers)
            for kind in self.kinds
        )
        return unflatten(self.structure, leaves)


class Trace:
    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.signature = arguments.signature
        self._arithmetic = Arithmetic(arguments.numbers)

        def flat_function(arrays: list[_native.Value]) -> list[Any]:
            args, kwargs = arguments.stand_ins(arrays, self._arithmetic)
            leaves, self.structure = flatten(function(*args, **kwargs))
            #: The results that the graph does not compute, by their place among the leaves.
            self.others = [(at, leaf) for at, leaf in enumerate(leaves) if not is_array(leaf)]
            return [leaf for leaf in leaves if is_array(leaf)]

        self.native = _native.Traced(flat_function, arguments.arrays)
        self._sources = self.native.sources
        self._watch = Watch(function, arguments.arrays, self._sources)

    def match(self, arguments: Arguments) -> "Bound | None":
        """None if the trace does not hold for this call. The signature is not checked."""
        numbers = self._arithmetic.replay(arguments.numbers) if self._watch.is_unchanged() else None
        return None if numbers is None else self.bind(arguments, numbers)

    def bind(self, arguments: Arguments, numbers: list[Any] | None = None) -> "Bound":
        """Without numbers, for the very call that was traced."""
        numbers = self._arithmetic.values if numbers is None else numbers
        sources = [current(each, numbers) for each in self._sources]
        return Bound(self, arguments.arrays + sources, numbers)


class Bound(NamedTuple):
    """A trace, with the graph's inputs and the numbers of one call."""

    trace: Trace
    inputs: list[Any]
    numbers: list[Any]

    def run(self, device: str | None) -> Any:
        leaves = self.trace.native.run(self.inputs, device)
        for position, leaf in self.trace.others:
            leaves.insert(position, current(leaf, self.numbers))
        return unflatten(self.trace.structure, iter(leaves))


def is_array(leaf: object) -> bool:
    return not (is_static(leaf) or isinstance(leaf, int | float | TracedNumber))

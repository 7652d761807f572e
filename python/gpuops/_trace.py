"""One trace of a Python function: which arguments it fits, and how to run it on them."""

import enum
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from . import _native
from ._device import Device
from ._numbers import Guard, TracedNumber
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
            elif isinstance(leaf, int | float | np.integer):
                self.numbers.append(leaf)
                self.kinds.append(type(leaf))
            else:
                self.arrays.append(leaf)
                self.kinds.append(None)
        types_key = _native.signature(self.arrays)
        self.signature: Hashable = (self.structure, tuple(self.kinds), types_key)

    def stand_ins(self, arrays: list[_native.Value], guards: list[Guard]) -> Any:
        """(args, kwargs) for the function that is being traced."""
        tensors = map(stand_in, arrays)
        numbers = (
            TracedNumber(value, operator.itemgetter(index), guards)
            for index, value in enumerate(self.numbers)
        )
        leaves = (
            next(tensors) if kind is None else kind[0] if isinstance(kind, tuple) else next(numbers)
            for kind in self.kinds
        )
        return unflatten(self.structure, leaves)


class Trace:
    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self.signature = arguments.signature
        self._guards: list[Guard] = []

        def flat_function(arrays: list[_native.Value]) -> list[Any]:
            args, kwargs = arguments.stand_ins(arrays, self._guards)
            leaves, self._structure = flatten(function(*args, **kwargs))
            #: The results that the graph does not compute, by their place among the leaves.
            self._others = [(at, leaf) for at, leaf in enumerate(leaves) if not is_array(leaf)]
            return [leaf for leaf in leaves if is_array(leaf)]

        self.native = _native.Traced(flat_function, arguments.arrays)
        self._sources = self.native.sources

    def fits(self, arguments: Arguments) -> bool:
        """Whether the numbers lead down the same path. The signature is not checked."""
        return all(compute(arguments.numbers) == value for compute, value in self._guards)

    def inputs(self, arguments: Arguments) -> list[Any]:
        return arguments.arrays + [_current(source, arguments) for source in self._sources]

    def run(self, arguments: Arguments, device: str | None) -> Any:
        leaves = self.native.run(self.inputs(arguments), device)
        for position, leaf in self._others:
            leaves.insert(position, _current(leaf, arguments))
        return unflatten(self._structure, iter(leaves))


def is_array(leaf: object) -> bool:
    return not (is_static(leaf) or isinstance(leaf, int | float | TracedNumber))


def _current(source: Any, arguments: Arguments) -> Any:
    return source.compute(arguments.numbers) if isinstance(source, TracedNumber) else source

"""Python numbers as arguments of compiled functions.

A learning rate or a seed must be able to change without a new trace, and arithmetic on it must
mean what it means in Python. So such an argument is traced as a TracedNumber, which remembers how
to compute itself from any later call's arguments. Where one meets an op, it becomes an input of
the graph. Where Python needs its value (a shape, a range, an ``if``), the trace gets a guard, and
is reused only while that value comes out the same.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._tensor import UFUNCS, Tensor
from ._tree import flatten, unflatten


class Arithmetic:
    """All that one trace did with its numbers, in order. Each step gives one more value."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = [TracedNumber(value, index, self) for index, value in enumerate(arguments)]
        self.values = list(arguments)  # In the call that was traced.
        self._steps: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self.guards: dict[int, Any] = {}  # What some of the values have to be.
        # Those of the graph's inputs. 2 ** -n is an int for some n and a float for others.
        self.types: dict[int, type] = {}

    def apply(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> "TracedNumber":
        if any(type(each) is TracedNumber and each.arithmetic is not self for each in operands):
            raise TypeError("a traced number was used outside the function that was being traced")
        value = function(*[each.value if type(each) is TracedNumber else each for each in operands])
        self._steps.append((function, operands))
        self.values.append(value)
        return TracedNumber(value, len(self.values) - 1, self)

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """All values for other arguments, or None if those would have taken another path."""
        values = list(arguments)
        for function, operands in self._steps:
            value = function(*[current(each, values) for each in operands])
            if len(values) in self.guards and value != self.guards[len(values)]:
                return None
            values.append(value)
        return values if all(type(values[at]) is kind for at, kind in self.types.items()) else None


def is_traced(operand: object) -> bool:
    return type(operand) is TracedNumber


def current(operand: Any, values: list[Any]) -> Any:
    return values[operand.index] if type(operand) is TracedNumber else operand


def _lift(function: Callable[..., Any], *operands: Any) -> "TracedNumber":
    """``function`` of numbers, at least one of which is traced."""
    traced: TracedNumber = next(each for each in operands if type(each) is TracedNumber)
    return traced.arithmetic.apply(function, operands)


def _is_number(operand: Any) -> bool:
    return isinstance(operand, TracedNumber | int | float | np.generic)


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: "TracedNumber", other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        return _lift(function, other, self) if reflected else _lift(function, self, other)

    return method


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    return _arithmetic(function), _arithmetic(function, reflected=True)


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *options: _lift(function, self, *options)


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *options: _lift(function, self, *options).fix()


class TracedNumber:
    __slots__ = ("arithmetic", "index", "value")

    def __init__(self, value: Any, index: int, arithmetic: Arithmetic) -> None:
        self.value = value  # In the call that is being traced.
        self.index = index
        self.arithmetic = arithmetic

    def fix(self) -> Any:
        """The value, for good."""
        self.arithmetic.guards[_lift(lambda value: value, self).index] = self.value
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that ``isinstance(rate, float)`` answers as it would in the plain function."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} has no attribute {name!r}")
        is_of_type = name in ("dtype", "shape", "ndim", "size")
        return getattr(self.value if is_of_type else self.fix(), name)

    @staticmethod
    def capture(obj: Any) -> Any:
        """What a later call must read to get this operand of an op. The native module asks."""
        if isinstance(obj, TracedNumber):
            obj.arithmetic.types[obj.index] = type(obj.value)
        elif isinstance(obj, list | tuple):
            leaves, structure = flatten(obj)
            if any(isinstance(leaf, TracedNumber) for leaf in leaves):
                leaves = [TracedNumber.capture(leaf) for leaf in leaves]
                return _lift(lambda *values: unflatten(structure, iter(values)), *leaves)
        return obj

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = _arithmetic(operator.eq)
    __ne__ = _arithmetic(operator.ne)
    __neg__, __pos__, __abs__ = _unary(operator.neg), _unary(operator.pos), _unary(abs)
    __round__, __floor__, __ceil__ = _unary(round), _unary(math.floor), _unary(math.ceil)
    __bool__, __int__, __float__ = _guarded(bool), _guarded(int), _guarded(float)
    __index__, __hash__ = _guarded(operator.index), _guarded(hash)
    __str__, __format__ = _guarded(str), _guarded(format)

    __invert__ = _unary(operator.invert)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __repr__(self) -> str:
        return f"TracedNumber({self.value!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.array(self.fix(), dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Tensor) for each in inputs):
            return NotImplemented
        if method == "__call__" and not options:
            # NumPy hands its own scalars over as arrays with no axes.
            if all(_is_number(each) or np.ndim(each) == 0 for each in inputs):
                return _lift(ufunc, *inputs)
            if ufunc.__name__ in UFUNCS:
                return UFUNCS[ufunc.__name__](*inputs)
        fixed = [each.fix() if isinstance(each, TracedNumber) else each for each in inputs]
        return getattr(ufunc, method)(*fixed, **options)


def as_seed(seed: Any) -> Any:
    """Wraps any Python or NumPy integer into int64."""
    if not isinstance(seed, int | np.integer):
        return seed
    return _lift(as_seed, seed) if is_traced(seed) else (int(seed) + 2**63) % 2**64 - 2**63

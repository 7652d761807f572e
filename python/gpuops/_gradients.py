"""Reverse-mode gradients."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from . import _native
from ._tensor import stand_in
from ._trace import is_array, is_static
from ._tree import flatten, flatten_like, unflatten
from ._types import Array, ArrayLike


def _is_float(leaf: Any) -> bool:
    if is_static(leaf) or isinstance(leaf, int | float):
        return isinstance(leaf, float)
    return "float" in _native.inspect(leaf, "vjp", "an argument").dtype_name


def _replace(leaves: list[Any], chosen: list[bool], new: list[Any]) -> list[Any]:
    replacements = iter(new)
    return [next(replacements) if flag else leaf for leaf, flag in zip(leaves, chosen, strict=True)]


class _Run:
    """One call of a function, recorded so that gradients can be taken."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        leaves, self._argument_structure = flatten(tuple(args))
        self.is_float = [_is_float(leaf) for leaf in leaves]

        def flat_function(values: list[_native.Value]) -> list[Any]:
            stand_ins = _replace(leaves, self.is_float, [stand_in(value) for value in values])
            out = function(*unflatten(self._argument_structure, iter(stand_ins)))
            self._results, self._structure = flatten(out)
            self._is_array = [is_array(leaf) for leaf in self._results]
            return list(compress(self._results, self._is_array))

        self._native = _native.Pullback(flat_function, list(compress(leaves, self.is_float)))
        results = _replace(self._results, self._is_array, self._native.results())
        self.out = unflatten(self._structure, iter(results))

    def pullback(self, cotangent: Any) -> Any:
        leaves = flatten_like(
            self._structure, cotangent, "vjp: the cotangent must match the result"
        )
        gradients = self._native.gradients(list(compress(leaves, self._is_array)))
        leaves = _replace([None] * len(self.is_float), self.is_float, gradients)
        return unflatten(self._argument_structure, iter(leaves))


def vjp(f: Callable[..., Any], *args: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Returns ``f(*args)`` and its pullback.

    The pullback takes cotangents nested and shaped like the result, with None for zeros, and
    returns a tuple of one gradient for each argument. What is not made of floats gets None. A
    cotangent of another nesting or shape is a ValueError, and of another type a TypeError.

    It may be called many times. It reads the arguments and the result where they lie, so do not
    write to those arrays while it is still needed.
    """
    run = _Run(f, args)
    return run.out, run.pullback


def _positions(argnums: int | Sequence[int], count: int) -> list[int]:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    positions = [number % count for number in numbers if -count <= number < count]
    if len(set(positions)) != len(numbers):
        raise ValueError(
            f"grad: argnums must name distinct ones of the {count} positional arguments, "
            f"got {argnums}"
        )
    return positions


def _unit_cotangent(out: Any, has_aux: bool) -> Any:
    if has_aux:
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise TypeError("grad: with has_aux, f must return (value, aux)")
        return _unit_cotangent(out[0], False), None
    if isinstance(out, tuple | list | dict) or not _is_float(out):
        shown = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"grad: f must return one float scalar (or see has_aux), got {shown}")
    if shape := getattr(out, "shape", ()):
        raise ValueError(f"grad: f must return a scalar, got shape {shape}; see vjp")
    return 1.0


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns ``f``'s scalar value and its gradient.

    The gradient is nested and shaped like the argument at ``argnums``, or is a tuple if ``argnums``
    is. With ``has_aux``, ``f`` returns ``(value, aux)`` and this returns
    ``((value, aux), gradient)``.

    A call raises ValueError if the value is not a scalar or ``argnums`` is out of range, and
    TypeError if the value is not a float or the argument holds none.
    """

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        positions = _positions(argnums, len(args))

        def of_chosen(*chosen: Any) -> Any:
            changed = dict(zip(positions, chosen, strict=True))
            return f(*(changed.get(index, arg) for index, arg in enumerate(args)), **kwargs)

        run = _Run(of_chosen, [args[position] for position in positions])
        if run.is_float and not any(run.is_float):
            raise TypeError(f"grad: the argument at argnums={argnums} must have a float type")
        gradients = run.pullback(_unit_cotangent(run.out, has_aux))
        return run.out, gradients[0] if isinstance(argnums, int) else gradients

    return wrapper


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As ``value_and_grad``, without the value. With ``has_aux`` it gives ``(gradient, aux)``."""
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        out, gradient = both(*args, **kwargs)
        return (gradient, out[1]) if has_aux else gradient

    return wrapper


def stop_gradient(x: ArrayLike) -> Array:
    """``x``, treated as a constant by gradients."""
    return _native.stop_gradient(x)

"""Reductions, and ops that move elements.

A reduction's ``axis`` is one axis, several, or None for all. They leave the shape, or with
``keepdims`` stay with size 1. A negative axis counts from the end. One that is out of range or
repeated is a ValueError, and so is the ``max``, ``min`` or ``argmax`` of no elements.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .. import _native
from .._types import Array, ArrayLike, Ints


def sum(x: ArrayLike, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """The sum. Integers and bools sum to int64."""
    return _native.sum(x, axis, keepdims)


def mean(x: ArrayLike, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """The mean, which is NaN for no elements."""
    return _native.mean(x, axis, keepdims)


def max(x: ArrayLike, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """The maximum. NaN wins, and ties share the gradient."""
    return _native.max(x, axis, keepdims)


def min(x: ArrayLike, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """The minimum. NaN wins, and ties share the gradient."""
    return _native.min(x, axis, keepdims)


def argmax(x: ArrayLike, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first index of the maximum along an axis, or in the flattened array, as int64."""
    return _native.argmax(x, axis, keepdims)


def reshape(x: ArrayLike, shape: Ints) -> Array:
    """x in another shape with as many elements, as a view where that can be. One size may be -1."""
    return _native.reshape(x, shape)


def transpose(x: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """A view of x with its axes in another order, by default reversed."""
    return _native.transpose(x, axes)


def broadcast_to(x: ArrayLike, shape: Ints) -> Array:
    """A read-only view of x, repeated to fill ``shape``."""
    return _native.broadcast_to(x, shape)


def concatenate(arrays: Sequence[ArrayLike], axis: int = 0) -> Array:
    """Joins one or more arrays whose shapes differ only along ``axis``."""
    return _native.concatenate(arrays, axis)


def take(x: ArrayLike, indices: ArrayLike, axis: int | None = None) -> Array:
    """The slices of x at ``indices`` along an axis, or the elements of the flattened x.

    The shape of ``indices`` takes the place of that axis. Negative indices count from the end. One
    out of range is a ValueError.
    """
    return _native.take(x, indices, axis)


def pad(
    x: ArrayLike,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: ArrayLike = 0,
) -> Array:
    """Pads x by one width, one (before, after) pair, or one such pair for each axis.

    ``mode`` is "edge", "reflect", "symmetric", "wrap", or "constant", which fills with the one
    number ``constant_values``. A negative width is a ValueError.
    """
    shape = _native.inspect(x, "pad", "x").shape
    try:
        pairs = np.broadcast_to(np.asarray(pad_width), (len(shape), 2))
    except ValueError:
        raise ValueError(
            f"pad: pad_width must be an integer, a pair, or a pair for each of the {len(shape)} "
            f"axes of x, got {pad_width}"
        ) from None
    modes = "constant", "edge", "reflect", "symmetric", "wrap"
    if not isinstance(mode, str) or mode not in modes:
        raise ValueError(f"pad: mode must be one of {modes}, got {mode!r}")
    if mode == "constant":
        return _native.pad(x, pairs[:, 0].tolist(), pairs[:, 1].tolist(), constant_values)
    if pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise ValueError(f"pad: pad_width must hold integers from 0 up, got {pad_width}")
    result = _native.reshape(x, shape)
    for axis, (size, pair) in enumerate(zip(shape, pairs, strict=True)):
        if pair.any():
            try:
                indices = np.pad(np.arange(size), pair, mode)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"pad: axis {axis} of x of shape {shape} cannot take this pad_width: {error}"
                ) from None
            result = _native.take(result, indices, axis)
    return result

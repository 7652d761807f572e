"""NumPy's basic indexing, as one slice and one reshape."""

import operator
from typing import Any

from . import _native
from ._types import Array


def _expand(index: Any, rank: int) -> list[Any]:
    """The index's items, with full slices for an ellipsis and for the axes that it leaves out."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    named = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if named > rank:
        raise IndexError(f"too many indices: the tensor has {rank} axes, got {named}")
    position = ellipses[0] if ellipses else len(items)
    items[position : position + 1] = [slice(None)] * (rank - named)
    return items


def _position(item: Any, size: int) -> int:
    if isinstance(item, bool) or getattr(item, "ndim", 0) > 0 or not hasattr(item, "__index__"):
        raise TypeError(
            f"an index must hold integers, slices, None or ..., got {type(item).__name__}; "
            "gpuops.take gathers by an array"
        )
    position = operator.index(item)
    if not -size <= position < size:
        raise IndexError(f"index {position} is out of range for an axis of size {size}")
    return position % size


def basic_index(x: Any, index: Any) -> Array:
    ranges: list[range] = []
    shape: list[int] = []
    for item in _expand(index, x.ndim):
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            ranges.append(range(x.shape[len(ranges)])[item])
            shape.append(len(ranges[-1]))
        else:
            position = _position(item, x.shape[len(ranges)])
            ranges.append(range(position, position + 1))
    starts = [each.start if each else 0 for each in ranges]
    steps = [each.step if len(each) > 1 else 1 for each in ranges]
    return _native.reshape(_native.slice(x, starts, steps, [len(each) for each in ranges]), shape)

"""Notices when a trace has gone stale because of arrays that its function closes over.

An array that is handed straight to an op is an input of the graph, and is read at every call. But
``0.1 * w`` is NumPy's work, done once while tracing, and after ``w = new`` the trace still holds
the old array. So the arrays that the function can reach are watched, and a change that the graph
would miss brings a new trace.
"""

import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ._tensor import Tensor

#: `read(owner)` gives `value`.
Link: TypeAlias = tuple[Callable[[Any], Any], Any, Any]

_MOST_OBJECTS = 20_000
# A larger array is compared at each call only if the trace holds something that NumPy computed.
_SMALL_BYTES = 1 << 16


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _links(obj: Any) -> Iterator[Link]:
    """What code that has `obj` can get at in one step."""
    owner, keys = obj, list[Any]()
    attributes: tuple[str, ...] = ()
    if isinstance(obj, types.FunctionType):
        attributes = ("__closure__", "__defaults__", "__kwdefaults__")
        if not str(obj.__globals__.get("__name__")).startswith(("gpuops.", "numpy.")):
            owner, keys = (
                obj.__globals__,
                list(obj.__globals__.keys() & _global_names(obj.__code__)),
            )
    elif isinstance(obj, types.CellType):
        attributes = () if repr(obj).endswith(": empty>") else ("cell_contents",)
    elif isinstance(obj, types.MethodType):
        attributes = ("__self__", "__func__")
    elif isinstance(obj, functools.partial):
        attributes = ("func", "args", "keywords")
    elif isinstance(obj, dict | list | tuple):
        keys = list(obj if isinstance(obj, dict) else range(len(obj)))[:_MOST_OBJECTS]
    elif not isinstance(obj, type | types.ModuleType) and type(obj).__dictoffset__:
        attributes = ("__dict__",)
    for name in attributes:
        yield operator.attrgetter(name), obj, getattr(obj, name)
    for key in keys:
        yield operator.itemgetter(key), owner, owner[key]


def _memory_owner(array: Any) -> int:
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return id(array)


class Watch:
    def __init__(self, function: Callable[..., Any], sources: list[Any]) -> None:
        """`sources` are the graph's inputs that did not come as arguments."""
        self._links: dict[int, Link] = {}
        arrays = self._search(function)
        read = {_memory_owner(each) for each in sources if type(each) is np.ndarray}
        computed = read - set(map(_memory_owner, arrays))
        self._contents = [
            (array, array.tobytes())
            for array in arrays
            if computed or (array.nbytes <= _SMALL_BYTES and _memory_owner(array) not in read)
        ]

    def _search(self, function: Callable[..., Any]) -> list[np.ndarray[Any, Any]]:
        """Finds the arrays within reach, and keeps the links on the way to each."""
        arrays = {}
        seen: dict[int, Any] = {id(function): function}
        queue: deque[tuple[Any, tuple[Link, ...]]] = deque([(function, ())])
        while queue and len(seen) < _MOST_OBJECTS:
            obj, path = queue.popleft()
            for link in _links(obj):
                value = link[2]
                if type(value) is np.ndarray or (
                    type(value) is Tensor and not value._value.is_traced
                ):
                    self._links.update((id(each), each) for each in (*path, link))
                    arrays[id(value)] = value
                elif id(value) not in seen:
                    seen[id(value)] = value
                    queue.append((value, (*path, link)))
        return [array for array in arrays.values() if type(array) is np.ndarray]

    def is_unchanged(self) -> bool:
        try:
            if any(read(owner) is not value for read, owner, value in self._links.values()):
                return False
        except (LookupError, ValueError):  # It was deleted.
            return False
        return all(array.tobytes() == contents for array, contents in self._contents)

"""Notices when a trace has gone stale because of arrays that its function closes over.

An array that is handed straight to an op is an input of the graph, and is read at every call. But
``0.1 * w`` is NumPy's work, done once while tracing, and after ``w = new`` the trace still holds
the old array. So the arrays that the function's code can reach are watched, and a change that the
graph would miss brings a new trace.
"""

import contextlib
import dis
import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ._tensor import Tensor

#: `read(owner)` gives `value`.
type Link = tuple[Callable[[Any], Any], Any, Any]

_MOST_OBJECTS = 20_000
# A larger array is compared at each call only if the trace holds something that NumPy computed.
_SMALL_BYTES = 1 << 16


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that some code reads, and all names that it mentions."""
    inner = [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    read = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    return (
        frozenset(read).union(*(pair[0] for pair in inner)),
        frozenset(code.co_names).union(*(pair[1] for pair in inner)),
    )


def _attributes(obj: Any, *names: str) -> Iterator[Link]:
    return ((operator.attrgetter(name), obj, getattr(obj, name)) for name in names)


def _items(container: Any, keys: Any) -> Iterator[Link]:
    return ((operator.itemgetter(key), container, container[key]) for key in keys)


def _links(obj: Any, mentioned: set[str]) -> Iterator[Link]:
    """What code that has `obj` can get at in one step. A function adds to the mentioned names."""
    if isinstance(obj, types.FunctionType):
        yield from _attributes(obj, "__closure__", "__defaults__", "__kwdefaults__")
        if not str(obj.__globals__.get("__name__")).startswith(("gpuops.", "numpy.")):
            read, names = _names(obj.__code__)
            mentioned |= names
            yield from _items(obj.__globals__, obj.__globals__.keys() & read)
    elif isinstance(obj, types.CellType):
        with contextlib.suppress(ValueError):  # It is empty.
            yield from _attributes(obj, "cell_contents")
    elif isinstance(obj, types.MethodType):
        yield from _attributes(obj, "__self__", "__func__")
    elif isinstance(obj, functools.partial):
        yield from _attributes(obj, "func", "args", "keywords")
    elif isinstance(obj, dict):
        yield from _items(obj, list(obj)[:_MOST_OBJECTS])
    elif isinstance(obj, list | tuple):
        yield from _items(obj, range(min(len(obj), _MOST_OBJECTS)))
    elif not isinstance(obj, type | types.ModuleType) and type(obj).__dictoffset__:
        for owner in (obj, *type(obj).__mro__[:-1]):
            yield from _items(vars(owner), vars(owner).keys() & mentioned)


def _search(function: Callable[..., Any], mentioned: set[str]) -> list[tuple[Link, ...]]:
    """The paths from a function to arrays."""
    paths = []
    seen: dict[int, Any] = {id(function): function}
    queue: deque[tuple[Any, tuple[Link, ...]]] = deque([(function, ())])
    while queue and len(seen) < _MOST_OBJECTS:
        obj, path = queue.popleft()
        for link in _links(obj, mentioned):
            value = link[2]
            if type(value) is np.ndarray or (type(value) is Tensor and not value._value.is_traced):
                paths.append((*path, link))
            elif id(value) not in seen:
                seen[id(value)] = value
                queue.append((value, (*path, link)))
    return paths


def _paths_to_arrays(function: Callable[..., Any]) -> list[tuple[Link, ...]]:
    # An attribute may lead to more code, which mentions more attributes.
    mentioned, known = {"__call__", "__wrapped__"}, 0
    while len(mentioned) > known:
        known = len(mentioned)
        paths = _search(function, mentioned)
    return paths


def _memory_owner(array: Any) -> int:
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return id(array)


class Watch:
    def __init__(
        self, function: Callable[..., Any], arguments: list[Any], sources: list[Any]
    ) -> None:
        """`sources` are the graph's inputs that did not come as arguments."""
        read = {_memory_owner(each) for each in sources if type(each) is np.ndarray}
        # A trainer holds the parameters that it passes in, and replaces them at every step.
        passed = set(map(id, arguments)) - set(map(id, sources))
        paths = [path for path in _paths_to_arrays(function) if id(path[-1][2]) not in passed]
        self._links = list({id(link): link for path in paths for link in path}.values())

        arrays = {id(link[2]): link[2] for *_, link in paths if type(link[2]) is np.ndarray}
        computed = read - set(map(_memory_owner, arrays.values()))
        self._contents = [
            (array, array.tobytes())
            for array in arrays.values()
            if computed or (array.nbytes <= _SMALL_BYTES and _memory_owner(array) not in read)
        ]

    def is_unchanged(self) -> bool:
        try:
            for read, owner, value in self._links:
                if read(owner) is not value:
                    return False
        except (LookupError, ValueError):  # It was deleted.
            return False
        return not self._contents or all(now.tobytes() == then for now, then in self._contents)

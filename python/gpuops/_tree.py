"""Nested tuples, lists and dicts, as a flat list of leaves and a hashable structure."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

#: None for a leaf, else (container type, keys or None, the children's structures).
type Structure = tuple[type, tuple[Any, ...] | None, tuple[Any, ...]] | None

_MOST_LEVELS = 100
_SEQUENCES = (tuple, list)  # Every compiled call tests for these, and a union is built each time.


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves, _MOST_LEVELS)


def _flatten(tree: Any, leaves: list[Any], levels: int) -> Structure:
    if levels < 0:
        raise ValueError(
            f"tuples, lists and dicts may be nested at most {_MOST_LEVELS} deep, and must not "
            "contain themselves"
        )
    if isinstance(tree, _SEQUENCES):
        kind = type(tree) if hasattr(tree, "_make") else tuple if isinstance(tree, tuple) else list
        return kind, None, tuple([_flatten(child, leaves, levels - 1) for child in tree])
    if isinstance(tree, dict):
        children = tuple([_flatten(child, leaves, levels - 1) for child in tree.values()])
        return OrderedDict if isinstance(tree, OrderedDict) else dict, tuple(tree), children
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    values = [next(leaves) if child is None else unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, values, strict=True))
    return getattr(kind, "_make", kind)(values)


def flatten_like(structure: Structure, tree: Any, name: str) -> list[Any]:
    """The parts of ``tree`` where ``structure`` has leaves. None stands for a subtree of Nones."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if tree is None:
        parts = [None] * len(children)
    elif keys is not None and isinstance(tree, dict) and tree.keys() == set(keys):
        parts = [tree[key] for key in keys]
    elif keys is None and isinstance(tree, tuple | list) and len(tree) == len(children):
        parts = list(tree)
    else:
        expected = f"with the keys {list(keys)}" if keys else f"of {len(children)}"
        raise ValueError(f"{name}: expected a {kind.__name__} {expected}, got {_summary(tree)}")
    pairs = zip(children, parts, strict=True)
    return [leaf for child, part in pairs for leaf in flatten_like(child, part, name)]


def _summary(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return type(tree).__name__ + (f" of {len(tree)}" if isinstance(tree, tuple | list) else "")


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Applies ``function`` to each leaf of ``tree`` and the matching leaves of ``others``.

    ``tree_map(lambda p, g: p - rate * g, params, grads)`` is a step of gradient descent. The
    result is nested like ``tree``. One of ``others`` that is nested otherwise is a ValueError.
    """
    leaves, structure = flatten(tree)
    columns = [flatten_like(structure, other, "tree_map") for other in others]
    return unflatten(structure, map(function, leaves, *columns))

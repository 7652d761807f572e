"""Writes the pages that come from the code. Run it after changing an op or a docstring."""

import inspect
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import ml_dtypes
import numpy as np

import gpuops as go
import gpuops.torch
from gpuops import _check
from gpuops._tree import flatten

BANNER = "<!-- Written by docs/generate.py. Change the code, and run that. -->"

# A section for each module that defines public names.
SECTIONS = {
    "_ops.conv": "Convolution and pooling",
    "_ops.quantized": "8-bit convolution",
    "_ops.sequence": "Sequences",
    "_ops.layers": "Layers",
    "_ops.elementwise": "Elementwise",
    "_ops.shape": "Reductions and shapes",
    "_tensor": "Tensors",
    "_gradients": "Gradients",
    "_compile": "Compiling",
    "_graph": "Graphs",
    "_tree": "Nested arguments",
    "_algorithms": "Algorithms",
    "_tuning": "The tuning file",
    "_device": "Devices and threads",
}

FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
INTEGERS = {"i64": np.int64, "i32": np.int32, "i8": np.int8, "u8": np.uint8}
TYPES = {name: np.dtype(kind) for name, kind in (FLOATS | INTEGERS | {"bool": np.bool_}).items()}
# No one machine has all of these, so the tests compare each with its back end where that runs.
LACKING = {"cpu": [], "cuda": [], "dml": ["f64", "bf16"], "mps": ["f64"]}


def prose(documented: object) -> str:
    return (inspect.getdoc(documented) or "").replace("``", "`")


def signature(name: str, function: Callable[..., Any]) -> str:
    """With the defaults. The types are for editors, and the prose gives the shapes."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    line = f"{name}{inspect.Signature(plain)}"
    return "```text\n" + textwrap.fill(line, 96, subsequent_indent=" " * (len(name) + 1)) + "\n```"


def entry(name: str, member: Any) -> Iterator[str]:
    yield f"### {name}"
    # Only these classes are built by users.
    if inspect.isfunction(member) or member in (go.Device, go.Algorithm, go.Timing):
        yield signature(name, member)
    yield prose(member)
    for key, part in vars(member).items() if inspect.isclass(member) else ():
        if not key.startswith("_") and isinstance(part, property) and part.__doc__:
            yield f"**`{key}`**: {prose(part)}"
        elif not key.startswith("_") and inspect.isfunction(part) and part.__doc__:
            yield f"**`{signature(key, part).splitlines()[1]}`**: {prose(part)}"


def defined_in(module: ModuleType) -> dict[str, Any]:
    """Its public names, in the order of the source."""
    return {
        name: member
        for name, member in vars(module).items()
        if name in go.__all__ and member.__module__ == module.__name__
    }


def api() -> Iterator[str]:
    yield "# API reference"
    yield prose(go).partition("\n\n")[2]
    modules = {title: sys.modules[f"gpuops.{name}"] for name, title in SECTIONS.items()}
    sections = {title: defined_in(module) for title, module in modules.items()}
    sections["Errors"] = {kind.__name__: kind for kind in (go.UnsupportedError, go.DeviceError)}
    rows = [
        f"| {title} | {', '.join(f'[{name}](#{name.lower()})' for name in members)} |"
        for title, members in sections.items()
    ]
    rows.append("| PyTorch | [gpuops.torch](#gpuopstorch) |")
    yield "\n".join(["| section | names |", "|---|---|", *rows])
    for title, members in sections.items():
        yield f"## {title}"
        if title in modules:
            yield prose(modules[title]).partition("\n\n")[2]
        for name, member in members.items():
            yield from entry(name, member)

    yield "## gpuops.torch"
    members = {name: getattr(gpuops.torch, name) for name in gpuops.torch.__all__}
    yield "\n".join(f"- `{name}`: {prose(m)}" for name, m in members.items() if inspect.isclass(m))
    for name, member in members.items():
        if not inspect.isclass(member):
            yield from entry(f"gpuops.torch.{name}", member)


def with_type(args: Any, dtype: np.dtype[Any]) -> Any:
    """Converts a call's data: its floats, or if it has none, its 8-bit arrays."""
    present = {leaf.dtype.name for leaf in flatten(args)[0] if isinstance(leaf, np.ndarray)}
    data = {"float32"} & present or {"int8", "uint8"}

    def convert(leaf: Any) -> Any:
        is_data = isinstance(leaf, np.ndarray) and leaf.dtype.name in data
        return np.abs(leaf).astype(dtype) if is_data else leaf

    return go.tree_map(convert, args)


def needs(function: Callable[..., Any], args: Any, name: str) -> set[np.dtype[Any]] | None:
    """The types that a device must have for this call, or None if the op refuses the type."""
    try:
        results = function(*with_type(args, TYPES[name]))
    except TypeError:
        return None
    return {TYPES[name], *(leaf.dtype for leaf in flatten(results)[0])}


def support() -> dict[str, dict[str, list[str]]]:
    """For each op and back end, the types that it takes."""
    table: dict[str, dict[str, list[str]]] = {}
    for op, function, args in _check.calls():
        if op not in table:
            needed = {name: needs(function, args, name) for name in TYPES}
            table[op] = {
                device: [
                    name
                    for name, types in needed.items()
                    if types and types.isdisjoint(TYPES[each] for each in lacking)
                ]
                for device, lacking in LACKING.items()
            }
    return table


def in_short(names: list[str]) -> str:
    text = ", ".join(names).replace(", ".join(FLOATS), "floats")
    return "all" if names == list(TYPES) else text.replace(", ".join(INTEGERS), "integers")


def ops() -> Iterator[str]:
    yield "# Ops, types and back ends"
    yield textwrap.fill(
        "These are the types that an op's data may have on each back end. "
        f'"Floats" are {", ".join(FLOATS)}; "integers" are {", ".join(INTEGERS)}; '
        '"all" is those and bool.',
        100,
    )
    groups = defaultdict(list)
    for op, by_device in support().items():
        groups[" | ".join(map(in_short, by_device.values()))].append(f"[{op}](api.md#{op})")
    rows = [f"| {', '.join(names)} | {cells} |" for cells, names in groups.items()]
    heading = "| ops | " + " | ".join(f"`{device}`" for device in LACKING) + " |"
    yield "\n".join([heading, "|---" * (len(LACKING) + 1) + "|", *rows])
    yield textwrap.fill(
        "The table comes from calling each op in each type on the CPU. A GPU's column leaves out "
        "the calls whose data or result has a type that its back end lacks, which raise "
        "`UnsupportedError`. A DirectML adapter may lack more. See [Numerics](numerics.md#types) "
        "for the types of results, and the [README](../README.md#back-ends) for how each back end "
        "has been checked.",
        100,
        break_on_hyphens=False,
    )


PAGES = {"api.md": api, "ops.md": ops}


def render(name: str) -> str:
    return "\n\n".join(filter(None, [BANNER, *PAGES[name]()])) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        Path(__file__).with_name(page).write_text(render(page), "utf-8")

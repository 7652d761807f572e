"""The tuning file. docs/graphs.md gives its format."""

import json
import os
from typing import Any

from . import _native

_FORMAT = "gpuops-tuning"
_VERSION = 1
_FIELDS = ("library", "device", "problem", "algorithm")

# Entries from other versions of the library. They are never used, but are saved again, so that
# installations can share a file. Entries for other devices wait unused in the native table.
_foreign: dict[tuple[str, str, str], str] = {}


def save_tuning(path: str | os.PathLike[str]) -> None:
    """Writes every measured or loaded choice of algorithm to ``path``, atomically."""
    own = {(_native.version, *key): name for key, name in _native.tuning_entries().items()}
    rows = sorted((*key, name) for key, name in (_foreign | own).items())
    entries = [dict(zip(_FIELDS, row, strict=True)) for row in rows]
    target = os.path.realpath(path)
    temporary = f"{target}.{os.urandom(8).hex()}.tmp"
    with open(temporary, "x", encoding="utf-8") as file:
        try:
            json.dump({"format": _FORMAT, "version": _VERSION, "entries": entries}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
            file.close()
            os.replace(temporary, target)
        except BaseException:
            os.remove(temporary)
            raise


def load_tuning(path: str | os.PathLike[str]) -> None:
    """Adopts the choices in a file from ``save_tuning`` that were made for this device and version.

    A damaged file is a ValueError, and changes nothing. One that cannot be read is an OSError.
    """
    with open(path, "rb") as file:
        try:
            rows = _parse(json.load(file))
        except (ValueError, RecursionError) as error:
            message = f"load_tuning: {os.fspath(path)!r} is not a usable tuning file: {error}"
            raise ValueError(message) from None
    _native.record_tuning({(row[1], row[2]): row[3] for row in rows if row[0] == _native.version})
    _foreign.update({(row[0], row[1], row[2]): row[3] for row in rows if row[0] != _native.version})


def _parse(document: Any) -> list[list[str]]:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(f'"format" must be "{_FORMAT}"')
    if document.get("version") != _VERSION:
        raise ValueError(f"it has version {document.get('version')!r}; this reads {_VERSION}")
    entries = document.get("entries")
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        raise ValueError(f'"entries" must list objects with the strings {", ".join(_FIELDS)}')
    return [[entry[field] for field in _FIELDS] for entry in entries]


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and all(
        isinstance(entry.get(field), str) and entry[field].isprintable() for field in _FIELDS
    )

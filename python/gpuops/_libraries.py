"""Finds NVIDIA's libraries. The native module asks once, and only if the driver has started."""

import ctypes
import importlib
import importlib.util
from pathlib import Path


def locate(name: str) -> str | None:
    """A library's path, or None to leave the search to the system.

    NVIDIA's ``cuda-pathfinder`` knows where pip, conda and the toolkit put things. It takes a copy
    that is already loaded before any other, since two copies of cuDNN break each other.
    """
    if name == "cuda" or not _is_installed("cuda") or not _is_installed("cuda.pathfinder"):
        return None
    pathfinder = importlib.import_module("cuda.pathfinder")
    try:
        path: str | None = pathfinder.load_nvidia_dynamic_lib(name).abs_path
    except RuntimeError:  # The system's own search then fails too, and says why.
        return None
    if path and name == "nvrtc":
        # NVRTC does not look beside itself for this, and whoever loaded it may not have either.
        for builtins in Path(path).parent.glob("libnvrtc-builtins.so.*"):
            ctypes.CDLL(str(builtins))
    return path


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None

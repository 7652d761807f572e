"""The test double that this build of gpuops is linked with, and the build's folder."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import gpuops as go

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "csrc/backends/mps"
LIBRARY = Path(re.search(r"/.*libmetal_double\.so", Path("/proc/self/maps").read_text())[0])
BUILD = LIBRARY.parents[1]
HEADERS = LIBRARY.parent / "headers"

_count = ctypes.CDLL(LIBRARY).metal_double_count
_count.argtypes, _count.restype = [ctypes.c_char_p, ctypes.c_long], ctypes.c_long


def count(name, change=0):
    """One of the double's counters: of events, or of a class's live objects."""
    return _count(name.encode(), change)


def on_gpu(values, dtype=np.float32):
    return go.asarray(np.asarray(values, dtype), device="mps")


def python(*arguments, **environment):
    """Runs a process of its own, and returns its exit status and all that it printed."""
    result = subprocess.run(
        [sys.executable, *arguments],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return result.returncode, result.stdout

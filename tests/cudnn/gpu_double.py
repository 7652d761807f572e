"""Makes gpuops load the double that GPU_DOUBLE names, in the place of NVIDIA's libraries.

It is a pytest plugin (``-p gpu_double``), and it runs scripts: ``python -m gpu_double script ...``.
"""

import contextlib
import ctypes
import os
import runpy
import sys

import pytest

from gpuops import _libraries

PATH = os.environ["GPU_DOUBLE"]
# The real ones come first, and are found as they would be for a user.
REAL_PATHS = [_libraries.locate(name) for name in ("nvrtc", "cudnn")]
ctypes.CDLL(os.path.join(os.path.dirname(PATH), "libcuda.so.1"))
_library = ctypes.CDLL(PATH)
_library.double_number.restype = ctypes.POINTER(ctypes.c_int64)
_libraries.locate = lambda name: PATH


def number(name):
    """How often a call was made, or another of the double's numbers."""
    return _library.double_number(name.encode())[0]


def set_number(name, value):
    _library.double_number(name.encode())[0] = value


@contextlib.contextmanager
def planted(name, value=1):
    before = number(name)
    set_number(name, value)
    try:
        yield
    finally:
        set_number(name, before)


@contextlib.contextmanager
def counting(*names):
    """Gives a dict, which afterwards holds by how much each number has grown."""
    counts = {name: -number(name) for name in names}
    yield counts
    for name in names:
        counts[name] += number(name)


@pytest.fixture(scope="session", autouse=True)
def compiling_in_batches():
    with planted("batch_size", 50):
        yield
    assert _library.double_flush() == 0, "NVRTC refused a kernel; see the standard error"


def pytest_runtest_teardown():
    broken = number("broken_expectations")
    set_number("broken_expectations", 0)
    assert not broken, "the double refused a call; see its standard error"


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")

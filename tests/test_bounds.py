"""No kernel reads outside its inputs or writes to them. Each lies against a page that faults."""

import ctypes
import mmap

import numpy as np
import pytest

import gpuops as go
from cases import CASES
from cases.case import channels_last
from cases.conv import CONVOLUTIONS
from oracle import assert_same, cast, our_vjp
from test_cases import algorithms
from test_quantized import draw_arguments

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def fenced(array, at_end):
    if not isinstance(array, np.ndarray):
        return array
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    start = mmap.PAGESIZE + (size - array.nbytes) * at_end
    view = np.ndarray(array.shape, array.dtype, pages, start, array.copy("K").strides)
    view[...] = array
    view.setflags(write=False)
    assert mprotect(pages.ctypes.data, pages.nbytes, 0) == 0
    assert mprotect(pages.ctypes.data + mmap.PAGESIZE, size, mmap.PROT_READ) == 0
    return view


def check(function, args):
    # Images go channels-last, so that the kernels read them and not a copy.
    args = go.tree_map(lambda a: channels_last(a) if np.ndim(a) > 3 else a, args)
    for at_end in (False, True):
        guarded = go.tree_map(lambda a, at_end=at_end: fenced(a, at_end), args)
        assert_same(function(*guarded), function(*args))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_float_ops(setup, case):
    choices = [{"algorithm": a} for a in algorithms(case, "cpu")] if case.has_algorithms else [{}]
    for options in choices:

        def ours(*args, options=options):
            return case.ours(*args, **options)

        check(lambda *args, ours=ours: our_vjp(ours, *args), cast(case.args(), np.float32))


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("symmetric", [False, True])
def test_quantized_conv(setup, rng, name, symmetric):
    x, w, options = CONVOLUTIONS[name]
    args = draw_arguments(rng, x, w, np.uint8, np.int8, np.uint8, symmetric)
    check(lambda *args: go.quantized_conv(*args, **options), args)

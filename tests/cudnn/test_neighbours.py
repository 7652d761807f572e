"""Arrays shared with PyTorch, CuPy and JAX. These need a real GPU; the GPU check runs them."""

import contextlib

import cupy
import jax
import numpy as np
import pytest
import torch

import gpuops as go

SIZE = 2**24  # Large enough for the GPU to fall behind the CPU.


def slowly_doubled(x):
    for _ in range(20):
        x = x + 1 - 1
    return x * 2


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_pytorch(has_own_stream):
    with torch.cuda.stream(torch.cuda.Stream()) if has_own_stream else contextlib.nullcontext():
        for value in range(1, 9):
            x = slowly_doubled(torch.full((SIZE,), float(value), device="cuda"))
            assert torch.from_dlpack(go.asarray(x)).data_ptr() == x.data_ptr()
            y = slowly_doubled(go.asarray(x))
            del x
            torch.zeros(SIZE, device="cuda")  # PyTorch would like to reuse the memory of x.
            assert bool((torch.from_dlpack(y) == 4 * value).all())


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_cupy(has_own_stream):
    with cupy.cuda.Stream(non_blocking=True) if has_own_stream else contextlib.nullcontext():
        y = slowly_doubled(go.asarray(slowly_doubled(cupy.ones(SIZE, np.float32))))
        assert bool((cupy.from_dlpack(y) == 4).all())


def test_jax():
    y = slowly_doubled(go.asarray(slowly_doubled(jax.numpy.ones(SIZE))))
    assert y.device == "cuda:0"
    assert bool((jax.numpy.from_dlpack(y) == 4).all())


def test_cudnn_serves_both_in_one_process():
    x, w = torch.randn(2, 8, 9, 9, device="cuda"), torch.randn(4, 8, 3, 3, device="cuda")
    expected = torch.conv2d(x.double(), w.double()).float()
    torch.testing.assert_close(torch.from_dlpack(go.conv(x, w)), expected, atol=1e-4, rtol=0)

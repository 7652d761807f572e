"""On the CPU, Winograd's short tiles skip some products, and deep layers go in pieces."""

import functools

import pytest

import gpuops as go
from cases.conv import torch_conv
from oracle import assert_close, cotangents_for, torch_vjp

pytestmark = pytest.mark.usefixtures("instruction_set")


def assert_right(rng, outputs, x_shape, w_shape, **options):
    x, w = (rng.standard_normal(shape, "float32") for shape in (x_shape, w_shape))
    expected = torch_vjp(functools.partial(torch_conv, **options), [x, w])
    (dy,) = cotangents_for(expected[:1], "float32")
    options["algorithm"] = "winograd_" + "x".join([str(outputs)] * min(x.ndim - 2, 2))
    actual = [
        go.conv(x, w, **options),
        go.conv_grad_input(dy, w, x_shape, **options),
        go.conv_grad_weight(x, dy, w_shape, **options),
    ]
    assert_close(actual, expected)


@pytest.mark.parametrize("outputs", [2, 4])
@pytest.mark.parametrize("taps", [3, 5])
def test_every_remainder(rng, outputs, taps):
    for size in range(1, 15):
        for sizes in [(size,), (size, int(rng.integers(1, 15)))]:
            dilation = int(rng.integers(1, 3))
            shapes = (3, 5, *sizes), (7, 5, *[taps] * len(sizes))
            assert_right(rng, outputs, *shapes, dilation=dilation, padding=taps // 2 * dilation)


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((2, 150, 7, 6), (70, 150, 3, 3)),
        ((6, 131, 14, 15), (50, 131, 3, 3)),
        ((2, 300, 23), (120, 300, 3)),
        ((1, 41, 3, 5, 7), (50, 41, 3, 3, 3)),
    ],
)
def test_deep_layers(rng, x_shape, w_shape):
    assert_right(rng, 4, x_shape, w_shape, padding=1)

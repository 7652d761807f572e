"""The CPU has kernels for layers with few channels in a group, and each has many borders."""

import functools

import numpy as np
import pytest

import gpuops as go
from cases.case import channels_last
from cases.conv import torch_conv
from oracle import assert_close, assert_same, our_vjp, torch_vjp
from test_quantized import TYPES, by_definition, draw_arguments

DRAWS = 25

pytestmark = pytest.mark.usefixtures("instruction_set")


def draw_layer(rng, groups, inputs, outputs):
    rank = rng.integers(1, 4)
    kernel = [*rng.integers(1, 6, rank - 1), rng.choice([1, 2, 3, 3, 3, 4, 5, 7])]
    dilation = [*rng.integers(1, 3, rank - 1), 1]
    reach = (np.array(kernel) - 1) * dilation + 1
    padding = rng.integers(0, reach + 2, (2, rank))
    size = np.maximum([*rng.integers(1, 6, rank - 1), rng.integers(1, 50)], reach - padding.sum(0))
    options = dict(
        stride=rng.integers(1, 3, rank).tolist(),
        dilation=[*map(int, dilation)],
        padding=padding.T.tolist(),
        groups=int(groups),
    )
    return (
        (rng.integers(1, 3), groups * inputs, *size),
        (groups * outputs, inputs, *kernel),
        options,
    )


def test_floats_match_pytorch(rng):
    for _ in range(DRAWS):
        group = rng.choice([1, 1, 1, 2, 4, 8, 16])
        x, w, options = draw_layer(rng, rng.integers(16, 80) // group + 1, group, group)
        args = [rng.standard_normal(shape, np.float32) for shape in (x, w, w[:1])]
        expected = torch_vjp(functools.partial(torch_conv, **options), args)
        ours = functools.partial(go.conv, **options)
        assert_close(our_vjp(ours, channels_last(args[0]), *args[1:]), expected)


def test_bytes_are_exact(rng):
    for _ in range(DRAWS):
        depthwise, thin = (rng.integers(16, 200), 1, 1), (1, *rng.integers(1, [24, 100]))
        x, w, options = draw_layer(rng, *(depthwise if rng.integers(2) else thin))
        types = [TYPES[index] for index in rng.integers(2, size=3)]
        args = draw_arguments(rng, x, w, *types, symmetric=rng.integers(4) > 0)
        assert_same(go.quantized_conv(*args, **options), by_definition(*args, **options))


def test_thin_pointwise_layers_stay_row_major(rng):
    def ours(x, w, bias):
        return go.conv(x, w[::-1, ::2], bias[::-1])

    def theirs(x, w, bias):
        return torch_conv(x, w.flip(0)[:, ::2], bias.flip(0))

    for size in [(128,), (385,), (23, 41), (3, 9, 7)] * 3:
        batch, inputs, outputs = rng.integers([1, 2, 2], [6, 90, 90])
        shapes = (batch, inputs, *size), (outputs, 2 * inputs, *[1] * len(size)), (outputs,)
        args = [rng.standard_normal(shape, np.float32) for shape in shapes]
        assert "on row-major images" in str(go.compile(ours).explain(*args))
        assert_close(our_vjp(ours, *args), torch_vjp(theirs, args))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_depthwise_layers_stay_row_major(rng, dtype):
    for _ in range(DRAWS):
        size = [(rng.integers(1600, 2000),), rng.integers(80, 110, 2)][rng.integers(2)]
        kernel, stride, dilation = rng.integers([2, 1, 1], [6, 4, 4], (len(size), 3)).T.tolist()
        padding, channels = rng.integers(0, 9, (len(size), 2)).tolist(), int(rng.integers(2, 5))
        options = dict(stride=stride, dilation=dilation, padding=padding, groups=channels)
        shapes = (rng.choice([1, 2, 35]), channels, *size), (channels, 1, *kernel), (channels,)
        args = [rng.standard_normal(shape, dtype) for shape in shapes]
        ours = functools.partial(go.conv, **options)
        assert "on row-major images" in str(go.compile(ours).explain(*args))
        expected = torch_vjp(functools.partial(torch_conv, **options), args)
        assert_close(our_vjp(ours, *args), expected, 100 * np.finfo(dtype).eps)


def test_an_infinity_at_the_end_of_a_line_reaches_only_the_taps_that_see_it():
    x, dy = np.ones((1, 2, 30, 31), np.float32), np.ones((1, 2, 28, 29), np.float32)
    x[0, 1, 0, -1] = np.inf
    expected = np.full((2, 1, 3, 3), 28 * 29, np.float32)
    expected[1, 0, 0, 2] = np.inf
    assert_same(go.conv_grad_weight(x, dy, expected.shape, groups=2), expected)

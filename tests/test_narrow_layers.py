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

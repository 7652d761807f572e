"""The commonest formulas have loops of their own on the CPU, which see each tiling differently."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gpuops as go
from oracle import assert_close, our_vjp, torch_vjp

ACTIVATIONS = {
    "none": (lambda y, x: y, lambda y, x: y),
    "relu": (lambda y, x: go.relu(y), lambda y, x: y.relu()),
    "clip": (lambda y, x: go.clip(y, -0.5, 1), lambda y, x: y.clip(-0.5, 1)),
    "residual": (lambda y, x: go.relu(y + x), lambda y, x: (y + x).relu()),
    "reused": (lambda y, x: go.relu(y) * y, lambda y, x: y.relu() * y),
}
# Rows that are shorter and longer than a block and than a tile, and that fill no whole vector.
SHAPES = [(3, 1, 7), (5, 3, 1303), (2, 24, 777), (70, 300, 1), (2, 2, 20_011), (3, 17_001, 1)]

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_batch_norm_with_an_activation(rng, activation, shape, channels_last, dtype):
    x = rng.normal(1, 2, shape).astype(dtype)
    if channels_last:
        x = x.swapaxes(1, 2).copy().swapaxes(1, 2)
    args = x, *rng.normal(size=(2, shape[1])).astype(dtype)
    activate, torch_activate = ACTIVATIONS[activation]

    def ours(x, scale, bias):
        return activate(go.batch_norm(x, scale, bias, None, None, training=True, eps=0.5)[0], x)

    def theirs(x, scale, bias):
        return torch_activate(F.batch_norm(x, None, None, scale, bias, training=True, eps=0.5), x)

    actual = go.compile(lambda *args: our_vjp(ours, *args))(*args)
    assert_close(actual, torch_vjp(theirs, args), 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("op", ["multiply", "divide", "maximum", "minimum"])
@pytest.mark.parametrize("shape", [*SHAPES, (3, 50, 9), (5, 700, 49)], ids=str)
@pytest.mark.parametrize("kept", [(), (1,), (2,), (0, 1), (0, 1, 2)], ids=str)
def test_broadcast_gradients(rng, op, shape, kept):
    # Few values, so that many are equal.
    a = rng.integers(1, 4, shape).astype(np.float32)
    b = rng.integers(1, 4, [n if axis in kept else 1 for axis, n in enumerate(shape)]).astype("f")
    for args in ((a, b), (b, a)):
        assert_close(our_vjp(getattr(go, op), *args), torch_vjp(getattr(torch, op), args), 2e-5)


def test_the_formulas_of_the_ops_are_found():
    def found(function):
        explanation = go.compile(function).explain(np.ones((4, 3, 50), np.float32))
        return str(explanation).count("by a loop of its own")

    def norm(x):
        return go.batch_norm(x, x[0, :, 0], x[1, :, 0], None, None, training=True)[0]

    for activate, _ in ACTIVATIONS.values():
        assert found(lambda x, f=activate: f(norm(x), x)) == 2
        # The gradient's sums share a pass with the result.
        assert found(lambda x, f=activate: our_vjp(lambda x: f(norm(x), x), x)) == 3
    for op in ("multiply", "divide", "maximum", "minimum"):
        assert found(lambda x, op=op: go.binary_secondary_grad(op, x, x[0, :, :1], x)) == 1
    assert found(lambda x: go.vjp(go.abs, x)[1](x)) == 1
    assert found(go.gelu) == found(go.leaky_relu) == 1
    assert found(lambda x: go.vjp(go.leaky_relu, x)[1](x)) == 1
    assert found(lambda x: go.quantize(x, 0.1, np.uint8(3))) == 1
    assert found(lambda x: go.dequantize(go.astype(x, np.int8), 0.1, np.int8(3))) == 1


def test_a_phrase_rounds_as_its_functions_do(rng):
    x = rng.standard_normal((301, 37), np.float32)
    x[0, :3] = np.nan, np.inf, -np.inf
    mean, factor, bias, bounds = rng.standard_normal((4, 37), np.float32)
    for low in (np.float32(-1), np.minimum(bounds, 0)):
        clipped = go.compile(lambda x, m, f, b, low: go.clip((x - m) * f + b, low, 1))
        np.testing.assert_array_equal(
            clipped(x, mean, factor, bias, low), np.clip((x - mean) * factor + bias, low, 1)
        )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_whole_vectors_of_floats_become_bytes_as_single_ones_do(rng, dtype):
    special = [np.nan, np.inf, -np.inf, 2**31, 2**31 - 128, -(2**31), -3e9, 255.9, 256, -0.9, -129]
    x = rng.permutation(np.array([*special * 3, *rng.normal(0, 300, 63)], np.float32))
    expected = [go.astype(x[index : index + 1], dtype).item() for index in range(len(x))]
    assert go.astype(x, dtype).tolist() == expected

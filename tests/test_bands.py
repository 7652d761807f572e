"""On the CPU, large pointwise and depthwise layers take the passes around them along, by bands."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gpuops as go
from oracle import assert_close, our_vjp, torch_vjp


@pytest.fixture(autouse=True)
def _two_threads():
    """With many, these images would have too few bands for each."""
    go.set_num_threads(2)


def image(rng, shape, dtype=np.float32):
    last = rng.standard_normal((shape[0], *shape[2:], shape[1]), np.float32).astype(dtype)
    return np.moveaxis(last, -1, 1)


def banded(function, *args):
    """The compiled result, and the steps that went by bands."""
    compiled = go.compile(function)
    lines = str(compiled.explain(*args)).splitlines()
    steps = [line for line in lines if "bands ->" in line and ": copy " not in line]
    return compiled(*args), steps


def block(conv, norm, activate, options):
    def function(x, widen, middle, narrow, scale, bias):
        y = activate(norm(conv(x, widen), scale, bias))
        y = activate(norm(conv(y, middle, **options), scale, bias))
        return conv(y, narrow)

    return function


def our_norm(x, scale, bias):
    return go.batch_norm(x, scale, bias, None, None, training=True, eps=0.5)[0]


def torch_norm(x, scale, bias):
    return F.batch_norm(x, None, None, scale, bias, training=True, eps=0.5)


# The shape of x, the wide channels, and the middle layer's group, kernel and options.
BLOCKS = [
    ((4, 16, 37, 41), 96, 1, (3, 3), {"padding": 1}),
    ((5, 19, 67, 65), 101, 1, (3, 3), {"padding": 1, "stride": 2}),
    ((3, 24, 70, 72), 160, 1, (5, 5), {"padding": (0, 2), "stride": 2}),
    ((1, 16, 90, 95), 72, 1, (3, 2), {"padding": (4, 0), "dilation": (3, 1)}),
    ((9, 17, 31, 33), 64, 2, (3, 3), {"padding": 1}),
    ((33, 16, 129), 128, 1, (7,), {"padding": 3}),
]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("shape", "wide", "group", "kernel", "options"), BLOCKS, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_inverted_bottleneck(rng, shape, wide, group, kernel, options, dtype):
    one = (1,) * len(kernel)
    sizes = (wide, shape[1], *one), (wide, group, *kernel), (shape[1], wide, *one), wide, wide
    args = image(rng, shape, dtype), *(rng.normal(0, 0.5, size).astype(dtype) for size in sizes)
    options = {**options, "groups": wide // group}
    # In float32, rounding would put a few of so many values on the other side of a kink.
    activate = (lambda y: y.clip(-0.5, 1)) if dtype == np.float64 else (lambda y: y)
    our_activate = (lambda y: go.clip(y, -0.5, 1)) if dtype == np.float64 else activate
    ours = block(go.conv, our_norm, our_activate, options)
    theirs = block(getattr(F, f"conv{len(kernel)}d"), torch_norm, activate, options)

    actual, steps = banded(lambda *args: our_vjp(ours, *args), *args)
    assert_close(actual, torch_vjp(theirs, args), 100 * np.finfo(dtype).eps)
    assert sum(step.endswith("moments") for step in steps) == 2
    # The last layer's cotangent is row-major.
    assert sum("conv_grad_input" in step and "conv_grad_weight" in step for step in steps) == 2


# Each takes two images, square weights and a value for each channel.
GRAPHS = {
    "a result with a residual": (1, lambda x, y, w, c: go.relu(go.conv(x, w, c[:, 0, 0]) + y)),
    "a result that is also returned": (1, lambda x, y, w, c: (z := go.conv(x, w), z * c)),
    "a follower with several results": (
        1,
        lambda x, y, w, c: (z := go.conv(x, w) * y, z > 0, go.sum(z, (0, 2, 3), keepdims=True)),
    ),
    "a feed of two images": (1, lambda x, y, w, c: go.conv(go.tanh(x) * y + c, w)),
    "a feed for two layers": (2, lambda x, y, w, c: (go.conv(z := x * c, w), go.conv(z, -w))),
    "a feed as both operands": (
        1,
        lambda x, y, w, c: go.conv_grad_weight(z := x - c, z, w.shape),
    ),
    "two layers with one follower": (1, lambda x, y, w, c: go.conv(x, w) * go.conv(y, w)),
    "a weight gradient as the weights": (
        2,
        lambda x, y, w, c: go.conv_grad_input(
            z := y * c, go.conv_grad_weight(x, z, w.shape), x.shape
        ),
    ),
    "a data gradient as the other's input": (
        2,
        lambda x, y, w, c: go.conv_grad_weight(
            go.conv_grad_input(z := y * c, w, x.shape), z, w.shape
        ),
    ),
    "a follower that reads the weight gradient": (
        1,
        lambda x, y, w, c: (
            go.conv_grad_input(z := y * c, w, x.shape) * go.conv_grad_weight(x, z, w.shape)[0]
        ),
    ),
    "a reader before the follower": (
        0,
        lambda x, y, w, c: (z := go.conv(x, w)) - go.max_pool(z, 3, stride=1, padding=1),
    ),
    "a feed that is also returned": (0, lambda x, y, w, c: (z := x * c, go.conv(z, w))),
    "sums for each sample": (0, lambda x, y, w, c: go.sum(go.conv(x, w), (2, 3))),
    "a value for each column": (0, lambda x, y, w, c: go.conv(x, w) * y[0, 0, 0]),
    "two batch norms": (
        1,
        lambda x, y, w, c: (
            our_norm(z := go.conv(x, w), None, None),
            our_norm(z, c[:, 0, 0], None),
        ),
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_what_may_go_together(rng, name):
    shape = (5, 32, 37, 137)  # The last line has one pixel.
    x, y = image(rng, shape), image(rng, shape)
    args = x, y, rng.standard_normal((32, 32, 1, 1), np.float32), x[0, ::-1, :1, :1]
    count, function = GRAPHS[name]
    actual, steps = banded(function, *args)
    assert_close(actual, function(*args), 2e-6)
    assert len(steps) == count
    row_major = go.tree_map(np.ascontiguousarray, args)
    assert_close(go.compile(function)(*row_major), actual, 2e-6)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_same_bits_every_time(rng, threads):
    go.set_num_threads(threads)
    x, w = image(rng, (4, 48, 56, 56)), rng.standard_normal((48, 1, 3, 3), np.float32)

    def layer(x, w):
        return our_norm(go.conv(go.relu(x), w, padding=1, groups=48), None, None)

    compiled = go.compile(lambda *args: our_vjp(layer, *args))
    first = compiled(x, w)
    for _ in range(3):
        go.tree_map(np.testing.assert_array_equal, compiled(x, w), first)


def test_halves_are_converted_on_the_way(rng):
    x = image(rng, (4, 48, 56, 56), np.float16)
    w = rng.standard_normal((24, 48, 1, 1)).astype(np.float16)
    actual, steps = banded(go.conv, x, w)
    assert [step.count("astype") for step in steps] == [2]
    expected = torch.conv2d(torch.tensor(x).double(), torch.tensor(w).double())
    assert_close(actual, expected.numpy(), 5e-4)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("size", [10, 201])
def test_an_infinite_input_reaches_only_its_taps(rng, kernel, size):
    x = np.ones((1, size, size, 16), np.float32).transpose(0, 3, 1, 2)
    x[0, 1, 4, -1] = np.inf
    dy = np.ones_like(x[..., kernel - 1 :, kernel - 1 :])
    shape = (16, 1, kernel, kernel)
    expected = np.full(shape, 2 * dy[0, 0].size, np.float32)
    expected[1, 0, :, -1] = np.inf
    gradient = go.compile(lambda x, dy: go.conv_grad_weight(x * 2, dy, shape, groups=16))
    np.testing.assert_array_equal(gradient(x, dy), expected)


@pytest.mark.parametrize(("kernel", "groups"), [((3, 3), 16), ((1, 5), 16), ((1, 1), 1)])
def test_a_long_sum_of_like_terms(kernel, groups):
    go.set_num_threads(1)
    x = np.full((1, 500, 2048, 16), 0.3, np.float32).transpose(0, 3, 1, 2)
    dy = x[..., kernel[0] - 1 :, kernel[1] - 1 :].copy("K")

    def gradient(x, dy):
        return go.conv_grad_weight(go.abs(x), dy, (16, 16 // groups, *kernel), groups=groups)

    actual, steps = banded(gradient, x, dy)
    assert len(steps) == 1
    expected = np.full(actual.shape, float(np.float32(0.3)) ** 2 * dy[0, 0].size)
    row_major = gradient(*map(np.ascontiguousarray, (x, dy)))
    assert_close([actual, gradient(x, dy), row_major], [expected] * 3, 1e-5)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("after_a_layer", [False, True])
def test_statistics_of_awkward_channels(rng, after_a_layer):
    x = image(rng, (2, 19, 120, 121))
    x[:, 0] += 1e4
    x[:, 1] = 0.1
    x[0, 2, 0, :3] = 1e4  # The first center is then far from the mean.
    x[1, 3] += 1e3
    x[:, 4] += np.linspace(0, 1e3, 120, dtype=np.float32)[:, None]
    x[1, 5, 7, 7] = np.nan
    same = np.zeros((19, 1, 3, 3), np.float32)
    same[..., 1, 1] = 1

    def statistics(x):
        x = go.conv(x, same, padding=1, groups=19) if after_a_layer else x
        return go.batch_norm(x, None, None, *np.zeros((2, 19), "f"), training=True, momentum=1)[1:]

    compiled = go.compile(statistics)
    assert "moments" in str(compiled.explain(x))
    mean, variance = compiled(x)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(mean, exact.mean((0, 2, 3)), 2e-6, 1e-6)
    np.testing.assert_allclose(variance, exact.var((0, 2, 3), ddof=1), 2e-6, 1e-12)

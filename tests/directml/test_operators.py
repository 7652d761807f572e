"""What this back end does in a way of its own. These hold on real DirectML too."""

import functools
import itertools
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpuops as go
from oracle import assert_close, assert_same, our_vjp

TYPES = [*map(np.dtype, "?Bbiqef")]


def assert_as_on_the_cpu(setup, function, *args, compare=assert_same):
    expected = function(*args)
    compare(function(*setup.place(args)), expected)
    compare(go.compile(function)(*setup.place(args)), expected)


def test_a_few_steps_of_training_follow_the_cpu(setup):
    job = runpy.run_path(Path(__file__).parents[2] / "examples/train_ocr.py")
    job["train"].__globals__["BATCH"] = 4
    rng = np.random.default_rng(0)
    digits = job["Digits"](rng.random((20, 28, 28), np.float32), rng.integers(0, 10, 20))
    lines = job["make_lines"](digits, 3, rng)

    def train_and_read(device):
        state, losses = job["train"](digits, 4, device, np.random.default_rng(1))
        convolve = job["quantize_convolutions"](state, go.asarray(lines.images, device=device))
        return np.array(losses), job["recognise"](state.params, convolve, lines, device)

    (losses, readings), expected = train_and_read(setup.device), train_and_read("cpu")
    np.testing.assert_allclose(losses, expected[0], rtol=1e-4)
    assert losses[-1] < losses[0]
    assert readings == expected[1]


@pytest.mark.parametrize("activation", [go.relu, go.sigmoid, go.tanh])
@pytest.mark.parametrize("op", [go.conv, go.matmul, go.add])
def test_a_fused_activation_keeps_special_values(setup, op, activation):
    x = np.float32([np.nan, -np.inf, -1, 0, 2, np.inf]).reshape(1, 1, 6, 1)
    w = np.ones((2, 1, 1, 1) if op is go.conv else (1, 2), np.float32)
    y = np.asarray(go.compile(lambda x, w: activation(op(x, w)))(*setup.place((x, w))))
    assert_close(y, activation(op(x, w)))
    assert activation is go.tanh or not np.signbit(y[y == 0]).any()


def test_an_activation_is_not_fused_into_what_others_read(setup, rng):
    def function(x, w):
        y = go.conv(x, w)
        return go.relu(y), y, go.tanh(go.sigmoid(go.conv(w, w)))

    args = rng.standard_normal((2, 3, 2, 4, 4), np.float32)
    assert_as_on_the_cpu(setup, function, *args, compare=assert_close)


@pytest.mark.parametrize("biases", [0, 1])
def test_an_activation_reaches_cells_that_no_window_covers(setup, rng, biases):
    def function(*args):
        return go.sigmoid(go.conv_transpose(*args, stride=3, output_padding=2))

    shapes = [(2, 3, 4, 2), (3, 2, 2, 2), (2,)][: 2 + biases]
    args = [rng.standard_normal(shape, np.float32) for shape in shapes]
    assert_as_on_the_cpu(setup, function, *args, compare=assert_close)


def test_a_product_of_views_with_gaps(setup, rng):
    def function(x):
        x = go.asarray(x)
        return x[:, :3, :4] @ x[0, :4, ::2], x[0, :2] @ x[0].T

    x = rng.standard_normal((2, 5, 8), np.float32)
    assert_as_on_the_cpu(setup, function, x, compare=assert_close)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_views_at_any_offset_and_in_any_direction(setup, rng, dtype):
    x = rng.integers(0, 100, (5, 6, 7)).astype(dtype)
    every = slice(None)
    for index in [
        (1,),
        (every, 3),
        (..., 6),
        (slice(None, None, -2), slice(1, 4), slice(5, 0, -3)),
    ]:

        def function(x, index=index):
            return go.maximum(go.asarray(x)[index], go.asarray(x)[4, 5, 5])

        assert_as_on_the_cpu(setup, function, x)
        assert_same(setup.place(x)[index], x[index])


def test_a_shifted_view_of_the_highest_rank(setup, rng):
    index = (slice(1, None), slice(None, None, -1)) * 4
    x = rng.standard_normal((3,) * 8, np.float32)
    assert_as_on_the_cpu(setup, lambda x: -go.asarray(x)[index], x)


def test_casts_saturate_and_wrap_as_on_the_cpu(setup):
    floats = np.float32(
        [np.nan, np.inf, -np.inf, 2**31, -(2**31), 1e19, -1e19, -300.7, 300.7, -0.5]
    )
    integers = np.int64([-(2**63), 2**40 + 300, -129, -1, 0, 128, 256])
    sources = [floats, integers, *(integers.astype(t) for t in "iBb"), np.uint8([0, 2]).view(bool)]
    for x, dtype in itertools.product(sources, TYPES):
        assert_as_on_the_cpu(setup, functools.partial(go.astype, dtype=dtype), x)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_powers(setup, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, -3, -2, -1, 0, 1, 2, 3, 41, limits.max], dtype)
    assert_as_on_the_cpu(setup, go.power, values[:, None], values)


@pytest.mark.parametrize("indices", [[2], [0, 0], [4, 1, 4, 4, 0, 4, 4, 1, 4], [3, 2, 1, 0, 4]])
def test_a_gradient_of_take_adds_repeats_and_keeps_nan_in_its_place(setup, indices):
    dy = np.arange(2 * len(indices), dtype=np.float32).reshape(2, -1)
    dy[0, -1] = np.nan

    def gradient(x, dy):
        return go.vjp(lambda x: go.take(x, indices, axis=1), x)[1](dy)

    assert_as_on_the_cpu(setup, gradient, np.zeros((2, 5), np.float32), dy)


def test_nan_takes_the_gradient_of_a_pool(setup):
    x = np.float32([[[1, np.inf, np.nan, -np.inf, -np.inf, -np.inf, 3, np.inf, np.inf]]])
    pool = functools.partial(go.max_pool, kernel=3)
    assert_same(our_vjp(pool, setup.place(x)), our_vjp(pool, x))


def test_each_constant_gives_its_own_result(setup, rng):
    x = rng.standard_normal((2, 3, 5), np.float32)
    compiled = go.compile(lambda x, w, bias: go.conv(x, w, bias) + go.sum(w))
    bias = go.constant(np.float32([1, 2, 3, 4]), setup.device)
    for _ in range(3):  # Each is freed, so the next takes its memory.
        w = rng.standard_normal((2, 4, 3, 3), np.float32)
        frozen = go.constant(w, setup.device)
        for row in (0, 1, 0):
            expected = compiled(x, w[row], np.float32([1, 2, 3, 4]))
            assert_close(compiled(setup.place(x), frozen[row], bias), expected)
            assert_close(compiled(*setup.place((x, w[row])), bias), expected)


def test_threads_share_a_device(setup):
    def count_from(start):
        x = setup.place(np.full(100, start, np.float32))
        for step in range(300):
            x = x + 1
            assert step % 100 or x[7].item() == start + step + 1
        return np.asarray(x)[-1]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_from, range(8))) == [300 + start for start in range(8)]


def test_too_many_elements_are_refused(setup):
    total = go.compile(lambda x: go.sum(go.broadcast_to(x, (2**16, 2**16))))
    with pytest.raises(go.UnsupportedError, match="32 bits"):
        total(setup.place(np.ones(1, np.float32)))

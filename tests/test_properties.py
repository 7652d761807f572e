"""Generated shapes and strides."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpuops as go
from cases.case import Draw
from cases.conv import torch_conv
from cases.sequence import GATES, Network, torch_ctc
from conftest import SETUPS
from oracle import assert_close, assert_same, cast, our_vjp, torch_vjp
from test_quantized import TYPES, by_definition, draw_arguments

setups = st.sampled_from(SETUPS)
seeds = st.integers(0, 2**32).map(Draw)
sizes = st.sampled_from([1, 2, 3, 5, 16, 17, 40])
shapes = st.lists(sizes, max_size=4).map(tuple).filter(lambda shape: np.prod(shape) < 100_000)


@st.composite
def restrided(draw, array, setup):
    """The same values, with axes permuted, reversed and spread out in memory."""
    order = draw(st.permutations(range(array.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2])) for _ in order]
    memory = np.zeros(
        [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)],
        array.dtype,
    )
    index = (*(slice(None, None, step) for step in steps), ...)
    memory[index] = array.transpose(order)
    return setup.place(memory)[index].transpose(tuple(np.argsort(order)))


def scatter(data, tree, setup):
    """Places the arrays on the device, in float32 if it has no float64."""
    tree = tree if setup.supports(np.float64) else cast(tree, np.float32)
    return go.tree_map(
        lambda a: data.draw(restrided(a, setup)) if isinstance(a, np.ndarray) else a, tree
    )


def check(data, ours, truth, args, setup=None):
    with (setup or data.draw(setups)).active() as setup:
        go.set_num_threads(data.draw(st.sampled_from([1, 2, 5])))
        run = functools.partial(our_vjp, ours)
        actual = (setup.compile(run) if data.draw(st.booleans()) else run)(
            *scatter(data, args, setup)
        )
    limit = 1e-9 if setup.supports(np.float64) else 1e-3
    for result, expected in zip(actual, torch_vjp(truth, args), strict=True):
        assert result.dtype == expected.dtype or not setup.supports(expected.dtype)
        assert result.shape == expected.shape
        np.testing.assert_allclose(np.asarray(result), expected, rtol=limit, atol=limit)


@st.composite
def convolutions(draw):
    rank = draw(st.integers(1, 3))
    groups = draw(st.sampled_from([1, 1, 2, 9, 19]))
    counts = st.sampled_from([1, 1, 2, 4, 8] if groups > 2 else [1, 2, 3, 16, 23, 70])
    inputs, outputs = draw(counts), draw(counts)

    def each(low, high):
        return [draw(st.integers(low, high)) for _ in range(rank)]

    kernel, dilation, stride = each(1, 4), each(1, 3), each(1, 3)
    if draw(st.booleans()):
        kernel, dilation, stride = (
            [draw(st.sampled_from([3, 5] if rank < 3 else [3]))] * rank,
            [1] * rank,
            [1] * rank,
        )
    padding = list(zip(each(0, 3), each(0, 3), strict=True))
    extras = each(0, [70, 18, 4][rank - 1])
    size = [
        max((k - 1) * d + 1 - sum(p), 1) + e
        for k, d, p, e in zip(kernel, dilation, padding, extras, strict=True)
    ]
    options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    return (
        (draw(st.integers(1, 3)), inputs * groups, *size),
        (outputs * groups, inputs, *kernel),
        options,
    )


@given(st.data(), convolutions(), seeds)
def test_conv(data, geometry, draw):
    x, w, options = geometry
    ours, truth = functools.partial(go.conv, **options), functools.partial(torch_conv, **options)
    check(data, ours, truth, (draw(*x), draw(*w), draw(w[0])))


@given(st.data(), convolutions(), seeds, st.tuples(*[st.sampled_from(TYPES)] * 3), st.booleans())
def test_quantized_conv(data, geometry, draw, types, symmetric):
    x, w, options = geometry
    args = draw_arguments(draw.rng, x, w, *types, symmetric)
    with data.draw(setups).active() as setup:
        actual = go.quantized_conv(*scatter(data, args, setup), **options)
    assert_same(actual, by_definition(*args, **options))


@given(st.data(), seeds, st.integers(1, 4), st.integers(1, 4), sizes, sizes)
def test_max_pool(data, draw, kernel, stride, channels, extra):
    options = dict(stride=stride, padding=data.draw(st.integers(0, kernel // 2)))
    ours, truth = (functools.partial(op, **options) for op in (go.max_pool, F.max_pool2d))
    x = draw.integers(-3, 3, 2, channels, kernel + 2, kernel + extra - 1).astype(float)
    check(data, lambda x: ours(x, kernel), lambda x: truth(x, kernel), (x,))


@given(st.data(), seeds, st.sampled_from(list(GATES)), st.tuples(*[st.booleans()] * 5))
def test_recurrent(data, draw, cell, flags):
    steps, batch, layers = (data.draw(st.integers(1, most)) for most in (6, 7, 2))
    hidden = data.draw(sizes)
    projection = data.draw(st.integers(0, hidden - 1)) if cell == "lstm" else 0
    network = Network(
        cell, steps, batch, data.draw(sizes), hidden, layers, flags[0], projection, *flags[1:]
    )
    algorithm = data.draw(st.sampled_from([None, "split_hidden"]))

    def ours(x, *args):
        return network.ours(x, *args, algorithm=algorithm if setup.device == "cpu" else None)

    setup = data.draw(setups)
    check(data, ours, network.truth, network.args(draw), setup)


@given(
    st.data(), seeds, st.integers(1, 50), st.integers(1, 4), st.integers(2, 20), st.integers(1, 35)
)
def test_ctc(data, draw, frames, batch, classes, labels):
    lengths = draw.integers(1, frames + 1, batch), draw.integers(0, labels + 1, batch)
    args = draw(frames, batch, classes, scale=3), draw.integers(1, classes, batch, labels), *lengths
    ours, truth = (functools.partial(op, zero_infinity=True) for op in (go.ctc_loss, torch_ctc))
    check(data, ours, truth, args)


@given(st.data(), seeds, shapes)
def test_broadcast_gradients(data, draw, shape):
    def part():
        kept = [size if data.draw(st.booleans()) else 1 for size in shape]
        return draw(*kept[data.draw(st.integers(0, len(shape))) :])

    check(
        data,
        lambda a, b, c: go.tanh(go.multiply(a, b) - c),
        lambda a, b, c: torch.tanh(a * b - c),
        (draw(*shape), part(), part()),
    )


@given(
    st.data(),
    seeds,
    shapes,
    st.sampled_from(["sum", "max", "min", "mean"]),
    st.sampled_from("?bBilfd"),
)
def test_reductions(data, draw, shape, name, dtype):
    x = draw.integers(-100, 100, *shape).astype(dtype)
    axes = tuple(axis for axis in range(len(shape)) if data.draw(st.booleans()))
    result_type = float if name == "mean" and x.dtype.kind != "f" else np.float32
    with data.draw(setups).active() as setup, setup.expecting(result_type):
        actual = getattr(go, name)(scatter(data, x, setup), axes)
        assert_close(actual, getattr(np, name)(x.astype(float), axes), 1e-6)


@given(st.data(), seeds, shapes, st.sampled_from("?bielfd"))
def test_views_and_copies(data, draw, shape, dtype):
    setup = data.draw(setups)
    x = scatter(data, draw.integers(-100, 100, *shape).astype(dtype), setup)
    index = data.draw(hnp.basic_indices(shape, allow_newaxis=True, max_dims=6))
    expected = np.asarray(np.asarray(x)[index])
    target = data.draw(st.permutations([*expected.shape, 1]))
    view = go.asarray(x)[index]
    assert_same(
        [view, go.constant(view), view.reshape(target)],
        [expected, expected, expected.reshape(target)],
    )


@given(st.data(), seeds, st.tuples(*[st.sampled_from([1, 2, 7, 13, 65, 130, 400])] * 3))
def test_matmul(data, draw, extents):
    rows, depth, columns = extents
    check(data, go.matmul, torch.matmul, (draw(rows, depth), draw(depth, columns)))


@given(st.data(), seeds)
def test_any_graph_compiles_to_what_it_computes_eagerly(data, draw):
    steps = [
        go.add,
        go.multiply,
        go.maximum,
        lambda a, b: go.tanh(a),
        lambda a, b: go.where(a > b, a, -b),
        lambda a, b: go.transpose(a),
        lambda a, b: go.mean(a, 0, True),
        lambda a, b: go.max(a, 1, True),
        lambda a, b: go.astype(go.astype(a, np.float32), a.dtype),
        lambda a, b: a[::-1],
        lambda a, b: go.broadcast_to(a, (37, 37)) @ go.broadcast_to(b, (37, 37)) / 37,
    ]
    picks = st.tuples(st.sampled_from(steps), st.integers(0, 99), st.integers(0, 99), st.booleans())
    program = data.draw(st.lists(picks, min_size=1, max_size=25))

    def function(*inputs):
        values, results = list(inputs), []
        for step, first, second, is_result in program:
            values.append(step(values[first % len(values)], values[second % len(values)]))
            results += [values[-1]] * is_result
        return [*results, values[-1]]

    setup = data.draw(setups)
    args = scatter(data, (draw(37, 37), draw(37, 37), draw(1, 37)), setup)
    limits = (
        dict(rtol=1e-6, atol=1e-9) if setup.supports(np.float64) else dict(rtol=1e-4, atol=1e-5)
    )
    for compiled, eager in zip(go.compile(function)(*args), function(*args), strict=True):
        np.testing.assert_allclose(np.asarray(compiled), np.asarray(eager), strict=True, **limits)

"""Very large and very long jobs, and the limits past which a call is refused."""

import functools
import math

import numpy as np
import pytest

import gpuops as go
from cases.case import Draw
from cases.sequence import GATES, Network, torch_ctc
from oracle import assert_close, assert_same, cast, our_vjp, torch_vjp

SIDE = 46_400  # Its square is a little over 2^31.


@pytest.fixture
def side(is_full):
    """A square of this side takes up to 9 GB, or by default next to nothing."""
    yield SIDE if is_full else 300
    go.empty_cache()


def plan_size(function, *args):
    """The number of kernels, and the bytes of workspace."""
    words = go.compile(function).explain(*args).splitlines()[0].split()
    return int(words[0]), int(words[-2].replace(",", ""))


def marked(side, dtype):
    """Zeros, whose pages cost nothing, but for the last few rows and columns."""
    square = np.zeros((side, side), dtype)
    square[-8:, -8:] = np.arange(1, 65).reshape(8, 8)
    return square


def test_offsets_and_counts_pass_2_to_the_31():
    x = marked(SIDE, np.int8)
    assert_same(go.negative(x[::-5000, -3:]), -x[::-5000, -3:])
    assert_same(go.asarray(x).reshape(-1)[-3:], x[-1, -3:])
    assert_same(go.take(x, [x.size - 1, -2]), np.int8([64, 63]))
    assert go.sum(np.broadcast_to(np.int64(1), x.shape)) == x.size


LOCAL_OPS = {
    "add": (np.int8, lambda x: go.add(x, x)),
    "compiled": (np.int8, go.compile(lambda x: go.where(x > 9, x, -x))),
    "transposed copy": (np.int8, lambda x: go.constant(x.T).numpy()),
    "pad": (np.int8, lambda x: go.pad(x, 1)),
    "concatenate": (np.int8, lambda x: go.concatenate([x, x[:, -2:]], 1)),
    "take": (np.int8, lambda x: go.take(x, np.arange(len(x)), 0)),
    "astype": (np.int8, lambda x: go.astype(x, np.float16)),
    "relu": (np.float32, go.relu),
    "sum of rows": (np.int8, lambda x: go.sum(x, 0, True)),
    "sum": (np.float32, lambda x: go.sum(x, None, True)),
    "max": (np.int8, lambda x: go.max(x, 1, True)),
    "min": (np.int8, lambda x: go.min(go.negative(x), 0, True)),
    "matmul": (np.float32, lambda x: go.matmul(x, np.ones((len(x), 2), "f"))),
    "outer product": (np.float32, lambda x: go.matmul(x[:, -2:], x[-2:])),
    "max_pool": (np.float32, lambda x: go.max_pool(x[None, None], 2)),
    "conv": (np.float32, lambda x: go.conv(x[None, None], np.ones((1, 1, 3, 3), "f"))),
    "conv_transpose": (
        np.float32,
        lambda x: go.conv_transpose(
            x[None, None], np.ones((1, 1, 2, 2), "f"), algorithm="implicit_gemm"
        ),
    ),
    "conv_grad_weight": (
        np.float32,
        lambda x: go.conv_grad_weight(x[None, None], x[None, None], (1, 1, 3, 3), padding=1),
    ),
    "quantized_conv": (
        np.int8,
        lambda x: go.quantized_conv(
            x[None, None], 1.0, 0, np.ones((1, 1, 2, 2), "i1"), 1.0, 0, 2.0, 0
        ),
    ),
}


@pytest.mark.parametrize("name", LOCAL_OPS)
def test_more_than_2_to_the_31_elements(name, side):
    """The far corner comes out as it does in a small square, and all else as zero."""
    dtype, op = LOCAL_OPS[name]
    actual, expected = op(marked(side, dtype)), op(marked(16, dtype))
    corner = actual[(..., *(slice(-size, None) for size in expected.shape[-2:]))]
    assert_close(corner, expected)
    corner = corner.astype(float)
    assert np.count_nonzero(actual) == np.count_nonzero(corner)


def test_argmax_of_more_than_2_to_the_31_elements(side):
    assert go.argmax(marked(side, np.int8)) == side * side - 1


@pytest.mark.parametrize("length", [2**16 + 1, 2**17, 150_001])
def test_argmax_of_a_long_axis_needs_no_array_of_positions(rng, length):
    x = rng.integers(0, 50_000, (2, length, 2)).astype(np.float32)
    x[0, -1, 0], x[1, -2:, 1] = 50_000, np.nan
    assert_same(go.argmax(x, 1), np.argmax(x, 1))
    assert plan_size(go.argmax, np.zeros(1000 * length, np.int8))[1] < 1 << 20


def test_ctc_of_20000_frames_counts_every_alignment():
    frames, labels = 20_000, 2000
    logits, targets = np.zeros((frames, 1, 30)), np.resize(np.arange(1, 30), (1, labels))
    expected = frames * math.log(30) - math.log(math.comb(frames + labels, 2 * labels))
    for dtype, limit in ((np.float64, 1e-11), (np.float32, 2e-5)):
        loss = go.ctc_loss(logits.astype(dtype), targets, [frames], [labels], reduction="sum")
        assert_close(loss, expected, limit)


def check_in_both_types(ours, truth, args, limits):
    expected = torch_vjp(truth, args)
    for dtype, limit in zip((np.float64, np.float32), limits, strict=True):
        assert_close(our_vjp(ours, *cast(args, dtype)), expected, limit)


def test_long_ctc_gradient(is_full):
    frames, labels, draw = *((20_000, 2000) if is_full else (1000, 100)), Draw(0)
    args = draw(frames, 1, 30), draw.integers(1, 30, 1, labels), *np.array([[frames], [labels]])
    # PyTorch's logarithms grow to 10^5, which leaves its own gradient 9 digits.
    check_in_both_types(go.ctc_loss, torch_ctc, args, (1e-9, 1e-4))


@pytest.mark.parametrize("cell", GATES)
def test_long_recurrence(cell, is_full):
    network = Network(cell, 50_000 if is_full else 300, 1, 8, 16, bidirectional=True)
    check_in_both_types(network.ours, network.truth, network.args(Draw(0)), (1e-11, 2e-5))


def test_a_plan_grows_only_as_the_job_does():
    def plan(steps):
        x, weights, *_ = Network("lstm", steps, 1, 8, 16).args(Draw(0))

        def loss(x, weights):
            return go.ctc_loss(go.lstm(x, weights)[0], np.ones((1, 50), int), [steps], [50])

        return plan_size(go.grad(loss, 1), x, weights)

    (few_kernels, few_bytes), (kernels, workspace) = plan(500), plan(50_000)
    assert kernels == few_kernels and workspace <= 101 * few_bytes


def nested(levels):
    return functools.reduce(lambda inner, _: [inner], range(levels), 1.0)


def endless():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize("wrap", [lambda f: f, go.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("make", [lambda: nested(9), lambda: nested(100_000), endless])
def test_a_list_has_at_most_8_axes(wrap, make):
    assert np.shape(wrap(lambda: go.relu(nested(8)))()) == (1,) * 8
    with pytest.raises(ValueError, match=r"relu: x .* at most (8 axes|100 deep)"):
        wrap(lambda: go.relu(make()))()


@pytest.mark.parametrize(
    "call",
    [
        lambda tree: go.tree_map(abs, tree),
        go.compile(lambda tree: tree),
        go.grad(lambda tree: go.sum(np.ones(2))),
    ],
)
def test_nesting_is_limited(call):
    assert str(call(nested(98))).count("[") == 98
    for tree in (nested(101), nested(100_000), endless()):
        with pytest.raises(ValueError, match="nested at most 100 deep"):
            call(tree)


def test_the_largest_array():
    assert go.broadcast_to(1.0, (2**24, 2**24)).size == 2**48
    with pytest.raises(MemoryError, match=r"broadcast_to: .* more than 2\^48 elements"):
        go.broadcast_to(1.0, (2**24, 2**24 + 1))
    with pytest.raises(ValueError, match="conv: padding must have at most 8 entries"):
        go.conv(np.ones((1, 1, 1)), np.ones((1, 1, 1)), padding=range(2**40))

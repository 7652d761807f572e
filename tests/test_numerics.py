"""Special values, conversions, long sums and finite differences."""

import itertools

import numpy as np
import pytest
import torch

import gpuops as go
from cases import CASES
from cases.sequence import torch_ctc
from oracle import (
    BFLOAT16,
    assert_close,
    assert_same,
    cotangents_for,
    is_float,
    leaves,
    our_vjp,
    torch_vjp,
)

SPECIAL = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3,
    -3,
    2,
    1e-30,
    1e-40,
    1e-310,
    88.5,
    709.7,
    80,
    -80,
    100,
    -200,
    1e30,
    np.inf,
    -np.inf,
    np.nan,
]
ALL_TYPES = [*map(np.dtype, "?Bbilefd"), BFLOAT16]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "tanh", "sigmoid", "abs", "negative"])
def test_special_values_of_one_argument(setup, name, dtype):
    x = np.array(SPECIAL, dtype)
    expected = getattr(torch, name)(torch.tensor(x)).numpy()
    with setup.expecting(dtype):
        actual = getattr(go, name)(setup.place(x))
        np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["power", "arctan2", "maximum", "minimum", "divide"])
def test_special_values_of_two_arguments(setup, name, dtype):
    a, b = np.array(list(itertools.product(SPECIAL, repeat=2)), dtype).T
    with setup.expecting(dtype):
        actual = getattr(go, name)(*setup.place((a, b)))
        np.testing.assert_allclose(actual, getattr(np, name)(a, b), rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize("half", [np.dtype(np.float16), BFLOAT16], ids=str)
def test_every_half_converts_exactly(setup, half):
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    wide = halves.astype(np.float32)
    midpoints = wide[:-1] / 2 + wide[1:] / 2
    x = np.concatenate(
        [wide, midpoints, np.nextafter(midpoints, 0), np.nextafter(midpoints, 2 * midpoints)]
    )
    x = np.append(x, np.float32([65519.9, 65520, 1e10, -1e10, 3.4e38]))
    with setup.expecting(half):
        assert_same(go.astype(setup.place(halves), np.float32), wide)
        rounded = np.asarray(go.astype(setup.place(x), half))
        assert_same(rounded.astype(float), x.astype(half).astype(float))


def test_casts_between_all_types(setup):
    values = np.arange(0, 120, 0.75)
    for source, target in itertools.product(ALL_TYPES, repeat=2):
        x = values.astype(source)
        with setup.expecting(source, target):
            assert_same(go.astype(setup.place(x), target), x.astype(target))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64])
def test_integers_wrap_as_in_numpy(setup, rng, dtype):
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 7, 7), dtype, endpoint=True)
    small = rng.integers(0, 9, 7, dtype)

    def compute(xp, a, b, small):
        mixed = xp.maximum(xp.subtract(xp.multiply(a, b), a), xp.negative(b))
        return (
            mixed,
            xp.abs(a),
            xp.power(a, small),
            xp.matmul(a, b),
            xp.min(a),
            xp.argmax(b, 0),
            a < b,
        )

    expected = compute(np, a, b, small)
    assert_same(compute(go, *setup.place((a, b, small))), expected)
    assert_same(go.compile(lambda *args: compute(go, *args))(*setup.place((a, b, small))), expected)


def test_nan_wins_reductions_and_pooling(setup):
    for position in (0, 17, 39):
        x = np.ones((1, 1, 40), np.float32)
        x[..., position] = np.nan
        x = setup.place(x)
        assert all(np.isnan(result.item()) for result in (go.max(x), go.min(x), go.max_pool(x, 40)))
        assert go.argmax(x).item() == position


def test_long_sums_stay_accurate(setup):
    x = setup.place(np.full((4_000_000, 2), 0.1, np.float32))
    assert_close([go.sum(x), go.mean(x, 0)], [np.array(800_000), np.full(2, 0.1)], 2e-6)
    assert go.mean(setup.place(np.full(100_000, 3, np.float16))).item() == 3


def test_normalization_survives_a_large_mean(setup, rng):
    x = (rng.standard_normal((512, 3)) + 300).astype(np.float32)
    y = go.batch_norm(setup.place(x), None, None, None, None, training=True, eps=0)[0]
    assert_close(y, (x - x.mean(0, float)) / x.std(0, float), 1e-4)


def test_long_ctc_stays_accurate(rng):
    args = (
        rng.standard_normal((3000, 1, 30), np.float32) * 4,
        rng.integers(1, 30, (1, 600)),
        np.array([3000]),
        np.array([600]),
    )
    assert_close(our_vjp(go.ctc_loss, *args), torch_vjp(torch_ctc, args))


@pytest.mark.parametrize("case", [case for case in CASES if "ties" not in case.name], ids=str)
def test_gradient_matches_finite_differences(case, rng):
    def ours(*args):  # Batch norm's running statistics are not differentiated.
        return leaves(case.ours(*args))[: 1 if case.name.startswith("batch_norm") else None]

    args = case.args()
    directions = go.tree_map(lambda a: rng.standard_normal(a.shape) if is_float(a) else None, args)

    def value(step):
        moved = go.tree_map(
            lambda a, d: a if d is None else np.asarray(a + step * d), args, directions
        )
        results = [np.asarray(result) for result in ours(*moved)]
        return sum(
            (r * c).sum() for r, c in zip(results, cotangents_for(results, float), strict=True)
        )

    directions_only = [direction for direction in leaves(directions) if direction is not None]
    gradients = our_vjp(ours, *args)[-len(directions_only) :]
    slope = sum((g * d).sum() for g, d in zip(gradients, directions_only, strict=True))
    assert (value(1e-7) - value(-1e-7)) / 2e-7 == pytest.approx(slope, rel=1e-5, abs=1e-4)


def test_dropout(setup):
    x = setup.place(np.ones((300, 400), np.float32))
    y, pullback = go.vjp(lambda x: go.dropout(x, 0.25, 7), x)
    kept = np.asarray(y) != 0
    assert_same(y, kept * np.float32(1 / 0.75))
    assert_same(pullback(x)[0], y)
    assert abs(kept.mean() - 0.75) < 0.005
    for other in (
        np.asarray(go.dropout(x, 0.25, 8)) != 0,
        np.roll(kept, 1, 0),
        np.roll(kept, 1, 1),
    ):
        assert abs((kept & other).mean() - 0.75**2) < 0.007
    assert_same(go.dropout(np.ones((400, 300), np.float32).T, 0.25, np.uint64(7)), y)
    assert_same([go.dropout(x, 0, 2**64 - 1), go.dropout(x, 1, -1)], [x, x * 0])


def test_recurrent_dropout_acts_between_layers(setup, rng):
    # With identity weights and positive inputs, each layer passes its input on.
    x = setup.widest(rng.uniform(1, 2, (50, 8, 16)))
    layer = setup.widest((np.eye(16), np.zeros((16, 16))))

    def run(x, seed, layers=2):
        return go.rnn(x, [layer] * layers, nonlinearity="relu", dropout=0.5, seed=seed)[0]

    y, pullback = go.vjp(run, x, 1)
    kept = np.asarray(y) != 0
    assert abs(kept.mean() - 0.5) < 0.03
    assert_same([y, pullback(x)[0], go.compile(run)(x, 1)], [np.asarray(x) * 2 * kept] * 3)
    assert (np.asarray(run(x, 2)) != np.asarray(y)).any()
    assert abs((np.asarray(run(x, 1, 3)) != 0).mean() - 0.25) < 0.03
    assert_same(run(x, 1, 1), x)


@pytest.mark.parametrize("margin", [10, 15, 25])
def test_ctc_gradient_of_a_confident_model_keeps_its_digits(setup, margin):
    logits = np.zeros((6, 1, 4), np.float32)
    logits[range(6), 0, [0, 1, 1, 0, 2, 0]] = margin
    args = logits, np.array([[1, 2]]), np.array([6]), np.array([2])
    assert_close(our_vjp(go.ctc_loss, *setup.place(args))[1], torch_vjp(torch_ctc, args)[1], 1e-4)


def test_small_whole_powers_are_exact(setup):
    bases = np.arange(-7.0, 8)
    with setup.expecting(bases.dtype):
        for exponent in range(16):
            expected = (bases.astype(int) ** exponent).astype(float)
            assert_same(go.power(setup.place(bases), exponent), expected)


def test_the_mean_of_large_integers_does_not_overflow():
    assert go.mean(np.full(10, 2**62)) == 2**62


def test_normalization_survives_an_unlike_first_sample(setup, rng):
    x = rng.standard_normal((16, 3, 500)).astype(np.float32)
    x[:2] += 1000
    y = go.batch_norm(setup.place(x), None, None, None, None, training=True, eps=0)[0]
    wide = x.astype(float)
    assert_close(y, (wide - wide.mean((0, 2), keepdims=True)) / wide.std((0, 2), keepdims=True))


def test_an_infinity_stays_out_of_cells_that_no_tap_reaches():
    x, w = np.float32([[[1, np.inf, 2]]]), np.ones((1, 1, 2), np.float32)
    y = go.conv_transpose(x, w, np.float32([5]), stride=3, algorithm="pixel_blocks")
    assert y.ravel().tolist() == [6, 6, 5, np.inf, np.inf, 5, 7, 7]


def test_max_pool_tells_apart_more_cells_than_a_float32_can_count():
    x = np.zeros((1, 1, 2**24 + 2), np.float32)
    x[..., -1] = 1
    gradient = go.grad(lambda x: go.sum(go.max_pool(x, x.shape[2])))
    for function in (gradient, go.compile(gradient)):
        assert np.flatnonzero(function(x)).tolist() == [2**24 + 1]

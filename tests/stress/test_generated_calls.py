"""Each generated call gives the answer that the op's definition does, or a clear error."""

import collections
import warnings

import numpy as np
import pytest
from calls import Generator
from definitions import DEFINITIONS
from memory_cap import memory_cap

import conftest
import gpuops as go
from oracle import BFLOAT16, TOLERANCES, assert_same, cotangents_for, is_float, leaves, our_vjp

PARTS = 4
LIMITS = TOLERANCES | {np.dtype(np.float16): 2**-9, BFLOAT16: 2**-6}
# These have gradients that finite differences can check.
SMOOTH = {"conv", "conv_transpose", "conv_grad_input", "conv_grad_weight", "avg_pool", "matmul"}
SMOOTH |= {"linear", "lstm", "gru", "rnn", "ctc_loss", "softmax", "log_softmax", "cross_entropy"}
SMOOTH |= {"layer_norm", "sum", "mean", "pad", "take", "concatenate", "where", "gelu", "silu"}


def assert_right(actual, expected):
    if expected is None:
        assert actual is None
        return
    actual = np.asarray(actual)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not expected.flags.writeable:  # A broadcast view may be too large to go through.
        corner = (*[slice(-3, None)] * expected.ndim, ...)
        actual, expected = actual[corner], expected[corner]
    if not is_float(expected):
        return assert_same(actual, expected)
    limit, actual, expected = LIMITS[expected.dtype], actual.astype(float), expected.astype(float)
    finite = np.isfinite(expected)
    assert_same(actual[~finite], expected[~finite])
    # Operands are of the order of 1, and a small result may be the difference of two.
    size = np.linalg.norm(np.maximum(np.abs(expected[finite]), 1))
    assert np.linalg.norm(actual[finite] - expected[finite]) <= limit * size


def assert_right_gradient(op, arguments, draw):
    """Along one direction, against the slope of the definition."""
    values = list(filter(is_float, leaves(arguments)))
    direction = [draw(*value.shape) for value in values]

    def call(function, values):
        rest = iter(values)
        return leaves(
            function(**go.tree_map(lambda a: next(rest) if is_float(a) else a, arguments))
        )

    def moved(distance):
        there = go.tree_map(lambda v, d: np.asarray(v + distance * d), values, direction)
        results = call(DEFINITIONS[op], there)
        return sum(map(np.vdot, results, cotangents_for(results, float)))

    slope = (moved(1e-6) - moved(-1e-6)) / 2e-6
    gradients = our_vjp(lambda values: call(getattr(go, op), values), values)[-len(values) :]
    terms = np.concatenate(go.tree_map(lambda d, g: np.ravel(d * g), direction, gradients))
    assert abs(terms.sum() - slope) <= 1e-6 * (1 + np.linalg.norm(terms))


def allows_differences(arguments, results):
    floats = list(filter(is_float, leaves(arguments)))
    return floats and all(a.dtype == float and (abs(a) < 1000).all() for a in floats + results)


def check(seed):
    """Makes one call, and says how it ended."""
    generator = Generator(seed)
    op, arguments, is_valid = generator.call()
    given = go.tree_map(generator.disguised, arguments)
    arrays = {name: v for name, v in given.items() if is_valid and isinstance(v, np.ndarray)}

    def call(arrays):
        return getattr(go, op)(**given | arrays)

    go.set_num_threads(generator.pick(1, 2, 5))
    with generator.pick(*(setup for setup in conftest.SETUPS if setup.device == "cpu")).active():
        try:
            results = leaves((go.compile(call) if generator.chance(0.25) else call)(arrays))
        except (ValueError, TypeError, MemoryError) as error:
            assert not is_valid, error
            assert isinstance(error, MemoryError) or str(error).startswith(f"{op}: "), error
            return type(error).__name__
        expected = leaves(DEFINITIONS[op](**arguments))
        for pair in zip(results, expected, strict=True):
            assert_right(*pair)
        if is_valid and op in SMOOTH and allows_differences(arguments, expected):
            assert_right_gradient(op, arguments, generator.draw)
            return "right, with its gradient"
    return "right"


@pytest.mark.parametrize("part", range(PARTS))
def test_generated_calls(part, is_full):
    endings = collections.Counter()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for seed in range(part, 100_000 if is_full else 2000, PARTS):
            try:
                with memory_cap(1 << 30):
                    endings[check(seed)] += 1
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    print(dict(endings))
    assert min(endings[name] for name in ("right", "ValueError", "TypeError")) > 0

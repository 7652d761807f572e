"""The CPU takes softmax and layer norm row by row, where they go over the last axes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import gpuops as go
from oracle import assert_close, assert_same, our_vjp, torch_vjp

pytestmark = pytest.mark.usefixtures("instruction_set")

OPS = {
    "softmax": (lambda x, w, b: go.softmax(x), lambda x, w, b: x.softmax(-1)),
    "log_softmax": (lambda x, w, b: go.log_softmax(x), lambda x, w, b: x.log_softmax(-1)),
    "layer_norm": (go.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b)),
}
SHAPES = [(3,), (9, 5), (3, 7, 29), (2, 300, 64), (5, 2, 257), (3, 1, 65_536), (2, 65_537)]


def draw(rng, shape, dtype=np.float32):
    return [rng.normal(1, 3, each).astype(dtype) for each in (shape, shape[-1], shape[-1])]


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_memory_order_matches_pytorch(rng, name, shape, dtype):
    ours, theirs = OPS[name]
    x, *parameters = draw(rng, shape, dtype)
    expected = torch_vjp(theirs, (x, *parameters))
    compiled = go.compile(lambda *args: our_vjp(ours, *args))
    assert ("row by row" in str(compiled.explain(x, *parameters))) == (shape[-1] <= 65_536)
    for arranged in (
        x,
        np.asfortranarray(x),
        x.swapaxes(0, x.ndim // 2).copy().swapaxes(0, x.ndim // 2),
    ):
        assert_close(compiled(arranged, *parameters), expected, 50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", OPS)
def test_a_value_that_is_not_finite_spoils_only_its_row(rng, name):
    ours, theirs = OPS[name]
    x, *parameters = args = draw(rng, (12, 19))
    x[1, 0], x[3, 18], x[5, 7], x[7, 3:], x[9] = np.nan, np.nan, np.inf, -np.inf, -np.inf
    assert_close(ours(x, *parameters), theirs(*map(torch.tensor, args)).numpy())


@pytest.mark.parametrize("name", OPS)
def test_second_derivatives_match_pytorch(rng, name):
    args = draw(rng, (4, 11), np.float64)
    ours, theirs = OPS[name]

    def torch_gradient(*args):
        return torch.autograd.grad((theirs(*args) ** 2).sum(), args[0], create_graph=True)[0]

    gradient = go.grad(lambda *args: go.sum(ours(*args) ** 2))
    assert_close(our_vjp(gradient, *args), torch_vjp(torch_gradient, args), 1e-12)


def test_layer_norm_survives_a_large_mean(rng):
    x = (rng.standard_normal((3, 512)) + 300).astype(np.float32)
    mean, deviation = x.mean(1, float, keepdims=True), x.std(1, float, keepdims=True)
    assert_close(go.layer_norm(x, None, None, eps=0), (x - mean) / deviation, 2e-5)


def test_layer_norms_gradients_do_not_depend_on_the_threads(rng):
    args, results = draw(rng, (3000, 200)), []
    for threads in (1, 5):
        go.set_num_threads(threads)
        results.append(our_vjp(go.layer_norm, *args))
    assert_same(*results)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_argmax_finds_the_first_largest_value_or_nan(rng, dtype):
    for columns in (*range(1, 40), 300):
        x = rng.integers(-20, 1, (3, 9, columns)).astype(dtype)
        x[0, 0], x[0, 1] = -np.inf, -1
        x[1][rng.random((9, columns)) < 0.1] = np.nan
        for view in (x, x.swapaxes(0, 1), x[..., ::-1]):
            np.testing.assert_array_equal(go.argmax(view, -1), view.argmax(-1), strict=True)

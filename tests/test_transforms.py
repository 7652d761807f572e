"""vjp and grad, and how they compose with each other and with compile."""

import collections
import functools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gpuops as go
from cases import CASES
from oracle import assert_close, assert_same, is_float, leaves, to_numpy, to_torch

X = np.float32([1, -2, 3])


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "w b")

    def loss(params, x, *, scale):
        y = params["layer"].w * x + params["layer"].b
        return go.sum(y * y) * scale, {"y": [y], "note": "text", "nothing": None}

    params = {"layer": Pair(X, np.float32(1)), "unused": [X]}
    both = go.value_and_grad(loss, argnums=(0, 1), has_aux=True)
    for function in (both, go.compile(both)):
        (value, aux), (d_params, dx) = function(params, X, scale=0.5)
        y = X * X + 1
        assert (aux["note"], aux["nothing"]) == ("text", None)
        assert_same([value, aux["y"], dx], [np.sum(y * y) / 2, [y], y * X])
        assert_same(d_params, {"layer": Pair(y * X, y.sum()), "unused": [0 * X]})
        assert type(d_params["layer"]) is Pair and type(dx) is np.ndarray


def test_vjp():
    out, pullback = go.vjp(lambda x, n: {"a": x * n, "b": go.exp(x)}, X, np.int32([1, 2, 3]))
    assert_same(out["a"], np.float32([1, -4, 9]))
    for _ in range(2):
        dx, dn = pullback({"b": None, "a": np.ones(3, np.float32)})
        assert (dx.tolist(), dn) == ([1, 2, 3], None)
    for bad, error in [
        ([X, X], ValueError),
        ({"a": X[:2], "b": X}, ValueError),
        ({"a": X.astype(float), "b": X}, TypeError),
    ]:
        with pytest.raises(error, match="cotangent"):
            pullback(bad)


@pytest.mark.parametrize("wrap", [lambda f: f, go.compile], ids=["eager", "compiled"])
def test_gradients_have_memory_of_their_own(wrap):
    for function in (lambda a, b: go.sum(a + b), lambda a, b: go.sum(go.exp(a + b))):
        da, db = wrap(go.grad(function, (0, 1)))(X, X)
        da *= 0
        assert db.all()


def test_grad_allows_python_control_flow_and_numbers():
    assert go.grad(lambda x: go.sum(x * x) if go.max(x) > 0 else go.sum(x))(X).tolist() == [
        2,
        -4,
        6,
    ]
    assert go.grad(lambda s: go.sum(s * s * X))(3.0) == 12
    assert go.grad(lambda x: go.sum(x * go.stop_gradient(x)))(X).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: go.grad(go.exp)(X), ValueError, "must return a scalar"),
        (lambda: go.grad(go.sum)(np.arange(3)), TypeError, "float type"),
        (lambda: go.grad(go.sum, 1)(X), ValueError, "argnums"),
        (lambda: go.grad(go.sum, has_aux=True)(X), TypeError, "has_aux"),
        (lambda: go.grad(lambda x: math.exp(go.sum(x)))(X), TypeError, "gradient would be lost"),
        (
            lambda: go.compile(lambda x: x if go.sum(x) > 0 else -x)(X),
            TypeError,
            "traced value.*branch",
        ),
        (lambda: go.compile(np.sin)(X), TypeError, "traced value"),
        (lambda: go.compile(lambda x: x.__isub__(1))(X), TypeError, "in place"),
        (lambda: go.compile(lambda model: X)(object()), TypeError, "an argument"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert type(go.relu(X)) is np.ndarray


def test_transforms_compose():
    def cube(x):
        return go.sum(x**3)

    def total(function):
        return lambda x: go.sum(function(x))

    for first in (go.grad(go.compile(cube)), go.compile(go.grad(go.compile(cube)))):
        assert_close(first(X), 3 * X**2)
        assert_close(go.compile(go.grad(total(first)))(X), 6 * X)
        assert_close(go.grad(total(go.grad(total(first))))(X), np.full(3, 6))
    # The inner derivative is 1, whatever x is.
    assert go.grad(lambda x: x * go.grad(lambda y: x + y)(x))(5.0) == 1


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if not c.name.startswith(("recurrent", "ctc_loss", "argmax"))],
    ids=str,
)
def test_second_derivatives(case):
    args = case.args()

    def energy(function, first):
        return sum((y * y).sum() for y in leaves(function(first, *args[1:])))

    assert is_float(args[0])
    slope = go.grad(functools.partial(energy, case.ours))
    actual = go.grad(lambda x: go.sum(slope(x) ** 2))(args[0])
    args, x = to_torch(args), to_torch(args[0])
    theirs = (
        torch.autograd.grad(energy(case.truth, x) + 0 * x.sum(), x, create_graph=True)[0]
        .square()
        .sum()
    )
    expected = torch.autograd.grad(theirs + 0 * x.sum(), x)[0]
    np.testing.assert_allclose(
        actual, to_numpy(expected), rtol=1e-6, atol=1e-8 * (1 + abs(actual).max())
    )


@pytest.mark.parametrize("name", ["recurrent-lstm-plain", "ctc_loss-mean"])
def test_missing_second_derivatives_are_refused(name):
    case = next(case for case in CASES if case.name == name)
    x, *rest = case.args()
    slope = go.grad(lambda x: go.sum(leaves(case.ours(x, *rest))[0]))
    with pytest.raises(go.UnsupportedError, match="second derivative"):
        go.grad(lambda x: go.sum(slope(x) ** 2))(x)


def test_a_reused_numpy_buffer():
    def function(w):
        buffer, total = np.zeros(3, np.float32), 0
        for value in (1, 2):
            buffer[:] = value
            total = total + go.sum(w * buffer)
        return total

    assert go.grad(function)(X).tolist() == [3, 3, 3]
    with pytest.raises(ValueError, match="was written to"):
        go.compile(function)(X)


def test_lists_of_traced_values_and_whole_division():
    def function(x, lengths):
        return go.mean([go.sum(x), go.max(x)]), lengths // 4, lengths % -3

    lengths = np.array([-9, 0, 7, 8, 2**63 - 1, 2**62 - 1])
    assert_same(go.compile(function)(X, lengths), function(X, lengths))
    assert go.grad(lambda x: function(x, lengths)[0])(X).tolist() == [0.5, 0.5, 1]


def test_a_gradient_is_not_lost_on_another_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(TypeError, match="another thread"):
        go.grad(lambda x: go.sum(pool.submit(go.exp, x).result()))(X)

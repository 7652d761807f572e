"""vjp, grad, compile and trace, and how they compose."""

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


def counting(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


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


def test_a_traced_value_cannot_escape():
    kept = []
    go.compile(lambda x: kept.append(x * 2))(X)
    for use in (go.relu, go.compile(lambda x: x), lambda y: go.compile(lambda x: x + y)(X)):
        with pytest.raises(TypeError, match="outside the function"):
            use(kept[0])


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


def test_traces_once_for_each_signature():
    function = counting(lambda x, negate=False: -x if negate else x + 1)
    step = go.compile(function)
    for x in (X, X * 2, X[::-1], X[:2], X.astype(float), X):
        assert_same(step(x), x + 1)
    assert_same(step(X, negate=True), -X)
    assert function.calls == 4


def test_changing_numbers_do_not_retrace():
    @counting
    def function(x, rate, seed, lengths):
        size = rate * np.sqrt(1 - 0.9**seed) if rate > 0 else 0
        return go.take(x - go.multiply(size, go.dropout(x, 0.5, seed + 1)), lengths), seed + 1

    step = go.compile(function)
    for seed in range(1, 9):
        args = X, 0.1 / seed, seed, [seed % 3, 0]
        assert_same(step(*args), function.__wrapped__(*args))
    assert function.calls == 1


def test_numbers_that_python_needs_pick_the_trace():
    def function(x, n, p):
        for _ in range(n):
            x = x * math.cos(p)
        return go.dropout(x if n > 1 else -x, p, 0)[: n + 1] * 2**-n

    step = go.compile(function)
    for args in [(0, 0.0), (1, 0.0), (2, 0.0), (2, 0.25), (1, 0.0)]:
        assert_same(step(X, *args), function(X, *args))


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "i2"])
def test_closed_over_arrays_are_read_afresh(dtype):
    w = np.array([1, 2, 3], dtype)
    frozen = go.constant(w)
    step = go.compile(lambda x: (x * go.relu(w[::-1]), w * x, x * frozen))
    step(X)
    w *= 2
    assert [y.tolist() for y in step(X)] == [[6, -8, 6], [2, -8, 18], [1, -4, 9]]
    assert [type(y) for y in step(X)] == [np.ndarray, np.ndarray, go.Tensor]


def test_graph_view():
    def function(x, w):
        y = go.conv(x, w, stride=2)
        return go.relu(y) + y, w

    x, w = np.ones((1, 2, 9)), np.ones((3, 2, 3))
    graph = go.trace(function, x, w)
    assert (graph.input_count, graph.output_count) == (2, 2)
    assert [node.op for node in graph.nodes] == ["conv", "relu", "add", "identity"]
    assert "stride=(2,)" in graph.nodes[0].attributes
    assert graph.nodes[0].output_types == ("float64(1, 3, 4)",)
    assert graph.input_edges == [(0, 0, 0), (1, 0, 1), (1, 3, 0)]
    assert graph.intermediate_edges == [(0, 0, 1, 0), (1, 0, 2, 0), (0, 0, 2, 1)]
    assert graph.output_edges == [(2, 0, 0), (3, 0, 1)]
    assert_same(graph.compile("cpu")(x * 2, w), function(x * 2, w))
    assert graph.to_dot().count("->") == 8


def test_names_stay_text_in_dot():
    def function(x):
        return -x

    function.__name__ = 'a"; evil -> <b>\\'
    assert r'label="a\"; evil -> <b>\\";' in go.trace(function, X).to_dot()


def test_explain_shows_fusion_and_choices():
    def function(x, w):
        go.matmul(x, x)
        return go.sum(go.relu(go.conv(x, w, algorithm="implicit_gemm")) * 2)

    lines = go.compile(function).explain(np.ones((1, 1, 5, 5)), np.ones((1, 1, 3, 3))).splitlines()
    assert len(lines) == 3
    assert "implicit_gemm (asked for)" in lines[1]
    assert "relu, multiply, sum in one pass" in lines[2]


def test_numpy_work_on_a_closed_over_array_is_redone():
    w, mask = X.copy(), np.float32([1, 0, 1])
    model = {"layers": [w]}

    def function(x):
        return go.add(x * w[0], model["layers"][0] * mask) + w

    step = go.compile(function)
    for change in (
        lambda: None,
        lambda: w.fill(7),
        lambda: mask.fill(2),
        lambda: model.update(layers=[X]),
    ):
        change()
        assert_same(step(X), function(X))


def test_a_compiled_method_follows_its_instance():
    class Model:
        def __init__(self, w):
            self.w = w

        @go.compile
        def apply(self, x):
            return x * self.w

    first, second = Model(X), Model(go.asarray(-X))
    assert_same([first.apply(X), second.apply(X)], [X * X, -X * X])
    first.w, second.w = X + 1, go.asarray(X)
    assert_same([first.apply(X), second.apply(X)], [X * (X + 1), X * X])


def test_an_array_that_the_function_makes_is_new_at_each_call():
    step = go.compile(lambda x: (x + 1, np.zeros(3)))
    step(X)[1][:] = 5
    assert not step(X)[1].any()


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


@pytest.mark.parametrize("kind", [int, np.int32, np.int64, np.uint64])
def test_seeds_of_any_integer_type(kind):
    function = counting(lambda x, p, seed: go.dropout(x, p, seed))
    step = go.compile(function)
    for seed in map(kind, (1, 2**31 - 1)):
        assert_same(
            step(np.ones(99), np.float32(0.5), seed), go.dropout(np.ones(99), 0.5, int(seed))
        )
    assert function.calls == 1


def test_traced_numbers_behave_as_numbers():
    def function(x, n):
        mixed = n
        for _ in range(1000):
            mixed = (mixed ^ (mixed << 13)) % 1009
        return x * mixed * divmod(~n, 2)[0] if isinstance(n, int) else x

    step = go.compile(function)
    assert_same([step(X, 3), step(X, 4)], [function(X, 3), function(X, 4)])


def test_a_python_integer_never_wraps():
    small = np.uint8([1, 200])
    for function in (go.maximum, go.compile(go.maximum)):
        assert function(small, 7).tolist() == [7, 200]
        for bad in (-1, 256, [0, 300]):
            with pytest.raises(ValueError, match=r"255|uint8"):
                function(small, bad)


def test_endless_retracing_is_reported():
    step = go.compile(lambda x, n: x * math.cos(n))
    with pytest.warns(RuntimeWarning, match="traced again and again"):
        results = [step(X, n) for n in range(20)]
    assert_same(results, [X * math.cos(n) for n in range(20)])


def test_lists_of_traced_values_and_whole_division():
    def function(x, lengths):
        return go.mean([go.sum(x), go.max(x)]), lengths // 4, lengths % -3

    lengths = np.array([-9, 0, 7, 8, 2**63 - 1, 2**62 - 1])
    assert_same(go.compile(function)(X, lengths), function(X, lengths))
    assert go.grad(lambda x: function(x, lengths)[0])(X).tolist() == [0.5, 0.5, 1]


def test_a_gradient_is_not_lost_on_another_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(TypeError, match="another thread"):
        go.grad(lambda x: go.sum(pool.submit(go.exp, x).result()))(X)


def test_a_bad_label_is_an_error_even_if_its_loss_is_unused():
    with pytest.raises(ValueError, match="cross_entropy: labels"):
        go.compile(lambda x, labels: (go.cross_entropy(x[None], labels), x)[1])(X, np.array([3]))


@pytest.mark.parametrize("activation", [go.relu, lambda x: go.clip(x, 0, 1)])
def test_large_graphs_recompute_and_overwrite_without_changing_results(rng, activation):
    def loss(x, w, scale):
        hidden = activation(
            go.batch_norm(go.conv(x, w), scale, scale, None, None, training=True)[0]
        )
        hidden = activation(
            go.batch_norm(go.conv(hidden, w), scale, None, None, None, training=True)[0] + x
        )
        return go.sum(go.conv(hidden, w) ** 2)

    args = [rng.standard_normal(shape) for shape in [(9, 24, 50, 51), (24, 24, 1, 1), (24,)]]
    gradient = go.grad(loss, (0, 1, 2))
    assert_close(go.compile(gradient)(*args), gradient(*args), 1e-11)
    passes = go.compile(gradient).explain(*args).splitlines()
    assert any(line.count("subtract") >= 2 and "add" in line and "sum" in line for line in passes)

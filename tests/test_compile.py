"""compile and trace: signatures, numbers, closures and the graph."""

import functools
import math

import numpy as np
import pytest

import gpuops as go
from oracle import assert_close, assert_same

X = np.float32([1, -2, 3])


def counting(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


def test_a_traced_value_cannot_escape():
    kept = []
    go.compile(lambda x: kept.append(x * 2))(X)
    for use in (go.relu, go.compile(lambda x: x), lambda y: go.compile(lambda x: x + y)(X)):
        with pytest.raises(TypeError, match="outside the function"):
            use(kept[0])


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


def test_a_trainer_that_holds_its_state_is_traced_once():
    class Trainer:
        def __init__(self):
            self.params, self.last, self.scale = {"w": X}, X * 0, np.float32([2])
            self.traces = []
            self.step = go.compile(self.update)

        def update(self, params):
            self.traces.append(None)
            return {"w": self.scaled(params["w"]) + np.arange(3, dtype=np.float32)}

        def scaled(self, w):
            return w * (self.scale / 2)

    trainer = Trainer()
    for _ in range(5):
        trainer.params = trainer.step(trainer.params)
        trainer.last = trainer.params["w"] * 1
    assert (trainer.last.tolist(), len(trainer.traces)) == ([1, 3, 13], 1)
    trainer.scale[:] = 0
    assert trainer.step(trainer.params)["w"].tolist() == [0, 1, 2]


def momentum_step(state, x, labels):
    w, velocity = state
    loss, gradient = go.value_and_grad(lambda w: go.cross_entropy(go.linear(x, w), labels))(w)
    velocity = 0.9 * velocity + gradient
    return (w - 0.1 * velocity, velocity), loss


def test_donated_state_is_updated_in_place(rng):
    x, labels = rng.standard_normal((6, 5)), rng.integers(0, 3, 6)
    expected = (rng.standard_normal((3, 5)), np.zeros((3, 5)))
    state = first = go.tree_map(np.copy, expected)
    step, kept = go.compile(momentum_step, donate=0), x.copy()
    for _ in range(3):
        expected, _ = go.compile(momentum_step)(expected, x, labels)
        state, _ = step(state, x, labels)
        assert_same(state, expected)
    assert set(map(id, state)) == set(map(id, first))
    assert_same(x, kept)


def test_a_bad_argument_leaves_donated_state_whole(rng):
    def update(counts, x, labels):
        counts = go.matmul(counts + 1, np.eye(2)), counts + 1
        return counts, go.cross_entropy(x, labels)

    counts = np.ones((2, 2))
    with pytest.raises(ValueError, match="labels"):
        go.compile(update, donate=0)(counts, np.ones((2, 3)), np.array([0, 3]))
    assert (counts == 1).all()


DONATIONS = {
    "swap": lambda a, b: (b + 1, a + 1),
    "crossed": lambda a, b: (a + b, a - b, a * b),
    "transposed": lambda a, b: (a.T + a, b + b.T),
    "read later": lambda a, b: (a + 1, go.matmul(a + 1, a), go.matmul(b, b)),
    "returned": lambda a, b: (a, a + 1, b[1:], b * 2),
    "twice": lambda a, b: (a + b,) * 2,
    "reduced": lambda a, b: (a - a.mean(0), b / b.sum()),
    "narrowed": lambda a, b: (go.astype(a, np.float32), a < b),
}


@pytest.mark.parametrize("name", DONATIONS)
@pytest.mark.parametrize("size", [3, 300])
def test_donation_changes_no_result(rng, name, size):
    function = DONATIONS[name]
    base = rng.standard_normal((2 * size, size)).astype(np.float32)
    views = [
        lambda m: (m[:size], m[size:]),
        lambda m: (m[:size], m[:size]),
        lambda m: (m[:size], m[1 : size + 1]),
        lambda m: (m[::2], m[::-2]),
        lambda m: (m[:size].T, m[size:].astype(">f4")),
        lambda m: (go.asarray(m[:size]), go.constant(m[size:])),
    ]
    for view in views:
        expected = go.compile(function)(*view(base.copy()))
        assert_same(go.compile(function, donate=(0, 1))(*view(base.copy())), expected)


def test_donation_spares_what_is_read_only_or_shared_with_a_closure():
    locked, shared = np.ones(9), np.ones(9)
    locked.setflags(write=False)
    results = go.compile(lambda a, b: (a + 1, b + shared), donate=(0, 1))(locked, shared)
    assert_same(results, (np.full(9, 2.0),) * 2)
    assert_same((locked, shared), (np.ones(9),) * 2)


def test_donate_must_name_arguments():
    with pytest.raises(TypeError, match="donate must be positions"):
        go.compile(go.relu, donate="x")
    with pytest.raises(ValueError, match="donate names argument 1"):
        go.compile(go.relu, donate=1)(np.ones(2))


def test_any_device_takes_a_donation(setup):
    step, x = go.compile(lambda x: x * 2, donate=0), setup.place(X.copy())
    assert_same(step(step(x)), X * 4)

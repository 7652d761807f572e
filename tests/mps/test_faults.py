"""Calls that MPS is known to get wrong. The double refuses each of them if it ever sees one."""

import functools
import gc
import os

import numpy as np
import pytest
from metal_double import count, on_gpu, python

import gpuops as go
from cases.conv import torch_conv
from oracle import assert_close, assert_same, our_vjp, torch_vjp

# name: (x, w, options)
TOO_LARGE = {
    "batch": ((65536, 1, 2), (2, 1, 2), {}),
    "output-channels": ((1, 2, 3), (65537, 2, 3), dict(padding=1)),
    "input-channels": ((2, 65538, 1, 2), (2, 32769, 1, 1), dict(groups=2)),
    "length": ((1, 2, 70_000), (2, 2, 3), dict(stride=1, dilation=2)),
    "height": ((1, 1, 65536, 2), (1, 1, 3, 2), dict(padding=1)),
    "kernel": ((3, 2, 4, 300), (2, 2, 2, 256), dict(stride=(1, 3), padding=[(1, 0), (2, 5)])),
    "kernel-3d": ((1, 4, 260, 2, 3), (6, 2, 257, 1, 2), dict(groups=2)),
}


def plan_of(function, *args):
    return go.compile(function).explain(*args).splitlines()[1:]


@pytest.mark.parametrize("name", TOO_LARGE)
def test_large_convolutions_and_their_gradients(rng, name):
    x, w, options = TOO_LARGE[name]
    args = [rng.standard_normal(shape, np.float32) for shape in (x, w, w[:1])]
    ours, placed = functools.partial(go.conv, **options), list(map(on_gpu, args))
    assert_close(our_vjp(ours, *placed), torch_vjp(functools.partial(torch_conv, **options), args))
    assert [timing.algorithm.name for timing in go.find_algorithms(ours, *placed)] == ["direct"]
    with pytest.raises(ValueError, match="algorithm must be one of 'direct'"):
        ours(*placed, algorithm="graph")


VIEWS = {
    "offset": lambda x: x[1:],
    "unaligned": lambda x: x.reshape(-1)[1:49].reshape(4, 12),
    "gaps": lambda x: x[:, ::2],
    "reversed": lambda x: x[::-1, :, ::-1],
    "transposed": lambda x: x.transpose(2, 0, 1),
    "broadcast": lambda x: go.broadcast_to(x[2, :, None], (6, 5, 4)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", VIEWS)
def test_views(name, dtype):
    x = np.arange(72, dtype=dtype).reshape(3, 6, 4)
    view, expected = VIEWS[name](on_gpu(x, dtype)), VIEWS[name](x)
    assert_same([view, view + view], [expected, expected * 2])
    assert_same(go.compile(lambda x: VIEWS[name](x) * 2)(on_gpu(x, dtype)), expected * 2)


@pytest.mark.parametrize(
    "op",
    [
        go.relu,
        go.max,
        go.min,
        lambda x: go.maximum(x, 0),
        lambda x: go.minimum(0, x),
        lambda x: go.max_pool(x, 2, padding=1),
    ],
)
def test_nan_is_kept(op):
    x = np.float32([[[[-1, 2, 3], [np.nan, -np.inf, -5]]]])
    assert np.isnan(op(x)).any()
    assert_same(op(on_gpu(x)), op(x))


@pytest.mark.parametrize("axes", [(1,), (0, 1, 4, 5), (0, 2, 4), (1, 3, 5), None])
@pytest.mark.parametrize("op", ["sum", "max"])
def test_reductions_above_rank_4(rng, op, axes):
    x = rng.standard_normal((2, 3, 2, 4, 3, 2), np.float32)
    assert_close(getattr(go, op)(on_gpu(x), axes), getattr(np, op)(x, axes))


def test_executables_do_not_pile_up():
    def live_after(sizes):
        for size in sizes:
            go.exp(on_gpu(np.zeros(size))).numpy()
        gc.collect()
        return count("MPSGraphExecutable")

    assert live_after(range(1, 1100)) == live_after(range(1100, 1300))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 32766), (32766, 3)),
        ((2, 32767), (32767, 3)),
        ((2, 3, 70_001), (2, 70_001, 2)),
        ((40_000, 2), (2, 3)),  # Only a gradient is deep.
    ],
)
def test_deep_products_and_their_gradients(rng, a, b, dtype):
    def with_gradients(a, b):
        return go.matmul(a, b), *go.grad(lambda a, b: go.sum(go.matmul(a, b)), (0, 1))(a, b)

    a, b = (rng.integers(-1, 2, shape).astype(np.float32) for shape in (a, b))
    ones = np.ones_like(a @ b)
    expected = [a @ b, ones @ b.swapaxes(-1, -2), a.swapaxes(-1, -2) @ ones]
    results = go.compile(with_gradients)(on_gpu(a, dtype), on_gpu(b, dtype))
    assert_same(list(results), [each.astype(dtype) for each in expected])


def test_arrays_of_4_gib_stay_out_of_mps():
    def spread(size):
        return go.broadcast_to(on_gpu([1]), (2, size // 2))

    assert "MPSGraph" in plan_of(go.exp, spread(2**30 - 2))[0]
    assert "in one pass" in plan_of(go.exp, spread(2**30))[0]
    with pytest.raises(go.UnsupportedError, match=r"fewer than 2\^30 elements"):
        plan_of(go.matmul, on_gpu(np.ones((2, 2))), spread(2**30))


def test_long_products_are_refused_before_macos_14_4():
    program = """
import numpy as np, gpuops as go
a = go.asarray(np.ones((2, 32769), np.float32), device="mps")
print(go.matmul(a[:, 1:], a[:, 1:].transpose())[0, 0].item())
print(go.matmul(a, a.transpose())[0, 0].item())
"""
    assert python("-c", program) == (0, "32768.0\n32769.0\n")
    _, output = python("-c", program, METAL_DOUBLE_IS_MACOS_14_0="1")
    assert "32768.0" in output and "UnsupportedError" in output and "macOS 14.4" in output


def test_float64_is_refused():
    for call in (
        lambda: on_gpu([1], np.float64),
        lambda: go.astype(on_gpu([1]), np.float64),
        lambda: go.mean(on_gpu([1], np.int32)),
    ):
        with pytest.raises(go.UnsupportedError, match="float64"):
            call()


def test_more_arrays_than_a_shader_has_slots(rng):
    def mix(arrays):
        total = functools.reduce(go.add, arrays) * arrays[0] * arrays[0]
        return total, go.sum(total, 0)

    arrays = list(rng.integers(-9, 9, (40, 3, 5)))
    assert_same(go.compile(mix)([on_gpu(a, np.int64) for a in arrays]), mix(arrays))


def test_a_layer_and_its_gradients_are_one_executable():
    def loss(x, w, scale):
        y = go.relu(go.batch_norm(go.conv(x, w), scale, None, None, None, training=True)[0])
        return go.sum(go.softmax(y.reshape(4, -1)) ** 2)

    args = [on_gpu(np.ones(shape)) for shape in [(4, 3, 8, 8), (5, 3, 3, 3), (5,)]]
    (step,) = plan_of(go.grad(loss, (0, 1, 2)), *args)
    assert all(name in step for name in ("MPSGraph", "conv_grad_input", "conv_grad_weight"))


def test_a_recurrent_plan_does_not_grow_with_the_sequence():
    def executables(frames):
        x, w = on_gpu(np.ones((frames, 2, 3))), on_gpu(np.ones((12, 3)))
        gradient = go.compile(go.grad(lambda x: go.sum(go.lstm(x, [(w, w)], lengths=[2, 1])[0])))
        before = count("graphs compiled")
        return len(gradient.explain(x).splitlines()), count("graphs compiled") - before

    assert executables(4) == executables(4000)


def test_the_gradient_of_take_goes_the_chosen_way():
    way = os.environ.get("GPUOPS_MPS_TAKE_GRADIENT", "shader")
    gradient = go.grad(lambda x: go.sum(go.take(x, [2, 0, 2, -1], axis=1)))
    x = on_gpu(np.zeros((2, 4, 1)))
    assert gradient(x)[..., 0].tolist() == [[1, 0, 2, 1]] * 2
    used = {"scatter": count("scatters"), "gather_gradient": count("gather gradients")}
    assert {name for name, uses in used.items() if uses} == {way} - {"shader"}


def test_an_unknown_way_to_the_gradient_is_an_error():
    status, output = python("-m", "gpuops", "check", "--device=mps", GPUOPS_MPS_TAKE_GRADIENT="x")
    assert status == 2 and "GPUOPS_MPS_TAKE_GRADIENT must be" in output

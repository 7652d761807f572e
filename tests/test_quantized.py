"""8-bit ops. Truth is ONNX Runtime, and an exact sum in float64 for what ONNX cannot express."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import gpuops as go
from cases.case import channels_last
from cases.conv import CONVOLUTIONS, torch_conv
from oracle import assert_same

TYPES = [np.uint8, np.int8]


def onnx_runtime(op, arrays, dtype, **attributes):
    names = [f"input{index}" for index in range(len(arrays))]
    result = helper.make_tensor_value_info(
        "y", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None
    )
    constants = [
        numpy_helper.from_array(np.asarray(a), name) for a, name in zip(arrays, names, strict=True)
    ]
    graph = helper.make_graph(
        [helper.make_node(op, names, ["y"], **attributes)], op, [], [result], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})[0]


def draw_arguments(rng, x_shape, w_shape, x_type, w_type, y_type, symmetric):
    def integers(dtype, *shape):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

    channels, depth = w_shape[0], np.prod(w_shape[1:])
    w_zero = (
        np.full(channels, np.iinfo(w_type).min + 128, w_type)
        if symmetric
        else integers(w_type, channels)
    )
    return [
        integers(x_type, *x_shape),
        np.float32(0.021),
        integers(x_type),
        integers(w_type, *w_shape),
        rng.uniform(0.005, 0.02, channels).astype(np.float32),
        w_zero,
        np.float32(0.04 * depth**0.5),
        integers(y_type),
        rng.integers(-9999, 9999, channels, np.int32),
    ]


def by_definition(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias, **options):
    ones = [1] * (x.ndim - 2)
    centered = x.astype(float) - x_zero, w.astype(float) - w_zero.reshape(-1, 1, *ones)
    sums = torch_conv(*map(torch.tensor, (*centered, bias.astype(float))), **options).numpy()
    real = sums.astype(np.float32) * (x_scale * w_scale / y_scale).reshape(-1, *ones)
    limits = np.iinfo(y_zero.dtype)
    return np.clip(np.rint(real) + y_zero, limits.min, limits.max).astype(y_zero.dtype)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_every_mix_of_types_is_exact(setup, rng, name):
    x_shape, w_shape, options = CONVOLUTIONS[name]
    for x_type, w_type, symmetric in itertools.product(TYPES, TYPES, (True, False)):
        y_type = TYPES[rng.integers(2)]
        args = draw_arguments(rng, x_shape, w_shape, x_type, w_type, y_type, symmetric)
        expected = by_definition(*args, **options)
        assert_same(go.quantized_conv(*setup.place(args), **options), expected)
        args[0], args[3] = channels_last(args[0]), go.constant(args[3], setup.device)
        compiled = go.compile(lambda *args: go.quantized_conv(*args, **options))
        assert_same(compiled(*setup.place(args)), expected)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_matches_onnx_runtime(setup, rng, name):
    x_shape, w_shape, options = CONVOLUTIONS[name]
    rank = len(x_shape) - 2
    padding = options.get("padding", 0)
    pairs = [
        np.broadcast_to(p, 2) for p in ([padding] * rank if isinstance(padding, int) else padding)
    ]
    attributes = {
        "strides": np.broadcast_to(options.get("stride", 1), rank).tolist(),
        "dilations": np.broadcast_to(options.get("dilation", 1), rank).tolist(),
        "pads": np.transpose(pairs).ravel().tolist(),
        "group": options.get("groups", 1),
    }
    # uint8 weights, because with int8 ones ONNX Runtime saturates on AVX2. It takes one zero point.
    args = draw_arguments(rng, x_shape, w_shape, np.uint8, np.uint8, np.uint8, False)
    args[5] = args[5][0]
    expected = onnx_runtime("QLinearConv", args, np.uint8, **attributes)
    assert_same(go.quantized_conv(*setup.place(args), **options), expected)


def test_constant_weights_follow_their_zero_point(rng):
    args = draw_arguments(rng, (1, 8, 5, 5), (4, 8, 3, 3), np.uint8, np.int8, np.uint8, True)
    frozen = go.constant(args[3])
    for zero_point in (0, 5, -128, 0):
        args[5] = np.full(4, zero_point, np.int8)
        assert_same(go.quantized_conv(*args[:3], frozen, *args[4:]), by_definition(*args))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("symmetric", [False, True])
def test_round_trip(setup, rng, dtype, axis, symmetric):
    x = rng.standard_normal((5, 70), np.float32) + 1
    x[0, :2] = 0
    scale, zero = map(
        np.asarray, go.quantization_params(setup.place(x), dtype, axis=axis, symmetric=symmetric)
    )
    assert (scale.dtype, zero.dtype) == (np.float32, dtype)
    assert scale.shape == zero.shape == (() if axis is None else (x.shape[axis],))
    q = go.quantize(setup.place(x), scale, zero, axis=axis)
    assert_same(q, onnx_runtime("QuantizeLinear", [x, scale, zero], dtype, axis=axis or 0))
    back = np.asarray(go.dequantize(q, scale, zero, axis=axis))
    expected = onnx_runtime(
        "DequantizeLinear", [np.asarray(q), scale, zero], np.float32, axis=axis or 0
    )
    assert_same(back, expected)
    assert np.abs(back - x).max() <= scale.max() * 0.501
    assert not back[0, :2].any()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("channels", [15, 16, 37])
def test_max_pool(setup, rng, dtype, channels):
    x = channels_last(rng.integers(0, 256, (2, channels, 9, 12)).astype(dtype))
    for kernel, options in [(2, {}), (3, dict(stride=2, padding=1))]:
        expected = torch.nn.functional.max_pool2d(torch.tensor(x).float(), kernel, **options)
        assert_same(go.max_pool(setup.place(x), kernel, **options), expected.numpy().astype(dtype))


def test_parameters_of_zeros_are_usable():
    scale, zero = go.quantization_params(np.zeros(4, np.float32), np.uint8)
    assert go.quantize(np.zeros(4, np.float32), scale, zero).tolist() == [0] * 4


def test_quantize_saturates_and_rounds_to_even(setup):
    x = setup.place(np.array([-np.inf, -300, -2.5, 0.5, 1.5, 1e30, np.inf], np.float32))
    assert go.quantize(x, 1, np.int8(0)).tolist() == [-128, -128, -2, 0, 2, 127, 127]
    assert go.quantize(x, 1, 3).tolist() == [0, 0, 1, 3, 5, 255, 255]


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize("multiplier", [0.999, 1, 3, 1e30])
def test_the_largest_sums_saturate_on_the_right_side(setup, rng, groups, multiplier):
    shapes = (1, 16, 4, 4), (16, 16 // groups, 3, 3)
    args = draw_arguments(rng, *shapes, np.uint8, np.int8, np.int8, True)
    args[1], args[4], args[6] = np.float32(1), np.full(16, multiplier, np.float32), np.float32(1)
    args[3][:], args[8] = 0, np.tile(np.array([2**31 - 1, -(2**31), 7, 0], np.int32), 4)
    with np.errstate(over="ignore"):
        expected = by_definition(*args, groups=groups)
    assert_same(go.quantized_conv(*setup.place(args), groups=groups), expected)

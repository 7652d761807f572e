"""Quantized convolution with constant weights, on channels-last images."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

import gpuops as go
from harness import Case, channels_last

from .convolution import Layer

LAYERS = [
    Layer(batch, *layer)
    for batch in (1, 8)
    for layer in [
        (3, 64, (224, 224), 7, 2, 1),
        (64, 64, (56, 56), 3, 1, 1),
        (256, 256, (14, 14), 3, 1, 1),
        (256, 64, (56, 56), 1, 1, 1),
        (512, 2048, (7, 7), 1, 1, 1),
        (3, 32, (224, 224), 3, 2, 1),
        (16, 96, (112, 112), 1, 1, 1),
        (144, 24, (56, 56), 1, 1, 1),
        (144, 144, (56, 56), 3, 1, 144),
        (192, 192, (28, 28), 3, 2, 192),
    ]
]


def onnx_runtime(layer: Layer, x: Any, constants: list[Any]) -> Callable[[], Any]:
    """Its optimizer cancels the two transposes against its own channels-last kernel's."""
    names = [f"constant{index}" for index in range(len(constants))]
    geometry: dict[str, Any] = {"strides": [layer.stride] * 2, "pads": [layer.padding] * 4}
    nodes = [
        helper.make_node("Transpose", ["x"], ["nchw"], perm=[0, 3, 1, 2]),
        helper.make_node("QLinearConv", ["nchw", *names], ["out"], group=layer.groups, **geometry),
        helper.make_node("Transpose", ["out"], ["y"], perm=[0, 2, 3, 1]),
    ]
    feed = {"x": x.transpose(0, 2, 3, 1)}
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, feed["x"].shape)],
        [helper.make_tensor_value_info("y", TensorProto.UINT8, None)],
        [
            numpy_helper.from_array(np.asarray(a), name)
            for a, name in zip(constants, names, strict=True)
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = go.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0].transpose(0, 3, 1, 2)


def pytorch(layer: Layer, x: Any, constants: list[Any]) -> Callable[[], Any]:
    x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = constants
    torch_x = torch._make_per_tensor_quantized_tensor(torch.tensor(x), float(x_scale), int(x_zero))
    torch_w = torch._make_per_channel_quantized_tensor(
        torch.tensor(w), torch.tensor(w_scale).double(), torch.tensor(w_zero).long(), 0
    )
    packed = torch.ops.quantized.conv2d_prepack(
        torch_w, torch.tensor(bias * x_scale * w_scale).float(), [layer.stride] * 2,
        [layer.padding] * 2, [1, 1], layer.groups,
    )  # fmt: skip
    convolve, scale, zero = torch.ops.quantized.conv2d.new, float(y_scale), int(y_zero)
    return lambda: convolve(torch_x, packed, scale, zero)


def case(layer: Layer, rng: np.random.Generator) -> Case:
    # 7-bit inputs, which the peers' AVX2 kernels need in order not to saturate.
    x = channels_last(rng.integers(0, 128, layer.x_shape, np.uint8))
    w = rng.integers(-127, 128, layer.w_shape, np.int8)
    w_scale = rng.uniform(0.005, 0.01, layer.outputs).astype(np.float32)
    bias = rng.integers(-1000, 1000, layer.outputs, np.int32)
    y_scale = np.float32(0.01 * w[0].size ** 0.5)
    constants = [
        np.float32(0.02),
        np.uint8(60),
        w,
        w_scale,
        np.zeros(layer.outputs, np.int8),
        y_scale,
        np.uint8(128),
        bias,
    ]
    frozen, options = [go.constant(array) for array in constants], layer.options

    def eager(x: Any) -> Any:
        return go.quantized_conv(x, *frozen, **options)

    compiled = go.compile(eager)
    return Case(
        str(layer),
        {"eager": lambda: eager(x), "compiled": lambda: compiled(x)},
        {
            "ONNX Runtime": onnx_runtime(layer, x, constants),
            "PyTorch": pytorch(layer, x, constants),
        },
        2 * eager(x).size * w[0].size,
        tolerance=1e-3,
    )


def cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    return (case(layer.redrawn(rng) if drawn else layer, rng) for layer in LAYERS)

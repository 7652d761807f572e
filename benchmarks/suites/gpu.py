"""The two GPU targets whose yardstick does other work: a plain copy, and float16 convolution."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

import gpuops as go
from harness import Case, channels_last, normal, place, tensor

from .convolution import Layer

INT8_LAYERS = [
    Layer(64, 64, 64, (56, 56), 3),
    Layer(64, 256, 256, (14, 14), 3),
    Layer(64, 256, 64, (56, 56), 1),
    Layer(64, 512, 2048, (7, 7), 1),
]


def bandwidth_cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    """relu_grad moves three arrays. So does a copy of one and a half."""
    size = int(2 ** rng.uniform(25, 26)) if drawn else 2**26
    arrays = normal(rng, size), normal(rng, size)
    source = tensor(np.zeros(size * 3 // 2, np.float32))
    yield Case(
        f"relu_grad {size}",
        {"eager": functools.partial(go.relu_grad, *place(arrays))},
        {"copy": functools.partial(torch.empty_like(source).copy_, source)},
        truth=lambda: np.where(arrays[0] > 0, arrays[1], 0),
    )


def int8_case(layer: Layer, rng: np.random.Generator) -> Case:
    x = channels_last(rng.integers(0, 256, layer.x_shape, np.uint8))
    w = channels_last(rng.integers(-127, 128, layer.w_shape, np.int8))

    def ours(x: go.Tensor, w: go.Tensor) -> object:
        y_scale = 0.02 * w[0].size ** 0.5
        return go.quantized_conv(x, 0.02, 128, w, 0.01, None, y_scale, 128, **layer.options)

    halves = tensor(x).half(), tensor(w).half()
    return Case(
        str(layer),
        {"compiled": functools.partial(go.compile(ours), *place((x, w)))},
        {"float16": functools.partial(torch.conv2d, *halves, **layer.options)},
        tolerance=0,
        truth=lambda: ours(go.asarray(x), go.asarray(w)),
    )


def int8_cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    return (int8_case(layer.redrawn(rng) if drawn else layer, rng) for layer in INT8_LAYERS)

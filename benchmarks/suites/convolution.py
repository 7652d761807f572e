"""Forward, data gradient and weight gradient, with weights that count as changed at each call."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

import gpuops as go
import harness
from harness import Case, channels_last, normal, on_gpu, place_as_asked, tensor_as_asked


class Layer(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    size: tuple[int, ...]
    kernel: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1
    transposed: bool = False

    @property
    def padding(self) -> int:
        return self.dilation * (self.kernel - 1) // 2

    @property
    def x_shape(self) -> tuple[int, ...]:
        return self.batch, self.inputs, *self.size

    @property
    def w_shape(self) -> tuple[int, ...]:
        first, second = (self.inputs, self.outputs)[:: 1 if self.transposed else -1]
        return first, second // self.groups, *[self.kernel] * len(self.size)

    @property
    def options(self) -> dict[str, Any]:
        names = ("stride", "padding", "dilation", "groups")
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        kernel = "x".join(map(str, self.w_shape[2:])) + f"/{self.stride}" * (self.stride > 1)
        notes = f" g{self.groups}" * (self.groups > 1) + f" d{self.dilation}" * (self.dilation > 1)
        notes += " transposed" * self.transposed
        size = "x".join(map(str, self.size))
        return f"{kernel} {self.inputs}>{self.outputs}@{size}{notes} n{self.batch}"

    def redrawn(self, rng: np.random.Generator) -> "Layer":
        """A layer of the same family, with sizes from 0.6 to 1.5 times these."""

        def near(value: int) -> int:
            return max(1, round(value * rng.uniform(0.6, 1.5)))

        groups = near(self.groups) if self.groups > 1 else 1
        inputs, outputs = (
            count // self.groups * groups if groups > 1 or count <= 3 else near(count)
            for count in (self.inputs, self.outputs)
        )
        size = tuple(map(near, self.size))
        return self._replace(
            batch=near(self.batch), inputs=inputs, outputs=outputs, size=size, groups=groups
        )


LAYERS = [
    Layer(8, 64, 64, (56, 56), 3),
    Layer(8, 128, 128, (28, 28), 3),
    Layer(8, 256, 256, (14, 14), 3),
    Layer(8, 512, 512, (7, 7), 3),
    Layer(16, 1, 16, (48, 480), 3),
    Layer(16, 16, 32, (24, 240), 3),
    Layer(16, 32, 64, (12, 120), 3),
    Layer(16, 192, 32, (28, 28), 5),
    Layer(16, 3, 64, (224, 224), 7, stride=2),
    Layer(16, 192, 64, (28, 28), 1),
    Layer(8, 256, 1024, (14, 14), 1),
    Layer(8, 64, 128, (56, 56), 3, stride=2),
    Layer(8, 144, 144, (56, 56), 3, groups=144),
    Layer(8, 96, 96, (112, 112), 3, stride=2, groups=96),
    Layer(8, 240, 240, (28, 28), 5, groups=240),
    Layer(8, 384, 384, (14, 14), 7, groups=384),
    Layer(8, 128, 128, (56, 56), 3, groups=32),
    Layer(8, 256, 256, (28, 28), 3, groups=32),
    Layer(8, 512, 512, (14, 14), 3, groups=32),
    Layer(8, 1024, 1024, (7, 7), 3, groups=32),
]
OTHER_LAYERS = [
    Layer(16, 80, 256, (400,), 5),
    Layer(16, 256, 256, (200,), 3),
    Layer(8, 64, 64, (2000,), 3, dilation=32),
    Layer(16, 256, 256, (200,), 31, groups=256),
    Layer(2, 32, 32, (16, 28, 28), 3),
    Layer(4, 128, 128, (33, 33), 3, dilation=2),
    Layer(8, 128, 64, (16, 16), 4, stride=2, transposed=True),
    Layer(1, 8, 8, (8, 8), 3),
]


def run_ours(layer: Layer, options: dict[str, Any], x: Any, w: Any, dy: Any) -> Any:
    if layer.transposed:
        y, dx = go.conv_transpose(x, w, **options), go.conv(dy, w, **options)
        return y, dx, go.conv_grad_weight(dy, x, w.shape, **options)
    y, dx = go.conv(x, w, **options), go.conv_grad_input(dy, w, x.shape, **options)
    return y, dx, go.conv_grad_weight(x, dy, w.shape, **options)


def run_torch(geometry: tuple[Any, ...], x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> Any:
    y = torch.convolution(x, w, None, *geometry)
    return y, *torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, [True, True, False])


def case(layer: Layer, rng: np.random.Generator) -> Case:
    layer = layer._replace(batch=layer.batch * harness.BATCH_FACTOR)
    x, w = normal(rng, *layer.x_shape), normal(rng, *layer.w_shape)
    forward = go.conv_transpose if layer.transposed else go.conv
    dy = normal(rng, *forward(x, w, **layer.options).shape)
    rank = len(layer.size)
    amounts = ([amount] * rank for amount in (layer.stride, layer.padding, layer.dilation))
    geometry = (*amounts, layer.transposed, [0] * rank, layer.groups)
    result = Case(str(layer), {}, {})
    result.operations = 6 * (x if layer.transposed else dy).size * math.prod(w.shape[1:])
    for label, arrays in {"NCHW": (x, w, dy), "NHWC": (*map(channels_last, (x, w, dy)),)}.items():
        ours = functools.partial(run_ours, layer, layer.options)
        if on_gpu():  # Tuning is our side of cudnn.benchmark.
            go.compile(ours, tune=True)(*place_as_asked(arrays))
        result.ours[label] = functools.partial(ours, *place_as_asked(arrays))
        result.peers[label] = functools.partial(run_torch, geometry, *map(tensor_as_asked, arrays))
    return result


def cases(rng: np.random.Generator, drawn: bool, layers: list[Layer] = LAYERS) -> Iterator[Case]:
    return (case(layer.redrawn(rng) if drawn else layer, rng) for layer in layers)


other_cases = functools.partial(cases, layers=OTHER_LAYERS)

"""The same layers on gpuops and on PyTorch. Each takes its parameters from a list, in order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import gpuops as go

from .recurrent import run_module


class Parameters:
    """With empty lists, makes the parameters as they are asked for."""

    def __init__(self, params: list[Any], statistics: list[Any]) -> None:
        self.params, self.statistics = list(params), list(statistics)
        self.used = self.statistics_used = 0

    def parameter(self, *shape: int, mean: float = 0) -> Any:
        if self.used == len(self.params):
            values = np.random.default_rng(self.used).uniform(-1, 1, shape)
            fan_in = np.prod(shape[1:]) if len(shape) > 1 else 100
            self.params.append((mean + values / np.sqrt(fan_in)).astype(np.float32))
        self.used += 1
        return self.params[self.used - 1]

    def running_statistics(self, channels: int) -> list[Any]:
        if self.statistics_used == len(self.statistics):
            self.statistics += [np.zeros(channels, np.float32), np.ones(channels, np.float32)]
        self.statistics_used += 2
        return self.statistics[self.statistics_used - 2 : self.statistics_used]

    def recurrent_weights(self, cell: str, features: int, hidden: int) -> list[list[Any]]:
        rows = hidden * (4 if cell == "lstm" else 3)
        shapes = [(rows, features), (rows, hidden), (rows,), (rows,)]
        return [[self.parameter(*shape) for shape in shapes] for _ in range(2)]


class GpuopsLayers(Parameters):
    relu = staticmethod(go.relu)
    cross_entropy = staticmethod(go.cross_entropy)
    ctc_loss = staticmethod(go.ctc_loss)

    def __init__(self, params: list[Any], statistics: list[Any]) -> None:
        super().__init__(params, statistics)
        self.updated: list[Any] = []

    def conv(self, x: Any, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
        w = self.parameter(channels, x.shape[1] // groups, kernel, kernel)
        return go.conv(x, w, stride=stride, padding=kernel // 2, groups=groups)

    def batch_norm(self, x: Any) -> Any:
        scale, bias = self.parameter(x.shape[1], mean=1), self.parameter(x.shape[1])
        mean, variance = self.running_statistics(x.shape[1])
        y, mean, variance = go.batch_norm(x, scale, bias, mean, variance, training=True)
        self.updated += [mean, variance]
        return y

    def relu6(self, x: Any) -> Any:
        return go.clip(x, 0, 6)

    def max_pool(self, x: Any, kernel: int, stride: int, padding: int) -> Any:
        return go.max_pool(x, kernel, stride=stride, padding=padding)

    def linear(self, x: Any, size: int) -> Any:
        return go.linear(x, self.parameter(size, x.shape[-1]), self.parameter(size))

    def columns(self, x: Any) -> Any:
        return x.transpose(3, 0, 2, 1).reshape(x.shape[3], x.shape[0], -1)

    def bidirectional(self, cell: str, x: Any, hidden: int, lengths: Any) -> Any:
        weights = self.recurrent_weights(cell, x.shape[2], hidden)
        return getattr(go, cell)(x, weights, lengths=lengths, bidirectional=True)[0]


class TorchLayers(Parameters):
    relu = staticmethod(torch.relu_)
    cross_entropy = staticmethod(F.cross_entropy)

    def conv(self, x: Any, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
        return F.conv2d(x, self.parameter(), None, stride, kernel // 2, 1, groups)

    def batch_norm(self, x: Any) -> Any:
        scale, bias = self.parameter(), self.parameter()
        mean, variance = self.running_statistics(x.shape[1])
        return F.batch_norm(x, mean, variance, scale, bias, training=True)

    def relu6(self, x: Any) -> Any:
        return F.relu6(x, inplace=True)

    def max_pool(self, x: Any, kernel: int, stride: int, padding: int) -> Any:
        return F.max_pool2d(x, kernel, stride, padding)

    def linear(self, x: Any, size: int) -> Any:
        return F.linear(x, self.parameter(), self.parameter())

    def columns(self, x: Any) -> Any:
        return x.permute(3, 0, 2, 1).flatten(2)

    def bidirectional(self, cell: str, x: Any, hidden: int, lengths: Any) -> Any:
        weights = [w for entry in self.recurrent_weights(cell, x.shape[2], hidden) for w in entry]

        def module(packed: Any) -> Any:
            h = x.new_zeros(2, x.shape[1], hidden)
            state = (h, h) if cell == "lstm" else h
            op = getattr(torch, cell)
            y = op(packed.data, packed.batch_sizes, state, weights, True, 1, 0.0, True, True)[0]
            return (packed._replace(data=y),)

        return torch.compiler.disable(run_module)(module, x, lengths)  # type: ignore[no-untyped-call]

    def ctc_loss(self, logits: Any, labels: Any, frames: Any, lengths: Any) -> Any:
        return F.ctc_loss(logits.log_softmax(2), labels, frames, lengths)


type Layers = GpuopsLayers | TorchLayers


def initial_parameters(model: Callable[..., Any], *batch: Any) -> tuple[list[Any], list[Any]]:
    net = GpuopsLayers([], [])
    go.trace(lambda: model(net, *batch))
    return net.params, net.statistics

"""Training steps of stock PyTorch modules, with and without `gpuops.torch.accelerate`."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

import gpuops.torch
from harness import Case, normal, tensor

from .recurrent import run_module
from .training import lines


class Recogniser(nn.Module):
    """The model of examples/train_ocr.py."""

    def __init__(self, cell: str) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for inputs, outputs in ((1, 16), (16, 32)):
            self.features += nn.Sequential(unit(inputs, outputs, 3), nn.MaxPool2d(2), nn.ReLU(True))
        self.recurrent = getattr(nn, cell.upper())(32 * 7, 64, bidirectional=True)
        self.head, self.loss = nn.Linear(128, 11), nn.CTCLoss()

    def forward(self, images: Any, labels: Any, frames: Any, lengths: Any) -> Any:
        columns = self.features(images).permute(3, 0, 2, 1).flatten(2)
        logits = self.head(run_module(self.recurrent, columns, frames))
        return self.loss(logits.log_softmax(2), labels, frames, lengths)


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, shortcut: nn.Module, *body: nn.Module) -> None:
        super().__init__()
        self.shortcut, self.body = shortcut, nn.Sequential(*body)

    def forward(self, x: Any) -> Any:
        return self.body(x).add_(self.shortcut(x))


class Classifier(nn.Module):
    def __init__(self, layers: list[nn.Module], channels: int) -> None:
        super().__init__()
        self.features, self.head = nn.Sequential(*layers), nn.Linear(channels, 1000)

    def forward(self, images: Any, labels: Any) -> Any:
        return nn.functional.cross_entropy(self.head(self.features(images).mean((2, 3))), labels)


def resnet18() -> nn.Module:
    layers, inputs = [unit(3, 64, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        shortcut = nn.Identity() if stride == 1 else unit(inputs, outputs, 1, stride)
        body = unit(inputs, outputs, 3, stride), nn.ReLU(True), unit(outputs, outputs, 3)
        layers += [Residual(shortcut, *body), nn.ReLU(True)]
        inputs = outputs
    return Classifier(layers, 512)


def mobilenet_v2() -> nn.Module:
    layers, inputs = [unit(3, 32, 3, 2), nn.ReLU6(True)], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = inputs if outputs == 16 else 6 * inputs
            body = [] if outputs == 16 else [unit(inputs, wide, 1), nn.ReLU6(True)]
            body += [unit(wide, wide, 3, 1 if block else stride, wide), nn.ReLU6(True)]
            body += [unit(wide, outputs, 1)]
            layers += [Residual(nn.Identity(), *body)] if block else body
            inputs = outputs
    return Classifier([*layers, unit(320, 1280, 1), nn.ReLU6(True)], 1280)


def step_of(model: nn.Module, *batch: torch.Tensor) -> Callable[[], Any]:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss

    step()  # So that the loss that is compared has been through one update.
    return step


def case(name: str, make: Callable[[], nn.Module], order: str, *batch: Any) -> Case:
    """Both sides have one memory order, since the point is that nothing else changes."""
    torch.manual_seed(0)
    layout = torch.channels_last if order == "NHWC" else torch.contiguous_format
    images, labels = tensor(batch[0]).to(memory_format=layout), tensor(batch[1])
    model = make().to(images.device, memory_format=layout)  # type: ignore[call-overload]
    arguments = images, labels, *map(torch.tensor, batch[2:])
    ours = step_of(gpuops.torch.accelerate(copy.deepcopy(model)), *arguments)
    theirs = step_of(model, *arguments)
    return Case(f"{name}, {order}", {"accelerated": ours}, {"stock": theirs}, tolerance=2e-2)


def near(rng: np.random.Generator, drawn: bool, *sizes: int) -> list[int]:
    return [round(size * rng.uniform(0.7, 1.3)) if drawn else size for size in sizes]


def recogniser_cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    for cell in ("lstm", "gru"):
        count, width = near(rng, drawn, 32, 224)
        for order in ("NCHW", "NHWC"):
            make = functools.partial(Recogniser, cell)
            yield case(f"{cell} 28x{width} n{count}", make, order, *lines(rng, count, width))


def image_cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    for name, make in (("ResNet-18", resnet18), ("MobileNetV2", mobilenet_v2)):
        count, size = near(rng, drawn, 16, 224)
        batch = normal(rng, count, 3, size, size), rng.integers(0, 1000, count)
        for order in ("NCHW", "NHWC"):
            yield case(f"{name} {size}x{size} n{count}", make, order, *batch)

"""Whole training steps: forward, backward and Adam. Each model is written once, for both sides."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import gpuops as go
import harness
from harness import Case, channels_last, normal, on_gpu, place, tensor

from .layers import GpuopsLayers, Layers, TorchLayers, initial_parameters

type Model = Callable[..., Any]
RATE = 1e-3


def recogniser(cell: str, net: Layers, x: Any, labels: Any, frames: Any, lengths: Any) -> Any:
    """The model of examples/train_ocr.py."""
    for channels in (16, 32):
        x = net.relu(net.max_pool(net.batch_norm(net.conv(x, channels, 3)), 2, 2, 0))
    y = net.bidirectional(cell, net.columns(x), 64, frames)
    return net.ctc_loss(net.linear(y, 11), labels, frames, lengths)


def resnet18(net: Layers, x: Any, labels: Any) -> Any:
    x = net.max_pool(net.relu(net.batch_norm(net.conv(x, 64, 7, 2))), 3, 2, 1)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = channels // x.shape[1]
        y = net.relu(net.batch_norm(net.conv(x, channels, 3, stride)))
        y = net.batch_norm(net.conv(y, channels, 3))
        x = net.relu(y + (x if stride == 1 else net.batch_norm(net.conv(x, channels, 1, stride))))
    return net.cross_entropy(net.linear(x.mean((2, 3)), 1000), labels)


def mobilenet_v2(net: Layers, x: Any, labels: Any) -> Any:
    x = net.relu6(net.batch_norm(net.conv(x, 32, 3, 2)))
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for channels, blocks, stride in stages:
        for block in range(blocks):
            y = x if channels == 16 else net.relu6(net.batch_norm(net.conv(x, 6 * x.shape[1], 1)))
            y = net.conv(y, y.shape[1], 3, 1 if block else stride, groups=y.shape[1])
            y = net.batch_norm(net.conv(net.relu6(net.batch_norm(y)), channels, 1))
            x = x + y if block else y
    x = net.relu6(net.batch_norm(net.conv(x, 1280, 1)))
    return net.cross_entropy(net.linear(x.mean((2, 3)), 1000), labels)


def gpuops_step(model: Model, params: list[Any], statistics: list[Any]) -> Callable[..., Any]:
    def loss_of(params: Any, statistics: Any, batch: Any) -> Any:
        net = GpuopsLayers(params, statistics)
        return model(net, *batch), net.updated

    @functools.partial(go.compile, tune=on_gpu(), donate=0)
    def update(state: Any, batch: Any, count: int) -> Any:
        params, statistics, means, squares = state
        (loss, statistics), grads = go.value_and_grad(loss_of, has_aux=True)(
            params, statistics, batch
        )
        means = go.tree_map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
        squares = go.tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
        correction = (1 - 0.999**count) ** 0.5
        size, eps = RATE * correction / (1 - 0.9**count), 1e-8 * correction
        params = go.tree_map(
            lambda p, m, v: p - size * m / (go.sqrt(v) + eps), params, means, squares
        )
        return (params, statistics, means, squares), loss

    state, count = place(go.tree_map(np.copy, (params, statistics))), 0

    def step(*batch: Any) -> Any:
        nonlocal state, count
        if count == 0:  # PyTorch too makes the moments now, so both count as the step's memory.
            state += place(go.tree_map(np.zeros_like, (params, params)))
        count += 1
        state, loss = update(state, batch, count)
        return loss

    return step


def torch_step(
    model: Model,
    params: list[Any],
    statistics: list[Any],
    order: torch.memory_format,
    compiled: bool = False,
) -> Callable[..., Any]:
    def ordered(array: Any) -> torch.Tensor:
        result = tensor(array)
        return result.to(memory_format=order) if result.ndim == 4 else result

    tensors = [ordered(array).requires_grad_() for array in params]
    buffers = [ordered(array) for array in statistics]
    optimizer = torch.optim.Adam(tensors, RATE, fused=True)

    def loss_of(*batch: Any) -> Any:
        return model(TorchLayers(tensors, buffers), *batch)

    forward = harness.torch_compile(loss_of) if compiled else loss_of

    def step(images: Any, labels: Any, *lengths: Any) -> Any:
        optimizer.zero_grad()
        images = torch.as_tensor(images)
        labels = torch.from_numpy(labels).to(images.device, non_blocking=True)
        loss = forward(images, labels, *map(torch.from_numpy, lengths))
        loss.backward()
        optimizer.step()
        return loss

    return step


def case(name: str, model: Model, images: Any, *rest: Any) -> Case:
    start = initial_parameters(model, images, *rest)

    def bind(step: Callable[..., Any], images: Any) -> Callable[[], Any]:
        step(images, *rest)  # So that the loss that is compared has been through one update.
        return functools.partial(step, images, *rest)

    peers = {
        "NCHW": bind(torch_step(model, *start, torch.contiguous_format), tensor(images)),
        "NHWC": bind(torch_step(model, *start, torch.channels_last), tensor(channels_last(images))),
    }
    if harness.WITH_TORCH_COMPILE:
        step = torch_step(model, *start, torch.channels_last, compiled=True)
        peers["torch.compile"] = bind(step, tensor(channels_last(images)))
    # Adam's first update is the gradient's sign, which rounding decides where that is near 0.
    return Case(
        name, {"compiled": bind(gpuops_step(model, *start), place(images))}, peers, tolerance=2e-2
    )


def lines(rng: np.random.Generator, count: int, width: int) -> tuple[Any, ...]:
    lengths = rng.integers(3, 9, count)
    return (
        normal(rng, count, 1, 28, width),
        rng.integers(1, 11, (count, 8)),
        lengths * width // 32,
        lengths,
    )


def cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    def near(value: int) -> int:
        return round(value * rng.uniform(0.7, 1.3)) if drawn else value

    for cell in ("lstm", "gru"):
        count, width = near(32), near(224)
        name = f"recogniser, {cell}, 28x{width} n{count}"
        yield case(name, functools.partial(recogniser, cell), *lines(rng, count, width))
    for name, model in (("ResNet-18", resnet18), ("MobileNetV2", mobilenet_v2)):
        count, size = near(16), near(224)
        images, labels = normal(rng, count, 3, size, size), rng.integers(0, 1000, count)
        yield case(f"{name} {size}x{size} n{count}", model, images, labels)

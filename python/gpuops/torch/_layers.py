"""Batch norm and max pooling on the CPU: most of the time that is spent between convolutions."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import gpuops as go

from ._bridge import follow_threads, memory_format_of, ours, takes, theirs


class _Layer(NamedTuple):
    """One function of (x, *parameters, *options), as each library computes it."""

    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    options: tuple[Any, ...]


@functools.lru_cache(256)
def _compiled_gradients(layer: _Layer) -> Any:
    def gradients(cotangent: Any, *inputs: Any) -> Any:
        return go.vjp(lambda *arrays: layer.ours(*arrays, *layer.options), *inputs)[1](cotangent)

    return go.compile(gradients)


class _Gradient(torch.autograd.Function):
    """Gives `result`, which gpuops has computed from `inputs`, its place in PyTorch's graph."""

    @staticmethod
    def forward(ctx: Any, layer: _Layer, result: go.Tensor, *inputs: Any) -> torch.Tensor:
        ctx.layer = layer
        ctx.save_for_backward(*inputs)
        return theirs(result).contiguous(memory_format=memory_format_of(inputs[0]))

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> Any:
        inputs, layer = ctx.saved_tensors, ctx.layer
        if torch.is_grad_enabled():  # PyTorch's own gradient can be differentiated again.
            _, pullback, *_ = torch.func.vjp(lambda *a: layer.theirs(*a, *layer.options), *inputs)
            return None, None, *pullback(cotangent)
        follow_threads()
        gradients = _compiled_gradients(layer)(*map(ours, (cotangent, *inputs)))
        return None, None, *map(theirs, gradients)


def _takes(tensors: list[Any]) -> bool:
    """A GPU has cuDNN's kernels for these already, and ``torch.compile`` fuses its own."""
    return not torch.compiler.is_compiling() and tensors[0].is_cpu and takes(tensors)


def _our_norm(x: Any, scale: Any, bias: Any, eps: float) -> Any:
    return go.batch_norm(x, scale, bias, None, None, training=True, eps=eps)[0]


def _their_norm(x: Any, scale: Any, bias: Any, eps: float) -> Any:
    return functional.batch_norm(x, None, None, scale, bias, training=True, eps=eps)


def batch_norm(
    x: Any, mean: Any, var: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    """Stands in for ``torch.nn.functional.batch_norm``, as PyTorch's modules call it."""
    arrays = [x, weight, bias, mean, var]
    if not (training and _takes(arrays)) or any(each is None for each in arrays):
        return NotImplemented
    if x.numel() == x.shape[1] or eps <= 0 or not 0 <= momentum <= 1:
        return NotImplemented
    follow_threads()
    try:
        y, *running = go.batch_norm(*map(ours, arrays), training=True, momentum=momentum, eps=eps)
    except ValueError:  # Callers expect PyTorch's own error.
        return NotImplemented
    for old, new in zip((mean, var), running, strict=True):
        old.data.copy_(theirs(go.asarray(new)))  # As in PyTorch, this is no new version.
    layer = _Layer(_our_norm, _their_norm, (eps,))
    return _Gradient.apply(layer, y, x, weight, bias)


def _our_pool(x: Any, kernel: Any, stride: Any, padding: Any) -> Any:
    return go.max_pool(x, kernel, stride=stride, padding=padding)


def max_pool2d(
    x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any, **flags: Any
) -> Any:
    """Stands in for ``torch.nn.functional.max_pool2d``, as PyTorch's module calls it."""
    if dilation not in (1, (1, 1)) or any(flags.values()) or x.ndim != 4 or not _takes([x]):
        return NotImplemented
    options = [
        tuple(n) if isinstance(n, Iterable) else (n, n) for n in (kernel_size, stride, padding)
    ]
    if any(2 * pad > size for size, pad in zip(options[0], options[2], strict=False)):
        return NotImplemented
    follow_threads()
    try:
        y = _our_pool(ours(x), *options)
    except ValueError:
        return NotImplemented
    layer = _Layer(_our_pool, functional.max_pool2d, tuple(options))
    return _Gradient.apply(layer, y, x)

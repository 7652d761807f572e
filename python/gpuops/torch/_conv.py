"""PyTorch's convolutions. The gradient of each direction is made of the other two."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import gpuops as go

from ._bridge import (
    CHANNELS_LAST,
    autocast,
    follow_threads,
    ours,
    suggests_channels_last,
    takes,
    theirs,
)

# A convolution relates three arrays. A direction is the position of the one that it computes.
X, W, Y = range(3)


class Geometry(NamedTuple):
    x_shape: tuple[int, ...]
    w_shape: tuple[int, ...]
    stride: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    is_channels_last: bool

    @property
    def memory_format(self) -> torch.memory_format:
        return (
            CHANNELS_LAST[len(self.x_shape)] if self.is_channels_last else torch.contiguous_format
        )

    def compute(self, direction: int, first: Any, second: Any, bias: Any = None) -> Any:
        """From the other two arrays, in their order."""
        options: dict[str, Any] = {
            "stride": self.stride,
            "padding": tuple(zip(self.before, self.after, strict=True)),
            "dilation": self.dilation,
            "groups": self.groups,
        }
        if direction == Y:
            return go.conv(first, second, bias, **options)
        if direction == W:
            return go.conv_grad_weight(first, second, self.w_shape, **options)
        x = go.conv_grad_input(second, first, self.x_shape, **options)
        return x if bias is None else x + bias.reshape(-1, *[1] * len(self.stride))


def _others(direction: int) -> list[int]:
    return [position for position in (X, W, Y) if position != direction]


def _compute(
    direction: int, geometry: Geometry, first: Any, second: Any, bias: Any
) -> torch.Tensor:
    follow_threads()
    result = theirs(geometry.compute(direction, ours(first), ours(second), ours(bias)))
    return result if direction == W else result.contiguous(memory_format=geometry.memory_format)


def _gradients(
    compute: Callable[..., Any], direction: int, wanted: Sequence[bool], *arrays: Any
) -> list[Any]:
    """Given the two inputs and the cotangent, which stands in for the result."""
    by_position = dict(zip([*_others(direction), direction], arrays, strict=True))
    gradients = [
        compute(position, *(by_position[other] for other in _others(position))) if flag else None
        for position, flag in zip(_others(direction), wanted, strict=False)
    ]
    cotangent = arrays[2]
    return [*gradients, cotangent.sum((0, *range(2, cotangent.ndim))) if wanted[2] else None]


@functools.lru_cache(256)
def _compiled_gradients(direction: int, geometry: Geometry, wanted: tuple[bool, ...]) -> Any:
    """As one plan, a row-major cotangent is brought to the kernels' order once and not twice."""
    return go.compile(functools.partial(_gradients, geometry.compute, direction, wanted))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, first: Any, second: Any, bias: Any, direction: int, geometry: Geometry
    ) -> torch.Tensor:
        ctx.direction, ctx.geometry = direction, geometry
        ctx.save_for_backward(first, second)
        return _compute(direction, geometry, first, second, bias)

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> Any:
        arrays, wanted = (*ctx.saved_tensors, cotangent), ctx.needs_input_grad[:3]
        if torch.is_grad_enabled():
            return *_recorded_gradients(ctx, arrays), None, None
        follow_threads()
        if ctx.geometry.is_channels_last:
            gradients = _gradients(ctx.geometry.compute, ctx.direction, wanted, *map(ours, arrays))
        else:
            gradients = _compiled_gradients(ctx.direction, ctx.geometry, wanted)(*map(ours, arrays))
        return *(None if each is None else theirs(each) for each in gradients), None, None


def _recorded_gradients(ctx: Any, arrays: Sequence[torch.Tensor], apply: Any = None) -> list[Any]:
    def compute(direction: int, first: Any, second: Any) -> Any:
        return (apply or _Convolution.apply)(first, second, None, direction, ctx.geometry)

    return _gradients(compute, ctx.direction, ctx.needs_input_grad[:3], *arrays)


# The same as an operator, which costs more to call but which torch.compile can put in its graph.
# `sizes` holds the geometry's six tuples, one after another.
@torch.library.custom_op("gpuops::convolution", mutates_args=())
def _operator(
    first: torch.Tensor,
    second: torch.Tensor,
    bias: torch.Tensor | None,
    direction: int,
    sizes: list[int],
    groups: int,
    is_channels_last: bool,
) -> torch.Tensor:
    return _compute(direction, _unpack(sizes, groups, is_channels_last), first, second, bias)


def _unpack(sizes: Sequence[int], groups: int, is_channels_last: bool) -> Geometry:
    axes = (len(sizes) - 4) // 6
    rest = iter(sizes)
    parts: list[Any] = [tuple(next(rest) for _ in range(n)) for n in [axes + 2] * 2 + [axes] * 4]
    return Geometry._make([*parts, groups, is_channels_last])


def _apply_operator(first: Any, second: Any, bias: Any, direction: int, geometry: Geometry) -> Any:
    sizes = [size for part in geometry[:6] for size in part]
    return _operator(first, second, bias, direction, sizes, *geometry[6:])


@_operator.register_fake
def _empty_result(first: Any, second: Any, bias: Any, direction: int, *packed: Any) -> Any:
    geometry = _unpack(*packed)
    if direction == W:
        return first.new_empty(geometry.w_shape)
    sizes = zip(geometry.x_shape[2:], geometry.w_shape[2:], *geometry[2:6], strict=True)
    outputs = [
        (size + before + after - dilation * (taps - 1) - 1) // stride + 1
        for size, taps, stride, before, after, dilation in sizes
    ]
    shape = geometry.x_shape if direction == X else (first.shape[0], second.shape[0], *outputs)
    return torch.empty(
        shape, dtype=first.dtype, device=first.device, memory_format=geometry.memory_format
    )


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.direction, ctx.geometry = inputs[3], _unpack(*inputs[4:])
    ctx.save_for_backward(*inputs[:2])


def _operator_gradients(ctx: Any, cotangent: torch.Tensor) -> Any:
    arrays = (*ctx.saved_tensors, cotangent)
    return *_recorded_gradients(ctx, arrays, _apply_operator), None, None, None, None


_operator.register_autograd(_operator_gradients, setup_context=_remember)


def _convolve(
    direction: int, x: Any, w: Any, bias: Any, geometry_of: Callable[[Any], tuple[Any, ...]]
) -> Any:
    """`geometry_of` gives all but the memory order, for a batch."""
    x, w, bias = autocast([x, w, bias])
    is_batched = x.ndim == w.ndim
    if x.ndim not in (w.ndim, w.ndim - 1) or not takes([x, w, bias]):
        return NotImplemented
    x = x if is_batched else x.unsqueeze(0)
    geometry = Geometry._make([*geometry_of(x), any(map(suggests_channels_last, (x, w)))])
    if geometry.is_channels_last and not suggests_channels_last(x):
        x = x.to(memory_format=geometry.memory_format)
    apply: Any = _apply_operator if torch.compiler.is_compiling() else _Convolution.apply
    try:
        y = apply(*((x, w) if direction == Y else (w, x)), bias, direction, geometry)
    except ValueError:  # Callers expect PyTorch's own error.
        return NotImplemented
    return y if is_batched else y.squeeze(0)


def conv(x: Any, w: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    """Stands in for ``torch.conv2d`` and its kin, as PyTorch's modules call them."""
    before = after = (0,) * len(stride) if padding == "valid" else tuple(padding)
    if padding == "same":
        totals = [step * (taps - 1) for step, taps in zip(dilation, w.shape[2:], strict=True)]
        before, after = tuple(t // 2 for t in totals), tuple(t - t // 2 for t in totals)
    rest = tuple(w.shape), tuple(stride), before, after, tuple(dilation), groups
    return _convolve(Y, x, w, bias, lambda x: (tuple(x.shape), *rest))


def conv_transpose(
    y: Any, w: Any, bias: Any, stride: Any, padding: Any, extra: Any, groups: int, dilation: Any
) -> Any:
    """Stands in for ``torch.conv_transpose2d`` and its kin."""

    def geometry_of(y: Any) -> tuple[Any, ...]:
        axes = zip(y.shape[2:], w.shape[2:], stride, padding, dilation, extra, strict=True)
        sizes = [(n - 1) * s - 2 * p + d * (taps - 1) + e + 1 for n, taps, s, p, d, e in axes]
        x_shape = (y.shape[0], w.shape[1] * groups, *sizes)
        return (
            x_shape,
            tuple(w.shape),
            tuple(stride),
            *[tuple(padding)] * 2,
            tuple(dilation),
            groups,
        )

    return _convolve(X, y, w, bias, geometry_of)

"""Convolution and pooling, in one to three dimensions."""

from collections.abc import Sequence

from .. import _native
from .._algorithms import Algorithm, algorithm_name
from .._types import Array, ArrayLike, Ints, Padding


def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    algorithm: Algorithm | str | None = None,
) -> Array:
    """Cross-correlates x (N, C, spatial...) with w (K, C / groups, kernel...), and adds bias (K,).

    Returns (N, K, spatial...), channels-last if x is. "same" padding gives ceil(size / stride)
    outputs along each axis, and puts an odd cell at the end.
    """
    name = algorithm_name("conv", "conv_forward", algorithm)
    return _native.conv(x, w, bias, stride, padding, dilation, groups, name)


def conv_grad_input(
    dy: ArrayLike,
    w: ArrayLike,
    input_shape: Sequence[int],
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    algorithm: Algorithm | str | None = None,
) -> Array:
    """The gradient of ``conv`` for an x of ``input_shape``, given dy shaped like its result."""
    name = algorithm_name("conv_grad_input", "conv_backward_data", algorithm)
    return _native.conv_grad_input(dy, w, input_shape, stride, padding, dilation, groups, name)


def conv_grad_weight(
    x: ArrayLike,
    dy: ArrayLike,
    weight_shape: Sequence[int],
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    algorithm: Algorithm | str | None = None,
) -> Array:
    """The gradient of ``conv`` for a w of ``weight_shape``, given dy shaped like its result."""
    name = algorithm_name("conv_grad_weight", "conv_backward_filter", algorithm)
    return _native.conv_grad_weight(x, dy, weight_shape, stride, padding, dilation, groups, name)


def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    algorithm: Algorithm | str | None = None,
) -> Array:
    """Transposed convolution of x (N, C, spatial...) with w (C, K / groups, kernel...).

    Each axis of the result has (size - 1) * stride + dilation * (kernel - 1) + 1 + output_padding
    cells, less the padding. With "same" it has size * stride.
    """
    name = algorithm_name("conv_transpose", "conv_backward_data", algorithm)
    return _native.conv_transpose(
        x, w, bias, output_padding, stride, padding, dilation, groups, name
    )


def max_pool(
    x: ArrayLike, kernel: Ints, *, stride: Ints | None = None, padding: Padding = 0
) -> Array:
    """The maximum of each window of x (N, C, spatial...). The stride defaults to the kernel.

    Padding never wins and NaN always does. Of equal cells, the first gets the gradient.
    """
    return _native.max_pool(x, kernel, stride, padding)


def avg_pool(
    x: ArrayLike, kernel: Ints, *, stride: Ints | None = None, padding: Padding = 0
) -> Array:
    """The mean of each window of x (N, C, spatial...). Padding counts as zeros."""
    return _native.avg_pool(x, kernel, stride, padding)

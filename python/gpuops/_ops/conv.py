"""Convolution and pooling, in one to three dimensions.

``stride``, ``dilation``, ``kernel`` and ``output_padding`` are one integer, or one for each spatial
axis. ``padding`` is one integer, one integer or (start, end) pair for each axis, "valid" for none,
or "same", which gives ceil(size / stride) outputs and puts an odd cell at the end. Along each axis:

    outputs = (size + start + end - dilation * (kernel - 1) - 1) // stride + 1

A result is channels-last if its input is. ``algorithm`` is an ``Algorithm`` or its name; None takes
the tuned one, or else the device's default. It is a ValueError if the kernel does not fit in the
padded input, if ``groups`` does not divide C and K, or if the algorithm cannot run the call.
"""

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

    Returns (N, K, outputs...).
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
    """The gradient of ``conv`` for x, with ``input_shape`` (N, C, spatial...).

    w is (K, C / groups, kernel...). dy must be (N, K, outputs...), as ``conv`` would return it.
    """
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
    """The gradient of ``conv`` for w, with ``weight_shape`` (K, C / groups, kernel...).

    x is (N, C, spatial...). dy must be (N, K, outputs...), as ``conv`` would return it.
    """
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

    Adds bias (K,) and returns (N, K, cells...). With "same" an axis has size * stride cells, and
    otherwise:

        cells = (size - 1) * stride + dilation * (kernel - 1) + 1 + output_padding - start - end

    It is a ValueError unless ``output_padding`` is less than the stride or the dilation, and 0 with
    "same".
    """
    name = algorithm_name("conv_transpose", "conv_backward_data", algorithm)
    return _native.conv_transpose(
        x, w, bias, output_padding, stride, padding, dilation, groups, name
    )


def max_pool(
    x: ArrayLike, kernel: Ints, *, stride: Ints | None = None, padding: Padding = 0
) -> Array:
    """The maximum of each window of x (N, C, spatial...), as (N, C, outputs...).

    The stride defaults to the kernel. Padding that is not less than the kernel is a ValueError.
    Padding never wins and NaN always does. Of equal cells, the first gets the gradient.
    """
    return _native.max_pool(x, kernel, stride, padding)


def avg_pool(
    x: ArrayLike, kernel: Ints, *, stride: Ints | None = None, padding: Padding = 0
) -> Array:
    """As ``max_pool``, for the mean of each window. Padding counts as zeros."""
    return _native.avg_pool(x, kernel, stride, padding)

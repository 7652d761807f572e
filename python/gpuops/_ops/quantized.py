"""8-bit convolution. A real value is ``(q - zero_point) * scale``.

A zero point of None is 0. With ``axis``, a scale or zero point may have one entry for each index
along it; otherwise it is one number. A scale that is not positive and finite, or a zero point that
does not fit its type, is a ValueError.
"""

from .. import _native
from .._types import Array, ArrayLike, DTypeLike, Ints, Padding


def quantized_conv(
    x: ArrayLike,
    x_scale: ArrayLike,
    x_zero_point: ArrayLike | None,
    w: ArrayLike,
    w_scale: ArrayLike,
    w_zero_point: ArrayLike | None,
    y_scale: ArrayLike,
    y_zero_point: ArrayLike | None,
    bias: ArrayLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Array:
    """``conv`` on int8 or uint8 arrays in any mix, with the same shapes and geometry.

    ``w_scale`` and ``w_zero_point`` are one number or (K,); the other scales and zero points are
    one number. The bias is (K,) int32, in units of x_scale * w_scale. With ``acc`` the exact int32
    sum, and the scales in float32:

        y = saturate(round_half_even(float32(acc) * (x_scale * w_scale / y_scale)) + y_zero_point)

    y has the type of ``y_zero_point`` if that is int8 or uint8, and else that of x.
    """
    return _native.quantized_conv(
        x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias,
        stride, padding, dilation, groups,
    )  # fmt: skip


def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike | None,
    *,
    axis: int | None = None,
    dtype: DTypeLike = None,
) -> Array:
    """``saturate(round_half_even(x / scale) + zero_point)``, in x's shape.

    The result has ``dtype``, else the zero point's type if that is int8 or uint8, else uint8. A
    ``dtype`` other than those two is a TypeError.
    """
    return _native.quantize(x, scale, zero_point, axis, dtype)


def dequantize(
    q: ArrayLike, scale: ArrayLike, zero_point: ArrayLike | None, *, axis: int | None = None
) -> Array:
    """``(q - zero_point) * scale`` in float32, in the shape of the integers q."""
    return _native.dequantize(q, scale, zero_point, axis)


def quantization_params(
    x: ArrayLike, dtype: DTypeLike, *, axis: int | None = None, symmetric: bool = False
) -> tuple[Array, Array]:
    """A float32 scale and a zero point of ``dtype`` that cover x and represent 0 exactly.

    Both are scalars, or with ``axis`` (x.shape[axis],). ``symmetric`` puts the zero point in the
    middle of the type, which for weights is the fastest choice. An empty x is a ValueError, and a
    ``dtype`` other than int8 or uint8 a TypeError.
    """
    scale, zero_point = _native.quantization_params(x, dtype, axis, symmetric)
    return scale, zero_point

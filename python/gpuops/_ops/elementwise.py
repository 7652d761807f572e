"""Functions of elements, with NumPy's broadcasting.

The result has the shape that the arguments broadcast to. If there is none, that is a ValueError.
"""

from typing import Literal

from .. import _native
from .._types import Array, ArrayLike, DTypeLike

type BinaryOp = Literal[
    "add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "arctan2"
]


def relu(x: ArrayLike) -> Array:
    """x where it is positive or NaN, else 0."""
    return _native.relu(x)


def relu_grad(x: ArrayLike, dy: ArrayLike) -> Array:
    """The gradient of ``relu``: 0 where x <= 0, else dy."""
    return _native.relu_grad(x, dy)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """x where it is positive, else ``negative_slope * x``. The slope must broadcast to x."""
    return _native.leaky_relu(x, negative_slope)


def gelu(x: ArrayLike, approximate: Literal["none", "tanh"] = "none") -> Array:
    """x times the normal distribution function of x. ``approximate`` is "none" or "tanh"."""
    return _native.gelu(x, approximate)


def silu(x: ArrayLike) -> Array:
    """``x * sigmoid(x)``."""
    return _native.silu(x)


def sigmoid(x: ArrayLike) -> Array:
    """``1 / (1 + exp(-x))``."""
    return _native.sigmoid(x)


def tanh(x: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return _native.tanh(x)


def exp(x: ArrayLike) -> Array:
    """e to the power x."""
    return _native.exp(x)


def log(x: ArrayLike) -> Array:
    """The natural logarithm."""
    return _native.log(x)


def sqrt(x: ArrayLike) -> Array:
    """The square root."""
    return _native.sqrt(x)


def abs(x: ArrayLike) -> Array:
    """The absolute value. Its gradient at 0 is 0."""
    return _native.abs(x)


def negative(x: ArrayLike) -> Array:
    """``-x``."""
    return _native.negative(x)


def clip(x: ArrayLike, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Array:
    """x, raised to ``min`` and then lowered to ``max``, which must broadcast to its shape.

    One of them may be None. If both are, that is a ValueError. Where x equals a bound, x gets the
    whole gradient.
    """
    return _native.clip(x, min, max)


def add(a: ArrayLike, b: ArrayLike) -> Array:
    """``a + b``."""
    return _native.add(a, b)


def subtract(a: ArrayLike, b: ArrayLike) -> Array:
    """``a - b``."""
    return _native.subtract(a, b)


def multiply(a: ArrayLike, b: ArrayLike) -> Array:
    """``a * b``."""
    return _native.multiply(a, b)


def divide(a: ArrayLike, b: ArrayLike) -> Array:
    """``a / b``. Integers give floats."""
    return _native.divide(a, b)


def power(a: ArrayLike, b: ArrayLike) -> Array:
    """``a ** b``."""
    return _native.power(a, b)


def maximum(a: ArrayLike, b: ArrayLike) -> Array:
    """The larger of a and b, or NaN if either is. In a tie they share the gradient."""
    return _native.maximum(a, b)


def minimum(a: ArrayLike, b: ArrayLike) -> Array:
    """The smaller of a and b, or NaN if either is. In a tie they share the gradient."""
    return _native.minimum(a, b)


def arctan2(a: ArrayLike, b: ArrayLike) -> Array:
    """The angle of the point (b, a), from -pi to pi."""
    return _native.arctan2(a, b)


def binary_primary_grad(op: BinaryOp, a: ArrayLike, b: ArrayLike, dy: ArrayLike) -> Array:
    """The gradient of ``op(a, b)`` for a, in a's shape: broadcast axes are summed in one pass.

    dy has the result's shape. ``op`` is "add", "subtract", "multiply", "divide", "power",
    "maximum", "minimum" or "arctan2"; any other is a ValueError.
    """
    return _native.binary_primary_grad(op, a, b, dy)


def binary_secondary_grad(op: BinaryOp, a: ArrayLike, b: ArrayLike, dy: ArrayLike) -> Array:
    """As ``binary_primary_grad``, for b and in b's shape."""
    return _native.binary_secondary_grad(op, a, b, dy)


def where(condition: ArrayLike, a: ArrayLike, b: ArrayLike) -> Array:
    """a where the condition holds, else b."""
    return _native.where(condition, a, b)


def astype(x: ArrayLike, dtype: DTypeLike) -> Array:
    """x in another type, or x itself if it has that type. Floats are truncated to integers."""
    return _native.astype(x, dtype)

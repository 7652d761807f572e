"""Dense layers, normalization, dropout and cross-entropy."""

from .. import _native
from .._numbers import as_seed
from .._types import Array, ArrayLike, Reduction


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """``a @ b``, from (..., M, K) and (..., K, N) to (..., M, N).

    As in NumPy, leading axes broadcast and either may be a vector (K,). A scalar is a ValueError.
    """
    return _native.matmul(a, b)


def linear(x: ArrayLike, w: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """``x @ w.T + bias``: from x (..., in), w (out, in) and bias (out,) to (..., out)."""
    return _native.linear(x, w, bias)


def softmax(x: ArrayLike, axis: int = -1) -> Array:
    """``exp(x)``, scaled to sum to 1 along ``axis``. The result has x's shape."""
    return _native.softmax(x, axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> Array:
    """The logarithm of ``softmax``, without its underflow."""
    return _native.log_softmax(x, axis)


def cross_entropy(
    logits: ArrayLike, labels: ArrayLike, *, reduction: Reduction = "mean", ignore_index: int = -100
) -> Array:
    """The negative log-likelihood of labels (N, ...) under logits (N, classes, ...).

    Labels may also be probabilities, shaped like the logits. ``reduction`` is "mean" or "sum" for a
    scalar, or "none" for (N, ...). A label out of range is a ValueError, unless it is
    ``ignore_index``; those count neither in the sum nor in the mean's divisor.
    """
    return _native.cross_entropy(logits, labels, reduction, ignore_index)


def dropout(x: ArrayLike, p: float, seed: ArrayLike) -> Array:
    """Zeroes each element with probability p, and scales the rest by 1 / (1 - p).

    The mask depends only on the integer ``seed`` and on x's shape. Pass a new seed at each step. A
    p outside 0 to 1 is a ValueError.
    """
    return _native.dropout(x, p, as_seed(seed))


def batch_norm(
    x: ArrayLike,
    scale: ArrayLike | None,
    bias: ArrayLike | None,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    *,
    training: bool,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Array, Array, Array]:
    """Normalizes each channel of x (N, C, ...). The other arrays are (C,).

    Returns y, shaped like x, and the running mean and variance to use next. In training it uses the
    batch's statistics, and moves the running ones towards them by the fraction ``momentum``. In
    training those may both be None, and stay so. A scale of None is 1, and a bias of None is 0.

    One value per channel in training, or a negative ``eps``, is a ValueError.
    """
    y, mean, variance = _native.batch_norm(
        x, scale, bias, running_mean, running_var, training, momentum, eps
    )
    return y, mean, variance


def layer_norm(
    x: ArrayLike, scale: ArrayLike | None, bias: ArrayLike | None, *, eps: float = 1e-5
) -> Array:
    """Normalizes x over the last axes, whose shape scale and bias have (one, if both are None).

    The result has x's shape. A negative ``eps`` is a ValueError.
    """
    return _native.layer_norm(x, scale, bias, eps)

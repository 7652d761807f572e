"""Each op by its definition, in float64 NumPy or PyTorch, with our arguments and result types.

A definition raises something, no matter what, for a call that has no meaning.
"""

import functools
import operator

import numpy as np
import torch

from cases.sequence import GATES, Network, torch_ctc
from oracle import TORCH_TYPES

DEFINITIONS = {}
WIDER = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}


def define(function, name=None):
    DEFINITIONS[name or function.__name__.rstrip("_")] = function
    return function


def array(value):
    result = np.asarray(value)
    assert result.dtype.kind in "biu" or result.dtype in TORCH_TYPES
    return result.astype(WIDER.get(result.dtype.name, result.dtype))


def integers(value):
    result = array(value)
    assert result.dtype.kind in "iu" or result.size == 0
    return result.astype(np.int64)


def common_type(values):
    """The table in docs/numerics.md."""
    types = {array(v).dtype for v in values if isinstance(v, np.ndarray | np.generic)}
    weak = {array(v).dtype for v in values if not isinstance(v, np.ndarray | np.generic)}
    if floats := types & set(TORCH_TYPES):
        (only,) = floats
        return only
    if np.dtype(float) in weak or types <= {np.dtype(bool)}:
        return np.result_type(*types, *weak)
    return array(np.zeros((), np.result_type(*types))).dtype


def promote(*values, to_float=False):
    """The common type, and each value rounded to it. Floats are then widened to float64."""
    dtype = common_type([value for value in values if value is not None])
    dtype = np.dtype(float) if to_float and dtype not in TORCH_TYPES else dtype
    wide = float if dtype in TORCH_TYPES else dtype
    return dtype, *(v if v is None else array(v).astype(dtype).astype(wide) for v in values)


floats = functools.partial(promote, to_float=True)


def typed(result, dtype):
    return np.asarray(result).astype(dtype)


def elementwise(name, function, to_float=False):
    def definition(**operands):
        dtype, *values = promote(*operands.values(), to_float=to_float)
        return typed(function(*values), dtype)

    define(definition, name)


def by_torch(function):
    return lambda *values: function(*(torch.tensor(value.copy()) for value in values)).numpy()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def power(a, b):
    """NumPy has no negative powers of integers, and takes a power of 0.5 for a square root."""
    return by_torch(torch.pow)(*np.broadcast_arrays(a, b))


for name in ("add", "subtract", "multiply", "maximum", "minimum", "abs", "negative"):
    elementwise(name, getattr(np, name))
for name in ("divide", "arctan2", "exp", "log", "sqrt", "tanh"):
    elementwise(name, getattr(np, name), True)
elementwise("power", power)
elementwise("relu", lambda x: np.maximum(x, 0))
elementwise("relu_grad", lambda x, dy: np.where(x <= 0, 0, dy))
elementwise("sigmoid", sigmoid, True)
elementwise("silu", lambda x: x * sigmoid(x), True)
elementwise("gelu", lambda x: x * by_torch(torch.special.ndtr)(x), True)
elementwise("leaky_relu", lambda x, slope: np.where(x > 0, x, x * slope), True)
elementwise("clip", np.clip)
elementwise("matmul", np.matmul)
elementwise("linear", lambda x, w, bias: x @ w.T + (0 if bias is None else bias), True)


def binary_gradient(which, op, a, b, dy):
    dtype, *values = floats(a, b, dy)
    a, b = (torch.tensor(value, requires_grad=True) for value in values[:2])
    y = getattr(torch, {"power": "pow"}.get(op, op))(a, b)
    (gradient,) = torch.autograd.grad(y, (a, b)[which], torch.tensor(values[2]).expand_as(y))
    return typed(gradient, dtype)


define(functools.partial(binary_gradient, 0), "binary_primary_grad")
define(functools.partial(binary_gradient, 1), "binary_secondary_grad")


@define
def where(condition, a, b):
    dtype, a, b = promote(a, b)
    return typed(np.where(array(condition) != 0, a, b), dtype)


@define
def astype(x, dtype):
    return array(x).astype(dtype)


def each(value):
    return [operator.index(item) for item in (value if np.ndim(value) else [value])]


def reduction(name, x, axis, keepdims):
    dtype, x = promote(x, to_float=name == "mean")
    if axis is not None:
        axis = operator.index(axis) if name == "argmax" else tuple(each(axis))
    result = getattr(np, name)(x, axis=axis, keepdims=bool(keepdims))
    is_count = name == "argmax" or (name == "sum" and dtype not in TORCH_TYPES)
    return typed(result, np.int64 if is_count else dtype)


for name in ("sum", "mean", "max", "min", "argmax"):
    define(functools.partial(reduction, name), name)
define(lambda x, shape: array(x).reshape(each(shape)), "reshape")
define(lambda x, axes: array(x).transpose(axes if axes is None else each(axes)), "transpose")
define(lambda x, shape: np.broadcast_to(array(x), each(shape)), "broadcast_to")


@define
def take(x, indices, axis):
    return np.take(array(x), integers(indices), axis if axis is None else operator.index(axis))


@define
def concatenate(arrays, axis):
    dtype, *arrays = promote(*arrays)
    return typed(np.concatenate(arrays, operator.index(axis)), dtype)


@define
def pad(x, pad_width, mode):
    x = array(x)
    return np.pad(x, integers(np.asarray(pad_width).tolist()), mode) if x.ndim else x


def shifted_logarithms(x, axis):
    axis = operator.index(axis)
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@define
def log_softmax(x, axis):
    dtype, x = floats(x)
    return typed(shifted_logarithms(x, axis), dtype)


@define
def softmax(x, axis):
    dtype, x = floats(x)
    return typed(np.exp(shifted_logarithms(x, axis)), dtype)


@define
def cross_entropy(logits, labels, reduction):
    dtype, logits = floats(logits)
    is_soft = array(labels).dtype in TORCH_TYPES and np.shape(labels) == logits.shape
    labels = floats(labels)[1] if is_soft else integers(labels)
    loss = functools.partial(torch.nn.functional.cross_entropy, reduction=reduction)
    return typed(by_torch(loss)(logits, labels), dtype)


def standardize(x, mean, variance, scale, bias, eps):
    y = (x - mean) / np.sqrt(variance + float(eps))
    return y * (1 if scale is None else scale) + (0 if bias is None else bias)


@define
def layer_norm(x, scale, bias, eps):
    dtype, x, scale, bias = floats(x, scale, bias)
    axes = tuple(range(-next((p.ndim for p in (scale, bias) if p is not None), 1), 0))
    statistics = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return typed(standardize(x, *statistics, scale, bias, eps), dtype)


@define
def batch_norm(x, scale, bias, running_mean, running_var, training, eps):
    dtype, x, scale, bias, *running = floats(x, scale, bias, running_mean, running_var)
    x, statistics = np.moveaxis(x, 1, -1), running
    if training and x.size:
        rows = x.reshape(-1, x.shape[-1])
        statistics = rows.mean(0), rows.var(0)
        latest = statistics[0], rows.var(0, ddof=1)
        pairs = zip(running, latest, strict=True)
        running = [old if old is None else 0.9 * old + 0.1 * new for old, new in pairs]
    y = np.moveaxis(standardize(x, *statistics, scale, bias, eps), -1, 1) if x.size else None
    y = np.moveaxis(x, -1, 1) if y is None else y
    return [part if part is None else typed(part, dtype) for part in (y, *running)]


def per_axis(value, rank):
    values = each(value)
    return values * rank if len(values) == 1 else values


def window_axes(sizes, kernel, stride, padding, dilation):
    """For each axis: its size, taps, stride, dilation, and padding before and after."""
    rank = len(sizes)
    is_same = isinstance(padding, str) and {"same": True, "valid": False}[padding]
    amounts = padding if isinstance(padding, list | tuple) or np.ndim(padding) else [padding]
    pairs = [[0]] if isinstance(padding, str) else [each(amount) for amount in amounts]
    columns = (per_axis(value, rank) for value in (kernel, stride, dilation))
    pairs = pairs * rank if len(pairs) == 1 else pairs
    for size, taps, step, gap, pair in zip(sizes, *columns, pairs, strict=True):
        assert min(size, taps, step, gap) > 0 and min(pair) >= 0
        total = max((size - 1) // step * step + (taps - 1) * gap + 1 - size, 0)
        pair = (total // 2, total - total // 2) if is_same else pair
        yield size, taps, step, gap, pair[0], pair[-1]


def window_starts(size, taps, step, gap, before, after):
    return range(-before, size + after - (taps - 1) * gap, step)


def cells_seen(sizes, kernel, stride, padding, dilation, outputs=None):
    """The output's sizes, and by output and tap the input cell seen. Padding is cell -1."""
    axes = list(window_axes(sizes, kernel, stride, padding, dilation))
    outputs = outputs or [len(window_starts(*axis)) for axis in axes]
    assert min(outputs) > 0
    places, taps = (np.indices(shape).reshape(len(sizes), -1) for shape in (outputs, kernel))
    cells, is_real = 0, True
    for place, tap, (size, _, step, gap, before, _) in zip(places, taps, axes, strict=True):
        position = place[:, None] * step + tap * gap - before
        cells, is_real = cells * size + position, is_real & (position >= 0) & (position < size)
    return outputs, np.where(is_real, cells, -1)


def columns_of(x, cells, groups):
    """(N, groups, outputs, channels of a group * taps)."""
    flat = x.reshape(len(x), groups, x.shape[1] // groups, np.prod(x.shape[2:]))
    seen = np.where(cells >= 0, flat[..., cells], 0).swapaxes(2, 3)
    return seen.reshape(*seen.shape[:3], flat.shape[2] * cells.shape[1])


def biased(y, bias):
    return y if bias is None else y + bias.reshape(y.shape[1], *[1] * (y.ndim - 2))


@define
def conv(x, w, bias, groups, **window):
    dtype, x, w, bias = floats(x, w, bias)
    groups = operator.index(groups)
    outputs, cells = cells_seen(x.shape[2:], w.shape[2:], **window)
    y = columns_of(x, cells, groups) @ w.reshape(groups, len(w) // groups, -1).swapaxes(1, 2)
    return typed(biased(y.swapaxes(2, 3).reshape(len(x), len(w), *outputs), bias), dtype)


def rows_of(dy, groups):
    """(N, groups, channels of a group, outputs)."""
    return dy.reshape(len(dy), groups, dy.shape[1] // groups, np.prod(dy.shape[2:]))


def spread(dy, w, sizes, groups, cells):
    groups, count = operator.index(groups), np.prod(sizes)
    weights = w.reshape(groups, len(w) // groups, -1)
    parts = rows_of(dy, groups).swapaxes(2, 3) @ weights
    parts = parts.reshape(len(dy), groups, len(cells), w.shape[1], cells.shape[1])
    dx = np.zeros((count + 1, len(dy), groups, w.shape[1]))
    for tap, reached in enumerate(cells.T):
        dx[reached] += np.moveaxis(parts[..., tap], 2, 0)
    return np.moveaxis(dx[:-1], 0, -1).reshape(len(dy), groups * w.shape[1], *sizes)


@define
def conv_grad_input(dy, w, input_shape, groups, **window):
    dtype, dy, w = floats(dy, w)
    sizes = each(input_shape)[2:]
    _, cells = cells_seen(sizes, w.shape[2:], **window)
    return typed(spread(dy, w, sizes, groups, cells), dtype)


@define
def conv_grad_weight(x, dy, weight_shape, groups, **window):
    dtype, x, dy = floats(x, dy)
    groups, weight_shape = operator.index(groups), each(weight_shape)
    _, cells = cells_seen(x.shape[2:], weight_shape[2:], **window)
    products = rows_of(dy, groups) @ columns_of(x, cells, groups)
    return typed(products.sum(0).reshape(weight_shape), dtype)


@define
def conv_transpose(x, w, bias, groups, stride, padding, dilation):
    dtype, x, w, bias = floats(x, w, bias)
    window = w.shape[2:], stride, padding, dilation
    sizes = [n * step for n, step in zip(x.shape[2:], per_axis(stride, x.ndim - 2), strict=True)]
    if not (isinstance(padding, str) and padding == "same"):
        sizes = [
            size - step + (taps - 1) * gap + 1 - before - after
            for size, taps, step, gap, before, after in window_axes(sizes, *window)
        ]
    _, cells = cells_seen(sizes, *window, x.shape[2:])
    return typed(biased(spread(x, w, sizes, groups, cells), bias), dtype)


def pool(is_mean, x, kernel, stride, padding):
    dtype, x = promote(x, to_float=is_mean)
    axes = window_axes(x.shape[2:], kernel, kernel if stride is None else stride, padding, 1)
    for index, axis in enumerate(axes, 2):
        rows, taps = np.moveaxis(x, index, 0), axis[1]
        windows = [rows[max(start, 0) : start + taps] for start in window_starts(*axis)]
        x = np.stack([seen.sum(0) / taps if is_mean else seen.max(0) for seen in windows], index)
    return typed(x, dtype)


define(functools.partial(pool, False), "max_pool")
define(functools.partial(pool, True), "avg_pool")


def along(value, axis, rank):
    """One parameter, or one for each index along an axis."""
    value = array(0 if value is None else value)
    shape = np.ones(rank, int)
    if value.size != 1:
        shape[operator.index(axis)] = value.size
    return value.reshape(shape)


def saturate(real, zero_point, otherwise):
    dtype = zero_point.dtype if zero_point.dtype in (np.int8, np.uint8) else otherwise
    return typed(
        np.clip(np.rint(real) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype
    )


@define
def quantize(x, scale, zero_point, axis):
    dtype, x = floats(x)
    wide = float if dtype == np.float64 else np.float32
    real = x.astype(wide) / along(scale, axis, x.ndim).astype(np.float32).astype(wide)
    return saturate(real, along(zero_point, axis, x.ndim), np.uint8)


@define
def dequantize(q, scale, zero_point, axis):
    q = integers(q)
    centered = q - along(zero_point, axis, q.ndim)
    return typed(centered.astype(float) * along(scale, axis, q.ndim), np.float32)


@define
def quantized_conv(
    x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias, **window
):
    x_scale, w_scale, y_scale = (
        along(scale, 1, x.ndim).astype(np.float32) for scale in (x_scale, w_scale, y_scale)
    )
    centered_x = x.astype(float) - along(x_zero_point, None, x.ndim)
    centered_w = w.astype(float) - along(w_zero_point, 0, x.ndim)
    sums = conv(centered_x, centered_w, None, **window) + along(bias, 1, x.ndim)
    real = sums.astype(np.int64).astype(np.int32).astype(np.float32) * (x_scale * w_scale / y_scale)
    return saturate(real, along(y_zero_point, None, x.ndim), x.dtype)


def recurrent(cell, x, weights, state, lengths, bidirectional, batch_first):
    dtype, x, *_ = floats(x, *weights[0])

    def tensor(value):
        return torch.tensor(array(value).astype(dtype).astype(float))

    weights = [[tensor(part) for part in entry] for entry in weights]
    if state is not None and cell == "lstm":
        state = [tensor(part) for part in state] or None
    elif state is not None:
        state = tensor(state)
    steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    network = Network(
        cell, steps, batch, x.shape[2], len(weights[0][0]) // GATES[cell],
        len(weights) // (1 + bool(bidirectional)), bool(bidirectional),
        len(weights[0]) % 2 and len(weights[0][-1]), len(weights[0]) > 3,
        batch_first=bool(batch_first),
    )  # fmt: skip
    y, final = network.truth(torch.tensor(x), weights, state, lengths)
    return [typed(part, dtype) for part in (y, *final)]


for name, cell in (("lstm", "lstm"), ("gru", "gru"), ("rnn", "tanh")):
    define(functools.partial(recurrent, cell), name)


@define
def ctc_loss(logits, targets, input_lengths, target_lengths, blank, reduction, zero_infinity):
    dtype, logits = floats(logits)
    labels = [integers(part) for part in (targets, input_lengths, target_lengths)]
    used = labels[0]
    if used.ndim == 2:
        used = used[np.arange(used.shape[1]) < labels[2][:, None]]
    assert ((used >= 0) & (used < logits.shape[2]) & (used != blank)).all()
    options = dict(blank=int(blank), reduction=reduction, zero_infinity=bool(zero_infinity))
    return typed(by_torch(functools.partial(torch_ctc, **options))(logits, *labels), dtype)

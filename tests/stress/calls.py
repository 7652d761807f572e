"""Random calls: valid ones, the same with arguments spoiled, and odd forms for their arrays."""

import random

import numpy as np
from definitions import DEFINITIONS, cells_seen

from cases.case import Draw
from cases.sequence import Network
from oracle import BFLOAT16, TORCH_TYPES, cast
from test_arrays import FORMS

FLOATS = [np.float32, np.float32, np.float64, np.float64, np.float16, BFLOAT16]
BYTES = [np.int8, np.uint8]
INTEGERS = [*BYTES, np.int16, np.int32, np.uint32, np.int64]
WRONG_INTEGERS = [-100, -2, -1, 0, 1, 2, 3, 9, 2**31 - 1, 2**31, 2**32 + 1, 2**47, 2**62]
WRONG_INTEGERS += [2**63 - 1, 2**63, 2**64, -(2**63)]
WRONG_OBJECTS = [None, True, 0.5, -1.0, np.nan, np.inf, 1j, "", "same", "sum", "\ud800", object()]
WRONG_OBJECTS += [[], (), {}, [None], [[1], [1, 2]], [1] * 9, np.ones([1] * 9), np.array(["a"])]
WRONG_OBJECTS += [np.ones(2, complex), np.ones(2, object), np.ones(2, "M8[s]"), np.ones(0)]


def is_numeric(value):
    return type(value) is np.ndarray and value.dtype.kind not in "OUMc" and value.ndim <= 8


class Generator:
    def __init__(self, seed):
        self.random, self.draw = random.Random(seed), Draw(seed)
        self.float_type = self.pick(*FLOATS)
        self.has_special_values = self.chance(0.2)

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def maybe(self, value):
        return value if self.chance(0.7) else None

    def between(self, low, high):
        return self.random.randint(low, high)

    def size(self, least=0):
        return max(least, self.pick(0, *[1, 1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 33, 70] * 2))

    def shape(self, fewest_axes=0, least=0):
        rank = max(fewest_axes, self.pick(0, 1, 1, 2, 2, 3, 3, 4, 5, 8))
        shape = [self.size(least) for _ in range(rank)]
        while np.prod(np.maximum(shape, 1)) > 20_000:
            shape[np.argmax(shape)] //= 4
        return shape

    def part_of(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(size, size, 1) for size in shape[self.pick(0, 0, 1, 2) :]]

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def finite(self, *shape, scale=1.0):
        return self.draw(*shape, scale=scale).astype(self.float_type)

    def positive(self, *shape):
        return self.draw.positive(*shape).astype(self.float_type)

    def floats(self, *shape):
        values = self.finite(*shape)
        for _ in range(self.between(1, 3) if self.has_special_values and values.size else 0):
            values.flat[self.between(0, values.size - 1)] = self.pick(np.nan, np.inf, -np.inf, -0.0)
        return values

    def integers(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.draw.rng.integers(limits.min, limits.max, shape, dtype, True))

    def numbers(self, *shape):
        return (
            self.floats(*shape) if self.chance(0.7) else self.integers(self.pick(*INTEGERS), *shape)
        )

    def indices(self, low, high, *shape):
        return np.asarray(self.draw.integers(low, high, *shape), self.pick("i1", "i2", "i4", "i8"))

    def window(self):
        """The shapes of x, w and y, and the options."""
        rank, groups = self.pick(1, 2, 2, 2, 3), self.pick(1, 1, 1, 2, 3, 17)
        counts = (1, 1, 2, 4) if groups > 2 else (1, 2, 3, 8, 16, 19, 35)
        kernel, stride, dilation = (
            [self.between(1, most) for _ in range(rank)] for most in (4, 3, 2)
        )
        if self.chance(0.4):
            kernel, stride, dilation = [self.pick(1, 3, 3, 5 - 2 * (rank > 2))] * rank, 1, 1
        pairs = [(self.between(0, taps - 1), self.between(0, taps - 1)) for taps in kernel]
        padding = self.pick(pairs, pairs, [pair[0] for pair in pairs], 0, "same", "valid")
        reach = (np.array(kernel) - 1) * dilation + 1
        sizes = [int(cells) + self.between(0, (60, 12, 2)[rank - 1]) for cells in reach]
        batch, inputs, outputs = (
            self.pick(0, *[1, 1, 2, 3] * 5),
            *(self.pick(*counts) for _ in "io"),
        )
        options = dict(stride=stride, padding=padding, dilation=dilation)
        return (
            [batch, groups * inputs, *sizes],
            [groups * outputs, inputs, *kernel],
            [batch, groups * outputs, *cells_seen(sizes, kernel, **options)[0]],
            options | dict(groups=groups),
        )

    def window_arguments(self, op):
        # Whether padding times infinity is NaN is left open, so one operand is always finite.
        x, w, y, options = self.window()
        weights = self.finite(*w, scale=np.prod(w[1:]) ** -0.5)
        match op:
            case "conv":
                return (
                    dict(x=self.floats(*x), w=weights, bias=self.maybe(self.floats(w[0]))) | options
                )
            case "conv_transpose":
                options["padding"] = self.pick(
                    0, "same", [(1, 0)] * (len(x) - 2) if min(w[2:]) > 1 else 0
                )
                return (
                    dict(x=self.floats(*y), w=weights, bias=self.maybe(self.floats(x[1]))) | options
                )
            case "conv_grad_input":
                return dict(dy=self.floats(*y), w=weights, input_shape=x) | options
            case "conv_grad_weight":
                return dict(x=self.floats(*x), dy=self.finite(*y), weight_shape=w) | options
            case "quantized_conv":
                x_type, w_type, y_type = (self.pick(*BYTES) for _ in "xwy")
                channels = self.pick([], w[:1])
                return options | dict(
                    x=self.integers(x_type, *x),
                    x_scale=0.02,
                    x_zero_point=self.maybe(self.integers(x_type)),
                    w=self.integers(w_type, *w),
                    w_scale=self.positive(*channels),
                    w_zero_point=self.maybe(self.integers(w_type, *channels)),
                    y_scale=float(4 * np.prod(w[1:]) ** 0.5),
                    y_zero_point=self.maybe(self.integers(y_type)),
                    bias=self.maybe(self.indices(-99, 99, w[0])),
                )
        values = self.numbers(*x) if op == "max_pool" else self.floats(*x)
        stride = self.maybe(options["stride"])
        return dict(x=values, kernel=w[2:], stride=stride, padding=options["padding"])

    def recurrent_arguments(self, op):
        hidden = self.size(1)
        network = Network(
            op.replace("rnn", "tanh"), self.between(1, 6), self.between(1, 4), self.size(1), hidden,
            self.between(1, 2), self.chance(), self.pick(0, hidden // 2) * (op == "lstm"),
            *(self.chance() for _ in range(4)),
        )  # fmt: skip
        x, weights, state, lengths = cast(network.args(self.draw), self.float_type)
        flags = dict(bidirectional=network.bidirectional, batch_first=network.batch_first)
        return dict(x=self.floats(*x.shape), weights=weights, state=state, lengths=lengths) | flags

    def ctc_arguments(self):
        frames, batch, classes, labels = (
            self.size(1),
            self.between(1, 4),
            self.size(2),
            self.size(1),
        )
        blank, lengths = self.between(0, classes - 1), self.indices(0, labels + 1, batch)
        targets = self.indices(0, classes - 1, batch, labels)
        targets += targets >= blank
        return dict(
            logits=self.finite(frames, batch, classes, scale=self.pick(1, 5)),
            targets=self.pick(targets, targets[np.arange(labels) < lengths[:, None]]),
            input_lengths=self.indices(1, frames + 1, batch),
            target_lengths=lengths,
            blank=blank,
            reduction=self.pick("none", "sum", "mean"),
            zero_infinity=self.chance(),
        )

    def arguments(self, op):
        """For a valid call."""
        if "conv" in op or "pool" in op:
            return self.window_arguments(op)
        shape, filled = self.shape(), self.shape(1, 1)
        part, axis = self.part_of(shape), self.axis(filled)
        match op:
            case "lstm" | "gru" | "rnn":
                return self.recurrent_arguments(op)
            case "ctc_loss":
                return self.ctc_arguments()
            case "abs" | "negative" | "relu":
                return dict(x=self.numbers(*shape))
            case "exp" | "log" | "sqrt" | "tanh" | "sigmoid" | "silu" | "gelu":
                return dict(x=self.floats(*shape))
            case "add" | "subtract" | "multiply" | "divide" | "maximum" | "minimum" | "arctan2":
                a = self.numbers(*self.part_of(shape))
                return dict(a=a, b=self.pick(self.numbers(*part), self.numbers(*part), 3, 0.75))
            case "power":
                return dict(a=self.floats(*shape), b=self.pick(self.floats(*part), 2, 3, -1, 0.5))
            case "relu_grad":
                return dict(x=self.floats(*shape), dy=self.floats(*shape))
            case "leaky_relu":
                return dict(
                    x=self.floats(*shape), negative_slope=self.pick(0.1, self.finite(*part))
                )
            case "clip":
                return dict(x=self.floats(*shape), min=self.maybe(self.finite(*part)), max=0.5)
            case "where":
                return dict(
                    condition=self.finite(*part) > 0, a=self.numbers(*shape), b=self.numbers()
                )
            case "binary_primary_grad" | "binary_secondary_grad":
                name = self.pick(
                    "add", "subtract", "multiply", "divide", "power", "maximum", "arctan2"
                )
                return dict(
                    op=name, a=self.positive(*shape), b=self.positive(*part), dy=self.finite(*shape)
                )
            case "astype":
                return dict(x=self.numbers(*shape), dtype=self.pick(*FLOATS, bool))
            case "sum" | "mean" | "max" | "min" | "argmax":
                axes = tuple(index for index in range(len(filled)) if self.chance())
                axis = self.maybe(self.pick(axis, axis if op == "argmax" else axes))
                return dict(x=self.numbers(*filled), axis=axis, keepdims=self.chance())
            case "softmax" | "log_softmax":
                return dict(x=self.floats(*filled), axis=axis)
            case "reshape":
                sizes = self.random.sample(filled, len(filled))
                return dict(x=self.numbers(*filled), shape=self.pick(sizes, [-1, *sizes[2:]]))
            case "transpose":
                axes = self.random.sample(range(len(shape)), len(shape))
                return dict(x=self.numbers(*shape), axes=self.maybe(axes))
            case "broadcast_to":
                return dict(x=self.numbers(*part), shape=shape)
            case "concatenate":
                shapes = np.tile(filled, (self.between(1, 4), 1))
                shapes[1:, axis] = [self.between(0, 3) for _ in shapes[1:]]
                return dict(arrays=[self.numbers(*each) for each in shapes], axis=axis)
            case "take":
                indices = self.indices(
                    -filled[axis], filled[axis], *[self.between(0, 5)] * (len(filled) < 8)
                )
                return dict(x=self.numbers(*filled), indices=indices, axis=self.maybe(axis))
            case "pad":
                pairs = [(self.between(0, 3), self.between(0, 3)) for _ in filled[:3]]
                mode = self.pick("constant", "constant", "edge", "reflect", "symmetric", "wrap")
                return dict(
                    x=self.numbers(*filled[:3]), pad_width=self.pick(pairs, pairs[0], 1), mode=mode
                )
            case "matmul":
                batch, depth = [self.between(1, 3) for _ in range(self.between(0, 2))], self.size()
                a = self.pick([depth], [*batch, self.size(), depth])
                b = self.pick([depth], [*self.part_of(batch), depth, self.size()])
                a, b = (
                    self.pick(self.floats(*each), self.indices(-9, 9, *each)) for each in (a, b)
                )
                return dict(a=a, b=b)
            case "linear":
                x, outputs = self.floats(*filled[:3]), self.size()
                w = self.floats(outputs, x.shape[-1])
                return dict(x=x, w=w, bias=self.maybe(self.floats(outputs)))
            case "cross_entropy":
                batch, classes, rest = self.size(1), self.size(1), [3] * self.between(0, 2)
                logits, labels = (
                    self.floats(batch, classes, *rest),
                    self.indices(0, classes, batch, *rest),
                )
                return dict(
                    logits=logits, labels=labels, reduction=self.pick("none", "sum", "mean")
                )
            case "layer_norm":
                scale, bias = (self.maybe(self.floats(*filled[axis:])) for _ in "sb")
                return dict(x=self.floats(*filled), scale=scale, bias=bias, eps=0.01)
            case "batch_norm":
                x = self.floats(
                    self.size(2), self.size(1), *[self.between(1, 6)] * self.between(0, 2)
                )
                x[np.isinf(x)] = np.nan  # The mean of an infinity may be either.
                scale, bias = (self.maybe(self.floats(x.shape[1])) for _ in "sb")
                running = dict(
                    running_mean=self.finite(x.shape[1]), running_var=self.positive(x.shape[1])
                )
                return dict(
                    x=x, scale=scale, bias=bias, **running, training=self.chance(), eps=0.01
                )
            case "quantize" | "dequantize":
                axis, dtype = self.maybe(axis), self.pick(*BYTES)
                channels = [] if axis is None else [filled[axis]]
                zero_point = self.maybe(self.integers(dtype, *channels))
                values = (
                    dict(x=self.finite(*filled, scale=90))
                    if op == "quantize"
                    else dict(q=self.integers(dtype, *filled))
                )
                return values | dict(
                    scale=self.positive(*channels), zero_point=zero_point, axis=axis
                )

    def spoiled(self, value):
        """Something else in place of an argument. It is often close, and may even be valid."""
        if self.chance(0.2):
            return self.pick(*WRONG_OBJECTS)
        if isinstance(value, list | tuple) and value and self.chance(0.9):
            items, at = list(value), self.between(0, len(value) - 1)
            items[at : at + 1] = self.pick([], [items[at]] * 2, *[[self.spoiled(items[at])]] * 4)
            return items
        if is_numeric(value) and value.ndim and self.chance(0.9):
            return self.spoiled_array(value)
        return self.pick(*WRONG_INTEGERS)

    def spoiled_array(self, value):
        shape, axis = list(value.shape), self.axis(value.shape)
        match self.between(0, 4):
            case 0:
                return value.astype(self.pick(*FLOATS, *INTEGERS, bool))
            case 1 if value.dtype not in TORCH_TYPES and value.size:
                changed = value.astype(np.int64)
                changed.flat[self.between(0, value.size - 1)] = self.pick(
                    -1, 0, 71, 2**31, 2**63 - 1
                )
                return changed
            case 2:
                shape = self.pick(shape[1:], [1, *shape], [*shape, 1], shape[::-1])
            case _:
                shape[axis] = self.pick(0, 1, shape[axis] + 1, max(shape[axis] - 1, 0))
        return np.resize(value, shape)

    def disguised(self, value):
        """An equal array, with other strides, alignment or byte order, or from another library."""
        if not is_numeric(value):
            return value
        order = self.random.sample(range(value.ndim), value.ndim)
        steps = [self.pick(1, 1, 1, -1, 2) for _ in order]
        sizes = [value.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        view = np.zeros(sizes, value.dtype)[(*(slice(None, None, step) for step in steps), ...)]
        view[...] = value.transpose(order)
        forms = ["unaligned", "records", "read-only", "constant"]
        forms += ["swapped", "torch", "memoryview"] * (value.dtype != BFLOAT16)
        strided = view.transpose(np.argsort(order))
        return (
            self.pick(value, strided, strided)
            if self.chance(0.6)
            else FORMS[self.pick(*forms)](value)
        )

    def call(self):
        """An op's name, its arguments, and whether they are known to be valid."""
        op = self.pick(*DEFINITIONS, *[name for name in DEFINITIONS if "conv" in name] * 2)
        arguments, faults = self.arguments(op), self.pick(0, 0, 0, 1, 1, 2)
        for name in (self.pick(*arguments) for _ in range(faults)):
            arguments[name] = self.spoiled(arguments[name])
        return op, arguments, faults == 0

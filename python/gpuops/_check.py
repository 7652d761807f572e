"""Checks an installation: every op, with its gradients, on one device.

Truth is the CPU in float64, on its oldest instruction set and through the portable lowerings. So a
check of the CPU itself also compares two different computations.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import gpuops as go

from . import _native
from ._tree import flatten

Call = tuple[str, Callable[..., Any], tuple[Any, ...]]
_TOLERANCE = 2e-5


def calls() -> Iterator[Call]:
    rng = np.random.default_rng(0)

    def draw(*shape: int) -> Any:
        return rng.standard_normal(shape, np.float32)

    def call(name: str, *args: Any, **options: Any) -> Call:
        return name, partial(getattr(go, name), **options), args

    x, w, dy = draw(2, 20, 9, 11), draw(24, 20, 3, 3), draw(2, 24, 9, 11)
    positive, channels = np.abs(x) + 1, [np.abs(draw(20)) + 1 for _ in range(4)]
    yield call("conv", x, w, draw(24), padding=1)
    yield call("conv", x, draw(20, 1, 3, 3), stride=2, groups=20)
    yield call("conv_grad_input", dy, w, input_shape=x.shape, padding=1)
    yield call("conv_grad_weight", x, dy, weight_shape=w.shape, padding=1)
    yield call("conv_transpose", dy, w, stride=2)
    for name in ("max_pool", "avg_pool"):
        yield call(name, x, kernel=3, stride=2, padding=1)

    x8, w8 = rng.integers(0, 256, x.shape, np.uint8), rng.integers(-128, 128, w.shape, np.int8)
    yield call("quantized_conv", x8, 0.02, 99, w8, 0.01, None, 0.5, 100, padding=1)
    yield call("quantize", x, scale=0.03125, zero_point=128)
    yield call("dequantize", x8, scale=0.03, zero_point=99)
    yield call("quantization_params", x, dtype=np.int8, axis=1)

    sequence, lengths = draw(12, 3, 5), np.array([7, 12, 9])
    for name, gates in (("lstm", 4), ("gru", 3), ("rnn", 1)):
        shapes = [(gates * 18, 5), (gates * 18, 18), (gates * 18,), (gates * 18,)]
        weights = [[draw(*shape) / 5 for shape in shapes] for _ in range(2)]
        yield call(name, sequence, weights, lengths=lengths, bidirectional=True)
    yield call("ctc_loss", sequence, rng.integers(1, 5, (3, 4)), lengths, np.array([3, 4, 0]))

    unary = "relu leaky_relu gelu silu sigmoid tanh exp abs negative softmax log_softmax transpose"
    for name in unary.split():
        yield call(name, x)
    for name in ("log", "sqrt"):
        yield call(name, positive)
    for name in ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "arctan2"):
        operands = positive, channels[0].reshape(20, 1, 1)
        yield call(name, *operands)
        for gradient in ("binary_primary_grad", "binary_secondary_grad"):
            yield call(gradient, name, *operands, x)
    for name in ("sum", "mean", "max", "min", "argmax"):
        yield call(name, positive, axis=1)
    yield call("relu_grad", x, positive)
    yield call("clip", x, min=0, max=1)
    yield call("where", x > 0, x, positive)
    yield call("astype", x, dtype=np.int32)
    yield call("reshape", x[:, ::2], shape=(-1, 33))
    yield call("broadcast_to", x[:1], shape=x.shape)
    yield call("concatenate", [x, dy], axis=1)
    yield call("pad", x, pad_width=1)
    yield call("take", x, np.array([3, 0, 3]), axis=1)
    yield call("matmul", x, draw(11, 70))
    yield call("linear", x, draw(7, 11), draw(7))
    yield call("cross_entropy", x, rng.integers(0, 20, (2, 9, 11)))
    yield call("dropout", x, p=0.3, seed=1)
    yield call("batch_norm", x, *channels, training=True)
    yield call("layer_norm", x, draw(11), draw(11))


def _evaluate(function: Callable[..., Any], args: Any, dtype: type, device: go.Device) -> list[Any]:
    """The results, and then the gradients."""

    def place(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return go.asarray(leaf, dtype if leaf.dtype.kind == "f" else None, device)

    def ramp(result: Any) -> Any:
        values = np.cos(np.arange(result.size)).reshape(result.shape)
        return go.asarray(values, result.dtype, device)

    out, pullback = go.vjp(function, *go.tree_map(place, args))
    leaves, _ = flatten((out, pullback(go.tree_map(ramp, out))))
    return [np.asarray(leaf) for leaf in leaves if leaf is not None]


def _truth(function: Callable[..., Any], args: Any) -> list[Any]:
    active = _native.instruction_set()
    _native.cap_instruction_set(_native.instruction_sets()[0])
    _native.force_lowering(True)
    try:
        return _evaluate(function, args, np.float64, go.Device("cpu"))
    finally:
        _native.force_lowering(False)
        _native.cap_instruction_set(active)


def _error(actual: Any, expected: Any) -> float:
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def check(device: go.Device) -> bool:
    """Prints one line for each call, and returns whether all were right."""
    failures = total = 0
    for name, function, args in calls():
        try:
            pairs = zip(
                _evaluate(function, args, np.float32, device), _truth(function, args), strict=True
            )
            error = float(np.max([_error(*pair) for pair in pairs]))
            is_right, detail = error <= _TOLERANCE, f"relative error {error:.1e}"
        except (go.UnsupportedError, go.DeviceError) as problem:
            is_right, detail = False, str(problem)
        label = f"{name} ({args[0]})" if isinstance(args[0], str) else name
        print(f"{'ok' if is_right else 'FAILED':6} {label:34} {detail}")
        failures += not is_right
        total += 1
    print(f"{total - failures} of {total} checks passed on {device}")
    return failures == 0

import functools

import torch
import torch.nn.functional as F

import gpuops as go

from .case import Case, channels_last, normal

PRODUCTS = {
    "small": ((3, 4), (4, 5)),
    "blocked": ((131, 450), (450, 277)),
    "vectors": ((70,), (70,)),
    "vector-matrix": ((33,), (33, 9)),
    "matrix-vector": ((2, 9, 33), (33,)),
    "leading": ((2, 3, 7, 19), (19, 21)),
    "batched": ((3, 1, 7, 19), (4, 19, 6)),
    "vector-batched": ((19,), (4, 19, 6)),
}


def batch_norm_case(name, shape, training, reorder=lambda x: x):
    def truth(x, scale, bias, mean, variance):
        # PyTorch updates the running statistics in place, and has no gradient for them.
        mean, variance = (t.to(x.dtype) / 4 for t in (mean, variance))
        return F.batch_norm(x, mean, variance, scale, bias, training, 0.25, 1e-3), mean, variance

    def ours(x, scale, bias, mean, variance):
        mean, variance = (go.astype(t, go.asarray(x).dtype) / 4 for t in (mean, variance))
        return go.batch_norm(
            x, scale, bias, mean, variance, training=training, momentum=0.25, eps=1e-3
        )

    def args(draw):
        x, channels = reorder(draw(*shape) + 3), shape[1]
        return x, draw(channels), draw(channels), *draw.integers(1, 9, 2, channels)

    return Case(f"batch_norm-{name}", ours, truth, args)


def cross_entropy_case(shape, reduction):
    def args(draw):
        labels = draw.integers(0, shape[1], shape[0], *shape[2:])
        labels[1] = -100
        return draw(*shape, scale=3), labels

    ours, truth = (
        functools.partial(op, reduction=reduction) for op in (go.cross_entropy, F.cross_entropy)
    )
    return Case(f"cross_entropy-{len(shape)}d-{reduction}", ours, truth, args)


def cases():
    for name, shapes in PRODUCTS.items():
        yield Case(f"matmul-{name}", go.matmul, torch.matmul, normal(*shapes))
    yield Case(
        "matmul-transposed", go.matmul, torch.matmul, lambda draw: (draw(60, 210).T, draw(75, 60).T)
    )
    yield Case("linear", go.linear, F.linear, normal((4, 5, 23), (11, 23), (11,)))
    yield Case("linear-no-bias", go.linear, F.linear, normal((23,), (11, 23)))
    for op in ("softmax", "log_softmax"):
        for axis in (0, 1, -1):
            yield Case(
                f"{op}-{axis}",
                functools.partial(getattr(go, op), axis=axis),
                functools.partial(getattr(F, op), dim=axis),
                lambda draw: (draw(5, 37, 11, scale=3),),
            )
    for reduction in ("mean", "sum", "none"):
        yield cross_entropy_case((9, 13), reduction)
        yield cross_entropy_case((4, 5, 6), reduction)
    yield Case(
        "cross_entropy-probabilities",
        go.cross_entropy,
        F.cross_entropy,
        lambda draw: (draw(6, 10), draw.positive(6, 10) / 12),
    )
    yield batch_norm_case("features", (50, 7), True)
    yield batch_norm_case("images", (4, 19, 9, 8), True)
    yield batch_norm_case("channels-last", (9, 24, 17, 15), True, channels_last)
    yield batch_norm_case("inference", (2, 5, 30), False)
    for axes in (1, 2):
        shape = (6, 7, 45)
        yield Case(
            f"layer_norm-{axes}",
            go.layer_norm,
            lambda x, scale, bias: F.layer_norm(x, scale.shape, scale, bias),
            normal(shape, shape[-axes:], shape[-axes:]),
        )

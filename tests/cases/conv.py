import functools

import torch
import torch.nn.functional as F

import gpuops as go

from .case import Case, channels_last, normal

# name: (x, w, options)
CONVOLUTIONS = {
    "1d": ((3, 5, 37), (7, 5, 4), dict(stride=2, padding=3)),
    "1d-causal": ((2, 17, 70), (19, 17, 3), dict(dilation=8, padding=[(16, 0)])),
    "3x3": ((2, 19, 11, 13), (35, 19, 3, 3), dict(padding=1)),
    "3x3-valid": ((1, 16, 9, 18), (64, 16, 3, 3), {}),
    "3x3-overpadded": ((2, 4, 3, 2), (5, 4, 3, 3), dict(padding=[(4, 0), (1, 7)])),
    "3x3-many-tiles": ((5, 33, 30, 41), (70, 33, 3, 3), dict(padding=1)),
    "3x3-deep": ((2, 130, 5, 6), (150, 130, 3, 3), dict(padding=1)),
    "3x3-stride-2": ((2, 8, 15, 16), (24, 8, 3, 3), dict(stride=2, padding=1)),
    "5x5": ((2, 21, 13, 10), (18, 21, 5, 5), dict(padding=2)),
    "stem": ((2, 3, 37, 41), (64, 3, 7, 7), dict(stride=2, padding=3)),
    "one-channel": ((3, 1, 20, 75), (16, 1, 3, 3), dict(padding=1)),
    "one-output": ((2, 24, 9, 40), (1, 24, 3, 3), dict(padding=1)),
    "1x1": ((3, 256, 7, 9), (81, 256, 1, 1), {}),
    "1x1-deep": ((1, 700, 3, 5), (20, 700, 1, 1), {}),
    "1x1-stride-2": ((2, 12, 9, 8), (20, 12, 1, 1), dict(stride=2)),
    "1x1-padded": ((2, 3, 4, 5), (4, 3, 1, 1), dict(padding=2)),
    "uneven": (
        (2, 3, 12, 14),
        (4, 3, 2, 5),
        dict(stride=(3, 2), dilation=(2, 1), padding=[(0, 3), 2]),
    ),
    "stride-over-kernel": ((1, 2, 17, 17), (3, 2, 2, 2), dict(stride=5, dilation=2)),
    "stride-and-dilation": (
        (1, 4, 19, 23),
        (6, 4, 3, 4),
        dict(stride=(4, 2), dilation=(6, 2), padding=5),
    ),
    "grouped": ((2, 24, 8, 9), (30, 4, 3, 3), dict(groups=6, padding=1)),
    "grouped-4": ((2, 72, 8, 9), (72, 4, 3, 3), dict(groups=18, padding=1, stride=(1, 2))),
    "grouped-wide": ((1, 140, 6, 5), (140, 70, 3, 2), dict(groups=2)),
    "depthwise": ((2, 83, 14, 15), (83, 1, 3, 3), dict(groups=83, padding=1)),
    "depthwise-valid": ((2, 32, 12, 9), (32, 1, 5, 5), dict(groups=32)),
    "depthwise-stride-2": ((3, 7, 21, 20), (7, 1, 7, 7), dict(groups=7, stride=2, padding=3)),
    "depthwise-large": ((3, 48, 31, 36), (48, 1, 3, 3), dict(groups=48, padding=1)),
    "depthwise-large-stride-2": (
        (5, 32, 41, 40),
        (32, 1, 3, 3),
        dict(groups=32, stride=2, padding=1),
    ),
    "depthwise-1d": ((2, 1300, 33), (1300, 1, 4), dict(groups=1300, padding=[(3, 0)])),
    "depthwise-5x5-stride-2": (
        (2, 19, 12, 35),
        (19, 1, 5, 5),
        dict(groups=19, stride=2, padding=2),
    ),
    "depthwise-7-overpadded": (
        (1, 16, 3, 5),
        (16, 1, 4, 7),
        dict(groups=16, dilation=(2, 1), padding=[(9, 2), (22, 9)]),
    ),
    "depthwise-3d": ((1, 20, 4, 5, 6), (20, 1, 3, 2, 3), dict(groups=20, padding=1)),
    "grouped-16": ((1, 48, 5, 17), (48, 16, 3, 3), dict(groups=3, padding=1)),
    "grouped-2-1x1": ((2, 22, 5, 7), (22, 2, 1, 1), dict(groups=11)),
    "uneven-large": (
        (4, 20, 50, 45),
        (40, 20, 2, 4),
        dict(stride=(1, 3), padding=[(1, 0), (2, 3)]),
    ),
    "3d-large": ((2, 17, 9, 12, 11), (24, 17, 3, 3, 2), dict(padding=1)),
    "depth-multiplier": ((2, 5, 9, 9), (15, 1, 3, 3), dict(groups=5, padding=1, dilation=2)),
    "1d-5": ((2, 20, 45), (33, 20, 5), dict(padding=2)),
    "3x3-dilated": ((2, 18, 17, 23), (20, 18, 3, 3), dict(dilation=(2, 3), padding=2)),
    "3x3-stride-in-height": ((2, 17, 12, 21), (19, 17, 3, 3), dict(stride=(2, 1), padding=1)),
    "3x3x3": ((2, 18, 5, 6, 9), (20, 18, 3, 3, 3), dict(stride=(2, 1, 1), padding=1)),
    "stride-far-over-kernel": ((1, 2, 4, 4), (3, 2, 3, 3), dict(stride=100, padding=100)),
    "3d": ((2, 3, 6, 7, 8), (5, 3, 3, 2, 3), dict(stride=(1, 2, 1), padding=(1, 0, 2))),
    "3d-flat-kernel": ((2, 6, 3, 7, 8), (9, 6, 1, 3, 3), dict(padding=(0, 1, 1))),
    "3d-grouped": ((1, 4, 7, 5, 6), (6, 2, 2, 3, 1), dict(groups=2, dilation=(3, 1, 1), stride=2)),
}
TRANSPOSED = {
    "1d": ((2, 4, 11), (4, 3, 5), dict(stride=3, padding=2, output_padding=2)),
    "2x": ((2, 18, 6, 7), (18, 20, 4, 4), dict(stride=2, padding=1)),
    "3x3": ((2, 17, 6, 7), (17, 9, 3, 3), dict(padding=1)),
    "grouped": ((1, 6, 5, 4), (6, 2, 3, 2), dict(groups=3, stride=(2, 3), dilation=(2, 1))),
    "dilated": ((1, 2, 5, 4), (2, 3, 3, 3), dict(dilation=3, output_padding=(2, 1), padding=1)),
    "3d": ((1, 3, 3, 4, 5), (3, 2, 2, 3, 2), dict(stride=2, output_padding=(1, 0, 1))),
}
# name: (x, kernel, options)
POOLS = {
    "1d": ((2, 3, 17), 3, dict(stride=2, padding=1)),
    "2x2": ((3, 20, 9, 12), 2, {}),
    "3x3-stride-2": ((2, 33, 11, 10), 3, dict(stride=2, padding=1)),
    "uneven": ((2, 4, 8, 9), (2, 5), dict(stride=(3, 1), padding=(0, 2))),
    "3d": ((1, 2, 5, 6, 7), (2, 3, 2), dict(padding=1)),
}


def torch_conv(x, w, bias=None, *, padding=0, **options):
    """With our forms of numeric padding."""
    amounts = [padding] * (x.ndim - 2) if isinstance(padding, int) else padding
    pairs = [(amount, amount) if isinstance(amount, int) else amount for amount in amounts]
    padded = F.pad(x, [side for pair in reversed(pairs) for side in pair])
    return getattr(F, f"conv{x.ndim - 2}d")(padded, w, bias, **options)


def torch_conv_gradient(which, x, w, dy, **options):
    operands = [t if t.requires_grad else t.requires_grad_() for t in (x, w)]
    y = torch_conv(*operands, **options)
    return torch.autograd.grad(y, operands[which], dy, create_graph=True)[0]


def torch_pool(op, x, **options):
    wide = x if x.dtype == torch.float64 else x.float()  # Not every pool exists for halves.
    return getattr(F, f"{op}{x.ndim - 2}d")(wide, **options).to(x.dtype)


def convolution_cases(name, x, w, options):
    y = tuple(torch_conv(torch.empty(x), torch.empty(w), **options).shape)
    ours = functools.partial(go.conv, **options)
    truth = functools.partial(torch_conv, **options)
    yield Case(f"conv-{name}", ours, truth, normal(x, w, w[:1]), True)
    yield Case(
        f"conv-{name}-channels-last",
        ours,
        truth,
        lambda draw: (channels_last(draw(*x)), channels_last(draw(*w))),
    )
    yield Case(
        f"conv_grad_input-{name}",
        functools.partial(go.conv_grad_input, input_shape=x, **options),
        lambda dy, w: torch_conv_gradient(0, dy.new_zeros(x), w, dy, **options),
        normal(y, w),
        True,
    )
    yield Case(
        f"conv_grad_weight-{name}",
        functools.partial(go.conv_grad_weight, weight_shape=w, **options),
        lambda x, dy: torch_conv_gradient(1, x, dy.new_zeros(w), dy, **options),
        normal(x, y),
        True,
    )


def cases():
    for name, row in CONVOLUTIONS.items():
        yield from convolution_cases(name, *row)
    for name, (x, w, options) in TRANSPOSED.items():
        yield Case(
            f"conv_transpose-{name}",
            functools.partial(go.conv_transpose, **options),
            functools.partial(getattr(F, f"conv_transpose{len(x) - 2}d"), **options),
            normal(x, w, (w[1] * options.get("groups", 1),)),
            True,
        )
    yield Case(
        "conv-same",
        functools.partial(go.conv, padding="same", dilation=(1, 3)),
        functools.partial(torch_conv, padding=[(1, 2), (1, 2)], dilation=(1, 3)),
        normal((2, 3, 7, 8), (4, 3, 4, 2)),
    )
    for name, (x, kernel, options) in POOLS.items():
        for op in ("max_pool", "avg_pool"):
            yield Case(
                f"{op}-{name}",
                functools.partial(getattr(go, op), kernel=kernel, **options),
                functools.partial(torch_pool, op, kernel_size=kernel, **options),
                normal(x),
            )
    yield Case(
        "max_pool-ties",
        functools.partial(go.max_pool, kernel=3, stride=1, padding=1),
        functools.partial(F.max_pool2d, kernel_size=3, stride=1, padding=1),
        lambda draw: (draw.integers(-2, 1, 2, 3, 6, 7).astype(float),),
    )

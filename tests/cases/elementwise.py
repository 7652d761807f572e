import functools

import torch
import torch.nn.functional as F

import gpuops as go

from .case import Case, channels_last, normal

UNARY = {
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "silu": F.silu,
    "leaky_relu": F.leaky_relu,
    "exp": torch.exp,
    "abs": torch.abs,
    "negative": torch.neg,
}
BINARY = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "power": torch.pow,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "arctan2": torch.atan2,
}
BROADCASTS = {
    "equal": ((3, 37), (3, 37)),
    "scalar": ((5, 19), ()),
    "channels": ((4, 6, 5, 7), (6, 1, 1)),
    "outer": ((33, 1), (1, 50)),
    "long": ((1, 24), (3000, 24)),
    "wide": ((3, 2500), (3, 1)),
}


def torch_binary_gradient(op, which, a, b, dy):
    return torch.autograd.grad(BINARY[op](a, b), (a, b)[which], dy, create_graph=True)[0]


def binary_cases(op, name, a, b):
    def operands(draw):
        return draw.positive(*a) if op == "power" else draw(*a), draw.positive(
            *b
        ) if op == "divide" else draw(*b)

    yield Case(f"{op}-{name}", getattr(go, op), BINARY[op], operands)
    if name in ("channels", "outer"):
        for which, gradient in enumerate((go.binary_primary_grad, go.binary_secondary_grad)):
            yield Case(
                f"{gradient.__name__}-{op}-{name}",
                functools.partial(gradient, op),
                functools.partial(torch_binary_gradient, op, which),
                lambda draw: (*operands(draw), draw(*torch.broadcast_shapes(a, b))),
            )


def torch_clip(x, low, high):
    """Not clamp, which gives x none of the gradient where it equals a bound, or only half."""
    raised = x if low is None else torch.where(x < low, low, x)
    return torch.where(raised > high, high, raised)


def cases():
    for op, truth in UNARY.items():
        yield Case(op, getattr(go, op), truth, lambda draw: (draw(7, 301, scale=2),))
    for op in ("log", "sqrt"):
        yield Case(op, getattr(go, op), getattr(torch, op), lambda draw: (draw.positive(5, 77),))
    for op in BINARY:
        for name, shapes in BROADCASTS.items():
            yield from binary_cases(op, name, *shapes)
    yield Case(
        "gelu-tanh",
        lambda x: go.gelu(x, "tanh"),
        lambda x: F.gelu(x, approximate="tanh"),
        normal((500,)),
    )
    for name, bounds, shape in [("clip", (-0.5, 1), (9, 40)), ("clip-above", (None, 0.25), (99,))]:
        ours, truth = (lambda x, f=f, b=bounds: f(x, *b) for f in (go.clip, torch_clip))
        yield Case(name, ours, truth, normal(shape))
    yield Case("clip-between-arrays", go.clip, torch_clip, normal((9, 40), (40,), (9, 1)))
    yield Case("relu_grad", go.relu_grad, lambda x, dy: dy * (x > 0), normal((3, 700), (3, 700)))
    yield Case(
        "where",
        lambda a, b: go.where(go.subtract(a, b) > 0, a, go.multiply(b, b)),
        lambda a, b: torch.where(a > b, a, b * b),
        normal((6, 1, 20), (7, 20)),
    )
    yield Case(
        "mixed-orders",
        go.multiply,
        torch.mul,
        lambda draw: (draw(2, 35, 9, 11), channels_last(draw(2, 35, 9, 11))),
    )

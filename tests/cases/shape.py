import functools

import numpy as np
import torch
import torch.nn.functional as F

import gpuops as go

from .case import Case, normal

REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
AXES = {
    "all": ((7, 9, 1100), (0, 1, 2)),
    "first": ((2500, 3, 11), (0,)),
    "last": ((6, 5, 21), (-1,)),
    "outer": ((40, 13, 6, 50), (0, 2, 3)),
    "middle": ((3, 70, 1500), (1,)),
}


def cases():
    for op, truth in REDUCTIONS.items():
        for name, (shape, axes) in AXES.items():
            keep = name == "last"
            yield Case(
                f"{op}-{name}",
                functools.partial(getattr(go, op), axis=axes, keepdims=keep),
                functools.partial(truth, dim=axes, keepdim=keep),
                lambda draw, shape=shape: (draw(*shape) + 0.25,),
            )
    x = normal((4, 5, 18))
    for axis in (None, 0, -1):
        ours, truth = (
            functools.partial(go.argmax, axis=axis),
            functools.partial(torch.argmax, dim=axis),
        )
        yield Case(f"argmax-{axis}", ours, truth, x)
    yield Case(
        "transpose-reshape",
        lambda x: go.reshape(go.transpose(x, (2, 0, 1)), (-1, 10)),
        lambda x: x.permute(2, 0, 1).reshape(-1, 10),
        x,
    )
    yield Case(
        "index",
        lambda x: go.asarray(x)[1, None, ::-2, 3:11:3],
        lambda x: x[1, None].flip(1)[:, ::2, 3:11:3],
        x,
    )
    yield Case(
        "broadcast_to",
        lambda x: go.broadcast_to(x, (3, 4, 5)),
        lambda x: x.expand(3, 4, 5),
        normal((4, 1)),
    )
    yield Case(
        "concatenate",
        lambda *parts: go.concatenate(parts, 1),
        lambda *parts: torch.cat(parts, 1),
        normal((3, 2, 5), (3, 0, 5), (3, 7, 5)),
    )
    yield Case(
        "pad",
        lambda x: go.pad(x, [(0, 1), (2, 0), (3, 4)], constant_values=1.5),
        lambda x: F.pad(x, (3, 4, 2, 0, 0, 1), value=1.5),
        x,
    )
    yield Case(
        "pad-reflect",
        lambda x: go.pad(x, [(0, 0), (0, 0), (3, 4)], "reflect"),
        lambda x: F.pad(x, (3, 4), "reflect"),
        x,
    )
    indices = np.array([[3, -1, 0], [3, 3, 1]])
    for axis in range(3):
        yield Case(
            f"take-{axis}",
            functools.partial(go.take, axis=axis),
            lambda x, indices, axis=axis: x[(slice(None),) * axis + (indices,)],
            lambda draw: (draw(4, 5, 18), indices),
        )
    yield Case("take-flat", go.take, torch.take, lambda draw: (draw(4, 5), indices))

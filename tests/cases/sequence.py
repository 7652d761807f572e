import functools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import gpuops as go

from .case import Case

GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


class Network(NamedTuple):
    cell: str
    steps: int
    batch: int
    features: int
    hidden: int
    layers: int = 1
    bidirectional: bool = False
    projection: int = 0
    bias: bool = True
    ragged: bool = False
    has_state: bool = False
    batch_first: bool = False

    def args(self, draw):
        directions = 1 + self.bidirectional
        rows, size = GATES[self.cell] * self.hidden, self.projection or self.hidden
        weights = []
        for index in range(self.layers * directions):
            features = self.features if index < directions else directions * size
            shapes = [(rows, features), (rows, size), *[(rows,)] * (2 * self.bias)]
            shapes += [(size, self.hidden)] * bool(self.projection)
            weights.append([draw(*shape, scale=0.7 / np.sqrt(shape[-1])) for shape in shapes])
        state = None
        if self.has_state:
            h, c = draw(len(weights), self.batch, size), draw(len(weights), self.batch, self.hidden)
            state = (h, c) if self.cell == "lstm" else h
        lengths = draw.integers(0, self.steps + 1, self.batch) if self.ragged else None
        shape = (self.batch, self.steps) if self.batch_first else (self.steps, self.batch)
        return draw(*shape, self.features), weights, state, lengths

    def ours(self, x, weights, state, lengths, **options):
        op = {"lstm": go.lstm, "gru": go.gru}.get(self.cell)
        op = op or functools.partial(go.rnn, nonlinearity=self.cell)
        options |= dict(bidirectional=self.bidirectional, batch_first=self.batch_first)
        return op(x, weights, state, lengths=lengths, **options)

    def truth(self, x, weights, state, lengths):
        """Sample by sample, since PyTorch's packed sequences cannot be empty."""
        x = x.transpose(0, 1) if self.batch_first else x
        sizes = [self.projection or self.hidden, self.hidden][: 1 + (self.cell == "lstm")]
        if state is None:
            state = [x.new_zeros(len(weights), self.batch, size) for size in sizes]
        elif self.cell != "lstm":
            state = [state]
        op = getattr(torch, self.cell if GATES[self.cell] > 1 else f"rnn_{self.cell}")
        flat = [array for entry in weights for array in entry]
        samples = []
        for index in range(self.batch):
            length = self.steps if lengths is None else int(lengths[index])
            own = [part[:, index : index + 1] for part in state]
            y = x.new_zeros(0, 1, sizes[0] * (1 + self.bidirectional))
            if length:
                start = own if self.cell == "lstm" else own[0]
                with torch.backends.mkldnn.flags(enabled=False):
                    y, *own = op(
                        x[:length, index : index + 1], start, flat, self.bias, self.layers, 0.0,
                        True, self.bidirectional, False,
                    )  # fmt: skip
            samples.append([F.pad(y, (0, 0, 0, 0, 0, self.steps - length)), *own])
        y, *final = (torch.cat(parts, 1) for parts in zip(*samples, strict=True))
        return y.transpose(0, 1) if self.batch_first else y, final


NETWORKS = {
    f"{cell}-{name}": Network(cell, *sizes, **options)
    for cell in GATES
    for name, (sizes, options) in {
        "plain": ((6, 3, 5, 7), {}),
        "one-step": ((1, 1, 1, 1), dict(bias=False, has_state=True)),
        "ragged": ((9, 11, 6, 19), dict(ragged=True, bidirectional=True, has_state=True)),
        "deep": ((5, 4, 3, 16), dict(layers=3, bidirectional=True, batch_first=True, ragged=True)),
        "wide": ((7, 9, 20, 150), dict(ragged=True, has_state=True)),
    }.items()
} | {
    "lstm-projected": Network("lstm", 6, 5, 4, 21, 2, True, 9, ragged=True, has_state=True),
    "lstm-projected-wide": Network("lstm", 5, 6, 8, 200, projection=70, bias=False, ragged=True),
}

# name: (frames, batch, classes, most labels, scale of the logits, options)
CTC = {
    "mean": (20, 5, 7, 6, 1, {}),
    "sum": (33, 3, 37, 16, 3, dict(reduction="sum", blank=36)),
    "none": (12, 4, 4, 5, 1, dict(reduction="none", blank=2)),
    "long": (300, 3, 29, 70, 2, {}),
    "many-classes": (10, 2, 1000, 3, 4, {}),
    "confident": (40, 4, 6, 9, 20, {}),
    "some-impossible": (9, 8, 3, 8, 1, dict(zero_infinity=True)),
}


def ctc_args(draw, frames, batch, classes, labels, scale, options, concatenated):
    targets = draw.integers(0, classes - 1, batch, labels)
    targets += targets >= options.get("blank", 0)
    target_lengths = draw.integers(0, labels + 1, batch)
    target_lengths[0] = labels
    shortest = 1 if options.get("zero_infinity") else 2 * labels
    input_lengths = draw.integers(shortest, frames + 1, batch)
    if concatenated:
        targets = targets[np.arange(labels) < target_lengths[:, None]]
    return draw(frames, batch, classes, scale=scale), targets, input_lengths, target_lengths


def torch_ctc(logits, *labels, **options):
    # PyTorch has no CTC for halves, and its gradient is right only behind log_softmax.
    wide = logits if logits.dtype == torch.float64 else logits.float()
    return F.ctc_loss(wide.log_softmax(2), *labels, **options).to(logits.dtype)


def cases():
    for name, network in NETWORKS.items():
        yield Case(f"recurrent-{name}", network.ours, network.truth, network.args, True)
    for name, row in CTC.items():
        for concatenated in (False, True):
            yield Case(
                f"ctc_loss-{name}" + "-concatenated" * concatenated,
                functools.partial(go.ctc_loss, **row[-1]),
                functools.partial(torch_ctc, **row[-1]),
                lambda draw, row=row, flag=concatenated: ctc_args(draw, *row, flag),
                True,
                float32_gradient_tolerance=1e-4,
            )

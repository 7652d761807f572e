"""One recurrent layer, forward and with every gradient."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gpuops as go
import harness
from harness import Case, leaves, normal, on_gpu, place_as_asked, tensor_as_asked


class Layer(NamedTuple):
    cell: str
    hidden: int
    batch: int
    steps: int = 50
    ragged: bool = False
    bidirectional: bool = False


LAYERS = [
    layer
    for cell in ("lstm", "gru", "rnn")
    for layer in [
        Layer(cell, 64, 32, 56, ragged=True, bidirectional=True),
        Layer(cell, 128, 1, 100),
        Layer(cell, 256, 16, bidirectional=True),
        Layer(cell, 256, 64, ragged=True),
        Layer(cell, 512, 4, ragged=True, bidirectional=True),
        Layer(cell, 1024, 32, 25),
    ]
]


def run_module(module: Any, x: torch.Tensor, lengths: torch.Tensor | None) -> torch.Tensor:
    if lengths is None:
        y: torch.Tensor = module(x)[0]
        return y
    packed = module(pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
    return pad_packed_sequence(packed, total_length=len(x))[0]


def case(layer: Layer, rng: np.random.Generator) -> Case:
    cell, hidden, batch, steps, ragged, bidirectional = layer
    batch *= harness.BATCH_FACTOR
    torch.manual_seed(0)
    module = getattr(torch.nn, cell.upper())(hidden, hidden, bidirectional=bidirectional)
    weights = go.tree_map(lambda parameter: parameter.detach().numpy().copy(), module.all_weights)
    x, dy = (
        normal(rng, steps, batch, hidden),
        normal(rng, steps, batch, hidden * (1 + bidirectional)),
    )
    lengths = rng.integers(steps // 3, steps + 1, batch) if ragged else None

    def ours(x: Any, weights: Any, lengths: Any, dy: Any) -> Any:
        def forward(x: Any, weights: Any) -> Any:
            return getattr(go, cell)(x, weights, lengths=lengths, bidirectional=bidirectional)[0]

        y, pullback = go.vjp(forward, x, weights)
        return y, pullback(dy)

    torch_x, torch_dy = tensor_as_asked(x).requires_grad_(), tensor_as_asked(dy)
    module.to(torch_x.device, torch_x.dtype)
    x, weights, dy = place_as_asked((x, weights, dy))
    torch_lengths = torch.tensor(lengths) if ragged else None
    inputs = [torch_x, *leaves(module.all_weights)]

    def peer() -> Any:
        y = run_module(module, torch_x, torch_lengths)
        return y, torch.autograd.grad(y, inputs, torch_dy)

    compiled = go.compile(ours, tune=on_gpu())
    cells = steps * batch if lengths is None else int(lengths.sum())
    return Case(
        f"{cell} h{hidden} n{batch} t{steps}"
        + " ragged" * ragged
        + " bidirectional" * bidirectional,
        {
            "eager": lambda: ours(x, weights, lengths, dy),
            "compiled": lambda: compiled(x, weights, lengths, dy),
        },
        {"PyTorch": peer},
        6 * cells * sum(array.size for array in leaves(weights) if array.ndim == 2),
    )


def cases(rng: np.random.Generator, drawn: bool) -> Iterator[Case]:
    for layer in LAYERS:
        if drawn:
            hidden, batch = int(2 ** rng.uniform(6, 10)), round(2 ** rng.uniform(0, 6))
            layer = layer._replace(hidden=hidden, batch=batch, steps=int(rng.integers(20, 80)))
        yield case(layer, rng)

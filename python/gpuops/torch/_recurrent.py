"""PyTorch's recurrent layers."""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import gpuops as go

from ._bridge import autocast, follow_threads, ours, takes, theirs, without_derivative

_OPS: dict[str, Callable[..., Any]] = {
    "lstm": go.lstm,
    "gru": go.gru,
    "rnn_tanh": go.rnn,
    "rnn_relu": functools.partial(go.rnn, nonlinearity="relu"),
}


class _Ticket(np.ndarray[Any, Any]):
    """A number in a saved tensor, which keeps a pullback alive for as long as PyTorch keeps it.

    So the pullback's memory goes after the backward pass, or at once under checkpointing.
    """

    pullback: Callable[[Any], Any]


_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Any], *arrays: torch.Tensor) -> Any:
        follow_threads()
        results, pullback = go.vjp(run, *map(ours, arrays))
        ticket = np.array([next(_numbers)]).view(_Ticket)
        ticket.pullback = pullback
        _tickets[int(ticket[0])] = ticket
        ctx.run = run
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(torch.from_numpy(ticket), *arrays)
        return tuple(map(theirs, results))

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        follow_threads()
        number, *arrays = ctx.saved_tensors
        # A hook that moved the saved tensors has let the pullback go.
        ticket = _tickets.get(int(number))
        pullback = go.vjp(ctx.run, *map(ours, arrays))[1] if ticket is None else ticket.pullback
        gradients = pullback([ours(cotangent) for cotangent in cotangents])
        return None, *(
            without_derivative("a recurrent layer", theirs(gradient), *arrays, *cotangents)
            for gradient in gradients
        )


def _run(name: str, states: int, entries: int, options: dict[str, Any], x: Any, *rest: Any) -> Any:
    size = (len(rest) - states) // entries
    weights = [rest[first : first + size] for first in range(states, len(rest), size)]
    y, state = _OPS[name](x, weights, rest[:2] if states == 2 else rest[0], **options)
    return (y, *state) if states == 2 else (y, state)


def recur(name: str, x: torch.Tensor, *arguments: Any) -> Any:
    """Stands in for ``torch.lstm`` and its kin, of padded or of packed sequences."""
    is_packed = x.ndim == 2
    batch_sizes = arguments[0] if is_packed else None
    state, weights, _, layers, dropout, training, bidirectional = arguments[is_packed:][:7]
    state = list(state) if name == "lstm" else [state]
    x, *rest = autocast([x, *state, *weights])
    # Only a large layer waits for arithmetic, and so gains from TF32.
    units, width = state[0].shape[-1], state[-1].shape[-1]
    is_large = units != width or state[0][: 1 + bidirectional].numel() * width > 2**24
    if not takes([x, *rest], may_use_tf32=is_large):
        return NotImplemented

    options = {"bidirectional": bidirectional}
    if training and dropout > 0 and layers > 1:
        # From PyTorch's generator, so that seeding and checkpointing work as usual.
        options |= {"dropout": dropout, "seed": int(torch.randint(2**62, (), device="cpu"))}
    if batch_sizes is None:
        options["batch_first"] = arguments[7]
    else:
        is_real = np.arange(int(batch_sizes[0])) < batch_sizes.numpy()[:, None]
        rows = torch.from_numpy(np.flatnonzero(is_real)).to(x.device)
        options["lengths"] = is_real.sum(0)
        x = (
            x.new_empty(is_real.size, x.shape[1])
            .index_copy_(0, rows, x)
            .unflatten(0, is_real.shape)
        )
    run = functools.partial(_run, name, len(state), layers * (1 + bidirectional), options)
    y, *state = _Recurrence.apply(run, x, *rest)
    if batch_sizes is not None:
        return y.flatten(0, 1).index_select(0, rows), *state
    # PyTorch's y is time-major in memory whatever x is, and ours follows x.
    y = y.transpose(0, 1).contiguous().transpose(0, 1) if arguments[7] else y.contiguous()
    return y, *state

"""PyTorch's CTC loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import gpuops as go

from ._bridge import follow_threads, ours, takes, theirs, without_derivative


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss_of: Callable[[Any], Any], log_probs: torch.Tensor) -> torch.Tensor:
        loss, pullback = go.vjp(loss_of, ours(log_probs))
        # Each sample's part of this is then scaled by its own cotangent.
        (gradient,) = pullback(np.ones(loss.shape, loss.dtype))
        ctx.save_for_backward(log_probs, theirs(gradient))
        return theirs(loss)

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> Any:
        log_probs, gradient = ctx.saved_tensors
        scaled = gradient * cotangent.reshape(-1, 1)
        return None, without_derivative("ctc_loss", scaled, log_probs)


def _integers(values: Any) -> Any:
    return ours(values.long()) if isinstance(values, torch.Tensor) else np.array(values, np.int64)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: Any = "mean",
    zero_infinity: bool = False,
) -> torch.Tensor:
    """``torch.nn.functional.ctc_loss``, which here also takes raw logits.

    A label that is out of range is a ValueError, and a sample with no alignment has gradient 0
    where PyTorch gives NaN.
    """
    if torch.is_autocast_enabled(log_probs.device.type) and log_probs.dtype != torch.float64:
        with torch.autocast(log_probs.device.type, enabled=False):
            rest = targets, input_lengths, target_lengths, blank, reduction, zero_infinity
            loss: torch.Tensor = ctc_loss(log_probs.float(), *rest)
            return loss
    if not takes([log_probs], may_use_tf32=False):
        return torch.nn.functional.ctc_loss(
            log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity
        )
    follow_threads()
    is_batched = log_probs.ndim != 2
    labels = _integers(targets if is_batched else targets.reshape(1, -1))
    lengths = [_integers(each).reshape(-1) for each in (input_lengths, target_lengths)]

    def loss_of(logits: Any) -> Any:
        options = {"blank": blank, "reduction": reduction, "zero_infinity": zero_infinity}
        return go.ctc_loss(logits, labels, *lengths, **options)

    batch = log_probs if is_batched else log_probs.unsqueeze(1)
    if torch.is_grad_enabled() and batch.requires_grad:
        loss = _Loss.apply(loss_of, batch)
    else:
        loss = theirs(loss_of(ours(batch)))
    return loss if is_batched else loss.reshape(())

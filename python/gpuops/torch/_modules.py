"""The modules. Each runs PyTorch's own ``forward``, and replaces only the call at its heart.

So arguments, checks, padding modes and unbatched input are all handled by PyTorch's code.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ._bridge import why_unreachable
from ._conv import conv, conv_transpose
from ._ctc import ctc_loss
from ._layers import batch_norm, max_pool2d
from ._recurrent import recur

# Each returns NotImplemented to leave a call to PyTorch.
_STAND_INS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.conv1d, torch.conv2d, torch.conv3d], conv),
    **dict.fromkeys(
        [torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d], conv_transpose
    ),
    **{
        getattr(torch, name): functools.partial(recur, name)
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
    nn.functional.ctc_loss: ctc_loss,
    nn.functional.batch_norm: batch_norm,
    nn.functional.max_pool2d: max_pool2d,
}


class _Redirection(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        stand_in = _STAND_INS.get(func)
        result = stand_in(*args, **(kwargs or {})) if stand_in else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result


class _Accelerated(nn.Module):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with _Redirection():
            return super().forward(*args, **kwargs)


# torch.compile treats a recurrent module as opaque, and fails on its super().
_uncompiled_forward = torch.compiler.disable(_Accelerated.forward)  # type: ignore[no-untyped-call]


class Conv1d(_Accelerated, nn.Conv1d):
    """``torch.nn.Conv1d``, computed by gpuops."""


class Conv2d(_Accelerated, nn.Conv2d):
    """``torch.nn.Conv2d``, computed by gpuops."""


class Conv3d(_Accelerated, nn.Conv3d):
    """``torch.nn.Conv3d``, computed by gpuops."""


class ConvTranspose1d(_Accelerated, nn.ConvTranspose1d):
    """``torch.nn.ConvTranspose1d``, computed by gpuops."""


class ConvTranspose2d(_Accelerated, nn.ConvTranspose2d):
    """``torch.nn.ConvTranspose2d``, computed by gpuops."""


class ConvTranspose3d(_Accelerated, nn.ConvTranspose3d):
    """``torch.nn.ConvTranspose3d``, computed by gpuops."""


class BatchNorm2d(_Accelerated, nn.BatchNorm2d):
    """``torch.nn.BatchNorm2d``, computed by gpuops when it trains on the CPU."""


class MaxPool2d(_Accelerated, nn.MaxPool2d):
    """``torch.nn.MaxPool2d``, computed by gpuops on the CPU."""


class RNN(_Accelerated, nn.RNN):
    """``torch.nn.RNN``, computed by gpuops."""

    forward = _uncompiled_forward


class LSTM(_Accelerated, nn.LSTM):
    """``torch.nn.LSTM``, computed by gpuops."""

    forward = _uncompiled_forward


class GRU(_Accelerated, nn.GRU):
    """``torch.nn.GRU``, computed by gpuops."""

    forward = _uncompiled_forward


class CTCLoss(_Accelerated, nn.CTCLoss):
    """``torch.nn.CTCLoss``, computed by gpuops."""


_REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    kind.__bases__[1]: kind for kind in _Accelerated.__subclasses__()
}


def _obstacle(module: nn.Module) -> str | None:
    if type(module) not in _REPLACEMENTS:
        return f"{type(module).__name__} is a subclass, whose behaviour may be its own"
    if "forward" in vars(module):
        return "its forward has been replaced"
    return next(filter(None, (why_unreachable(p.device) for p in module.parameters())), None)


def accelerate[Model: nn.Module](model: Model) -> Model:
    """Makes gpuops compute each of the model's modules that has a namesake in ``gpuops.torch``.

    It changes the class of each such module in place and nothing else, and returns the model.
    ``report`` says what was changed. Anything but a ``torch.nn.Module`` is a TypeError.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: model must be a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if not _obstacle(module):
            module.__class__ = _REPLACEMENTS[type(module)]
    return model


def _status(module: nn.Module) -> str | None:
    if isinstance(module, _Accelerated):
        return "accelerated"
    if not issubclass(type(module), tuple(_REPLACEMENTS)):
        return None
    return f"left alone: {_obstacle(module) or 'accelerate has not been called on it'}"


def report(model: nn.Module) -> dict[str, str]:
    """For each module of a kind that gpuops has, by name: "accelerated", or why not."""
    return {name: status for name, module in model.named_modules() if (status := _status(module))}

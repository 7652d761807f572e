"""Drop-in PyTorch modules, and ``accelerate``, which puts them into a model that exists already."""

from ._ctc import ctc_loss
from ._modules import (
    GRU,
    LSTM,
    RNN,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    CTCLoss,
    accelerate,
    report,
)

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "CTCLoss",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "accelerate",
    "ctc_loss",
    "report",
]

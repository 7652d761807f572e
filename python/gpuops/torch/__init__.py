"""Drop-in PyTorch modules, and ``accelerate``, which puts them into a model that exists already."""

from ._ctc import ctc_loss
from ._modules import (
    GRU,
    LSTM,
    RNN,
    BatchNorm2d,
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    CTCLoss,
    MaxPool2d,
    accelerate,
    report,
)

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm2d",
    "CTCLoss",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "MaxPool2d",
    "accelerate",
    "ctc_loss",
    "report",
]

"""Between PyTorch's tensors and ours: which calls gpuops takes, and how the arrays cross."""

import ctypes
import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from .. import _native
from .._tensor import Tensor, asarray

# PyTorch has bfloat16 kernels for recent CPUs. Ours compute halves in float32.
_CPU_TYPES = (torch.float32, torch.float64)
_GPU_TYPES = (*_CPU_TYPES, torch.float16, torch.bfloat16)
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@functools.cache
def why_unreachable(device: torch.device) -> str | None:
    if device.type not in ("cpu", "cuda"):
        return f"gpuops cannot share memory with PyTorch's {device.type} device"
    try:
        _native.device_name(str(device) if device.type == "cuda" else "cpu")
    except _native.DeviceError as error:
        return str(error)
    return None


def takes(tensors: Iterable[torch.Tensor | None], may_use_tf32: bool = True) -> bool:
    """Whether gpuops can stand in for PyTorch, here and now, in a call on these arrays."""
    first, *others = (tensor for tensor in tensors if tensor is not None)
    if not torch.compiler.is_compiling() and (
        torch._C._get_tracing_state()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or (first.is_cuda and why_unreachable(first.device))
    ):
        return False
    if first.is_cuda:
        # Where PyTorch would use TF32 and gpuops may not, PyTorch is several times as fast.
        is_tf32 = may_use_tf32 and torch.backends.cudnn.allow_tf32 and first.dtype == torch.float32
        is_usable = first.dtype in _GPU_TYPES and (not is_tf32 or _native.get_tf32())
    else:
        is_usable = (
            first.is_cpu and first.dtype in _CPU_TYPES and not torch.is_autocast_enabled("cpu")
        )
    return (
        is_usable
        and not torch.compiler.is_exporting()
        and all(
            type(tensor) in (torch.Tensor, torch.nn.Parameter)
            and tensor.layout == torch.strided
            and tensor.dtype == first.dtype
            and tensor.device == first.device
            and not tensor.is_nested
            and tensor.numel() > 0
            for tensor in (first, *others)
        )
    )


def suggests_channels_last(tensor: torch.Tensor) -> bool:
    """Where sizes of 1 make both orders fit, PyTorch goes by the strides that they were given."""
    return (
        tensor.ndim in CHANNELS_LAST
        and tensor.stride(1) == 1
        and tensor.stride(0) >= tensor.stride(2) >= tensor.stride(-1) >= tensor.shape[1]
        and tensor.stride(2) > 1
    )


def memory_format_of(tensor: torch.Tensor) -> torch.memory_format:
    return CHANNELS_LAST[tensor.ndim] if suggests_channels_last(tensor) else torch.contiguous_format


def autocast(tensors: list[Any]) -> list[Any]:
    """As PyTorch would cast them for cuDNN."""
    if not tensors[0].is_cuda or not torch.is_autocast_enabled("cuda"):
        return tensors
    dtype = torch.get_autocast_dtype("cuda")
    return [t if t is None or t.dtype == torch.float64 else t.to(dtype) for t in tensors]


@functools.cache
def _share_threads() -> None:
    """Two pools that each spin after a job would take the cores from each other."""
    start_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if start_team:
        _native.use_openmp(ctypes.cast(start_team, ctypes.c_void_p).value or 0)


def follow_threads() -> None:
    _share_threads()
    if _native.get_num_threads() != torch.get_num_threads():
        _native.set_num_threads(torch.get_num_threads())


def ours(tensor: torch.Tensor | None) -> Any:
    """Without a copy. On a GPU the DLPack protocol orders the streams; the CPU needs less."""
    if tensor is None:
        return None
    value = (
        _native.import_dlpack(torch._C._to_dlpack(tensor.resolve_neg())) if tensor.is_cpu else None
    )
    return Tensor(value) if value else asarray(tensor)


def theirs(tensor: Tensor) -> torch.Tensor:
    if tensor._value.device == "cpu":
        return from_dlpack(_native.export_dlpack(tensor._value, False, None, None))
    return from_dlpack(tensor)


class _FirstDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: str, gradient: torch.Tensor, *sources: Any) -> torch.Tensor:
        ctx.op = op
        return gradient.view_as(gradient)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise _native.UnsupportedError(f"{ctx.op}: a second derivative is not available")


def without_derivative(op: str, gradient: torch.Tensor, *sources: Any) -> Any:
    """With ``create_graph``, a gradient that PyTorch took for a constant would silently give 0."""
    if not torch.is_grad_enabled():
        return gradient
    return _FirstDerivative.apply(op, gradient, *sources)

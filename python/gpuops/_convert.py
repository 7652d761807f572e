"""Turns whatever users pass as an array into something that the kernels can read."""

import contextlib
import reprlib
import sys
from typing import Any

import numpy as np

from . import _native
from ._tensor import DEFAULT_STREAM, Tensor
from ._tree import flatten

_DLPACK_CUDA = (2, 13)  # Plain and managed memory.
_MOST_AXES = 8

# The narrowest supported type that holds each of NumPy's other integer types.
_WIDER = {"int16": np.int32, "uint16": np.int32, "uint32": np.int64, "uint64": np.int64}
_SUPPORTED = "float32 float64 float16 bfloat16 int8 uint8 int32 int64 bool".split()  # noqa: SIM905


def normalize(obj: Any) -> tuple[Any, bool, bool]:
    """Returns a readable array, whether it counts as NumPy's, and whether its type is weak.

    The native module calls this for all but clean NumPy arrays, Tensors and Python numbers.
    """
    if isinstance(obj, np.ndarray | np.generic):
        return _clean(np.asarray(obj), obj), True, False
    if isinstance(obj, list | tuple | range):
        is_weak = _holds_python_numbers(obj)
        if _native.is_transforming() and any(isinstance(leaf, Tensor) for leaf in flatten(obj)[0]):
            value = _stack(obj)
            return value, value.is_like_numpy, False
        return _clean(np.asarray(obj), obj), True, is_weak
    if hasattr(obj, "__dlpack__"):
        # PyTorch refuses to export a parameter, and drops the negation that a view has pending.
        obj = obj.detach().resolve_neg() if hasattr(obj, "resolve_neg") else obj
        try:
            return (
                _native.import_dlpack(_capsule(obj)) or _clean(np.from_dlpack(obj), obj),
                False,
                False,
            )
        except RuntimeError as error:
            if isinstance(error, _native.DeviceError):
                raise
            raise TypeError(str(error)) from None
    return _clean(np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj), obj), False, False


def _stack(items: Any) -> _native.Value:
    """What NumPy would make of a list, if the list did not hold traced values."""
    values = [_native.inspect(item, "stack", "an item") for item in items]
    rows = [_native.reshape(Tensor(value), (1, *value.shape)) for value in values]
    return _native.inspect(_native.concatenate(rows, 0), "stack", "the result")


def _capsule(obj: Any) -> Any:
    is_cuda = hasattr(obj, "__dlpack_device__") and obj.__dlpack_device__()[0] in _DLPACK_CUDA
    options = {"stream": DEFAULT_STREAM} if is_cuda else {}
    # PyTorch exports only from the GPU that is current.
    is_torch = is_cuda and hasattr(obj, "resolve_neg")
    with sys.modules["torch"].cuda.device(obj.device) if is_torch else contextlib.nullcontext():
        try:
            return obj.__dlpack__(max_version=(1, 0), **options)
        except TypeError:  # The protocol's way to meet a producer from before DLPack 1.0.
            return obj.__dlpack__(**options)


def _holds_python_numbers(obj: Any) -> bool:
    """Refuses too deep a list, since NumPy can take for ever over one that contains itself."""
    for _ in range(_MOST_AXES + 1):
        if not isinstance(obj, list | tuple | range):
            return isinstance(obj, int | float)
        if not obj:
            return True
        obj = obj[0]
    raise ValueError(f"an array can have at most {_MOST_AXES} axes")


def _clean(array: np.ndarray[Any, Any], original: object) -> np.ndarray[Any, Any]:
    name = array.dtype.name
    if name not in _SUPPORTED and name not in _WIDER:
        shown = f"an array of {name}" if array is original else reprlib.repr(original)
        raise TypeError(f"expected an array of {', '.join(_SUPPORTED)}, got {shown}")
    if name == "uint64" and array.max(initial=0) > np.iinfo(np.int64).max:
        raise ValueError(f"{array.max()} does not fit in int64")
    dtype = np.dtype(_WIDER.get(name, array.dtype.type))
    is_aligned = array.flags.aligned and not any(step % dtype.itemsize for step in array.strides)
    return array.astype(dtype, copy=not is_aligned or array.size == 0)

"""The Tensor type, and the ways to make one."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import _native
from ._device import Device, device_name
from ._indexing import basic_index
from ._types import Array, ArrayLike, DTypeLike, Ints

_DLPACK_CPU = (1, 0)
DEFAULT_STREAM = 1  # DLPack's number for CUDA's legacy default stream, on which gpuops works.

# By the name of NumPy's ufunc. Python's operators on a NumPy array arrive as the first group.
OPERATORS: dict[str, Callable[..., Array]] = {
    "add": _native.add,
    "subtract": _native.subtract,
    "multiply": _native.multiply,
    "divide": _native.divide,
    "floor_divide": _native.floor_divide,
    "remainder": lambda a, b: _native.subtract(a, _native.multiply(_native.floor_divide(a, b), b)),
    "power": _native.power,
    "matmul": _native.matmul,
    "equal": _native.equal,
    "not_equal": _native.not_equal,
    "less": _native.less,
    "less_equal": _native.less_equal,
    "greater": lambda a, b: _native.less(b, a),
    "greater_equal": lambda a, b: _native.less_equal(b, a),
}
UFUNCS: dict[str, Callable[..., Array]] = OPERATORS | {
    "absolute": _native.abs,
    "arctan2": _native.arctan2,
    "exp": _native.exp,
    "log": _native.log,
    "maximum": _native.maximum,
    "minimum": _native.minimum,
    "negative": _native.negative,
    "sqrt": _native.sqrt,
    "square": lambda x: _native.multiply(x, x),
    "tanh": _native.tanh,
}


def _forward(name: str) -> Callable[["Tensor", ArrayLike], Any]:
    function = OPERATORS[name]
    return lambda self, other: NotImplemented if other is None else function(self, other)


def _reflected(name: str) -> Callable[["Tensor", ArrayLike], Any]:
    function = OPERATORS[name]
    return lambda self, other: function(other, self)


def _logical(function: Callable[..., Array]) -> Callable[["Tensor", ArrayLike], Any]:
    def method(self: "Tensor", other: ArrayLike) -> Array:
        for operand in (self, asarray(other)):
            if operand._value.dtype_name != "bool":
                raise TypeError(f"&, |, ^ and ~ take bool tensors, got {operand.dtype}")
        return function(self, other)

    return method


def _reduction(function: Callable[..., Array]) -> Callable[..., Any]:
    # `np.sum(tensor)` and its kin call these methods with `dtype` and `out`.
    def method(
        self: "Tensor",
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        dtype: DTypeLike = None,
        out: None = None,
    ) -> Array:
        if out is not None:
            raise TypeError("a Tensor's reductions take no `out`")
        return function(self if dtype is None else self.astype(dtype), axis, keepdims)

    return method


class Tensor:
    """An immutable array on some device. ``asarray`` makes one.

    It has NumPy's ``shape``, ``dtype``, ``ndim``, ``size`` and ``T``; its ``astype``, ``reshape``,
    ``transpose``, ``sum``, ``mean``, ``max``, ``min``, ``argmax`` and ``tolist``; its arithmetic,
    comparisons and basic indexing; and ``&``, ``|``, ``^`` and ``~`` for bools. It can be pickled,
    and leaves through ``np.asarray`` or DLPack.

    Inside ``compile``, ``grad`` and the other transforms, every array is a Tensor. Reading the
    contents of one that is traced or being differentiated is a TypeError.
    """

    __slots__ = ("__weakref__", "_value")

    def __init__(self, value: _native.Value) -> None:
        if type(value) is not _native.Value:
            raise TypeError("use gpuops.asarray to make a Tensor")
        self._value = value

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype

    @property
    def device(self) -> Device:
        """The ``Device`` on which it lives."""
        return Device(self._value.device)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return _native.transpose(self, None)

    def to(self, device: str | Device) -> "Tensor":
        """This tensor on ``device``. Nothing is copied if it is there already."""
        return asarray(self, device=device)

    def numpy(self) -> np.ndarray[Any, Any]:
        """The contents, without a copy if they are on the CPU or, read-only, on an Apple GPU."""
        return self._value.numpy()

    def item(self) -> Any:
        """The only element, as a Python number. Any other size is a ValueError."""
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def astype(self, dtype: DTypeLike) -> Any:
        return _native.astype(self, dtype)

    def reshape(self, *shape: Ints) -> Any:
        return _native.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Ints | None) -> Any:
        return _native.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    sum = _reduction(_native.sum)
    mean = _reduction(_native.mean)
    max = _reduction(_native.max)
    min = _reduction(_native.min)
    argmax = _reduction(_native.argmax)

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __eq__ = _forward("equal")
    __ne__ = _forward("not_equal")
    __and__ = __rand__ = _logical(_native.minimum)
    __or__ = __ror__ = _logical(_native.maximum)
    __xor__ = __rxor__ = _logical(_native.not_equal)
    __hash__ = None  # type: ignore[assignment]

    def __invert__(self) -> Any:
        return self ^ True

    def __neg__(self) -> Any:
        return _native.negative(self)

    def __pos__(self) -> "Tensor":
        return self

    def __abs__(self) -> Any:
        return _native.abs(self)

    def __getitem__(self, index: Any) -> Any:
        return basic_index(self, index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        if self._value.is_traced:
            return f"Tensor(traced, shape={self.shape}, dtype={self._value.dtype_name})"
        contents = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        shape = f", shape={self.shape}" if "..." in contents or not self.size else ""
        return f"Tensor({contents}{shape}, dtype={self.dtype}, device={self._value.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return asarray, (self.numpy(), None, self._value.device)

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self.numpy(), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, Tensor) for out in options.get("out", ())):
            raise TypeError("a Tensor cannot be written to")
        is_traced = any(isinstance(each, Tensor) and each._value.is_traced for each in inputs)
        ours = (UFUNCS if is_traced or _native.is_transforming() else OPERATORS).get(ufunc.__name__)
        if ours and method == "__call__" and not options:
            return ours(*inputs)
        arrays = [each.numpy() if isinstance(each, Tensor) else each for each in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _native.dlpack_device(self._value.device)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        own = self.__dlpack_device__()
        target = own if dl_device is None else tuple(dl_device)
        if target not in (own, _DLPACK_CPU):
            raise BufferError(f"cannot export to the DLPack device {dl_device}")
        if target == _DLPACK_CPU and stream is not None:
            raise BufferError("a tensor on the CPU takes no stream")
        if target != _DLPACK_CPU:
            stream = operator.index(stream or DEFAULT_STREAM)
        is_versioned = max_version is not None and max_version[0] >= 1
        return _native.export_dlpack(self._value.readable(), is_versioned, copy, stream)


class Argument(Tensor):
    """What a transformed function gets for a NumPy array.

    The plain function's ``x -= y`` would change the caller's array. Here it could not, so it is
    refused instead of being lost.
    """

    __slots__ = ()

    def _refuse(self, other: object) -> Any:
        raise TypeError(
            "an argument of a traced function cannot be changed in place; "
            "write `x = x - y` and return the new value"
        )

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = _refuse


def stand_in(value: _native.Value) -> Tensor:
    return Argument(value) if value.is_like_numpy and value.shape else Tensor(value)


def asarray(a: ArrayLike, dtype: DTypeLike = None, device: str | Device | None = None) -> Tensor:
    """``a`` as a Tensor, which shares its memory unless the type or the device changes.

    By default both stay as they are. ``dtype`` is anything that NumPy takes, or "bfloat16".
    """
    return Tensor(_native.asarray(a, dtype, device_name(device)))


def constant(a: ArrayLike, device: str | Device | None = None) -> Tensor:
    """An immutable copy of ``a``, on ``device`` or else where it is.

    Convolutions pack constant weights once, not at every call. A traced value is a TypeError.
    """
    return Tensor(_native.constant(a, device_name(device)))

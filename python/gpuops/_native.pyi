from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ._types import Array

version: str

class DeviceError(RuntimeError): ...
class UnsupportedError(NotImplementedError): ...

class Value:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def dtype_name(self) -> str: ...
    @property
    def device(self) -> str: ...
    @property
    def is_traced(self) -> bool: ...
    @property
    def is_like_numpy(self) -> bool: ...
    def numpy(self) -> np.ndarray[Any, Any]: ...
    def readable(self) -> Value: ...

_Flat: TypeAlias = Callable[[list[Value]], list[Any]]
_Node: TypeAlias = tuple[str, str, list[int], list[int]]

class Traced:
    def __init__(self, function: _Flat, arguments: list[Any], /) -> None: ...
    @property
    def sources(self) -> list[Any]: ...
    def run(self, inputs: list[Any], device: str | None, /) -> list[Any]: ...
    def explain(self, inputs: list[Any], device: str | None, /) -> tuple[str, list[str], int]: ...
    def time_algorithms(
        self, inputs: list[Any], device: str | None, only_new: bool, /
    ) -> list[tuple[tuple[Any, str, str, bool], float, int]]: ...
    def describe(self) -> tuple[list[str], list[int], list[_Node], list[int]]: ...

class Pullback:
    def __init__(self, function: _Flat, primals: list[Any], /) -> None: ...
    def results(self) -> list[Any]: ...
    def gradients(self, cotangents: list[Any], /) -> list[Any]: ...

def register_package(tensor: type, number: type, normalize: Callable[[Any], Any], /) -> None: ...
def asarray(a: object, dtype: object, device: str | None, /) -> Value: ...
def constant(a: object, device: str | None, /) -> Value: ...
def inspect(a: object, op: str, name: str, /) -> Value: ...
def import_dlpack(capsule: object, /) -> Value | None: ...
def export_dlpack(value: Value, is_versioned: bool, copy: bool | None, /) -> object: ...
def signature(arguments: list[Any], /) -> bytes: ...
def is_transforming() -> bool: ...
def backends() -> list[tuple[str, dict[str, str], str]]: ...
def device_name(name: str, /) -> str: ...
def supports(device: str, dtype: Any, /) -> bool: ...
def get_num_threads() -> int: ...
def set_num_threads(n: int, /) -> None: ...
def empty_cache() -> None: ...
def tuning_entries() -> dict[tuple[str, str], str]: ...
def record_tuning(entries: dict[tuple[str, str], str], /) -> None: ...
def clear_tuning() -> None: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def cap_instruction_set(name: str, /) -> None: ...
def force_lowering(forced: bool, /) -> None: ...
def cached_plans() -> int: ...
def idle_bytes() -> int: ...

# The ops take every argument by position. gpuops._ops has their full signatures.
_Op: TypeAlias = Callable[..., Array]
_OpWithResults: TypeAlias = Callable[..., tuple[Array, ...]]

abs: _Op
add: _Op
arctan2: _Op
argmax: _Op
astype: _Op
avg_pool: _Op
binary_primary_grad: _Op
binary_secondary_grad: _Op
broadcast_to: _Op
clip: _Op
concatenate: _Op
conv: _Op
conv_grad_input: _Op
conv_grad_weight: _Op
conv_transpose: _Op
cross_entropy: _Op
ctc_loss: _Op
dequantize: _Op
divide: _Op
dropout: _Op
equal: _Op
erf: _Op
exp: _Op
floor_divide: _Op
gelu: _Op
layer_norm: _Op
leaky_relu: _Op
less: _Op
less_equal: _Op
linear: _Op
log: _Op
log_softmax: _Op
matmul: _Op
max: _Op
max_pool: _Op
maximum: _Op
mean: _Op
min: _Op
minimum: _Op
multiply: _Op
negative: _Op
not_equal: _Op
pad: _Op
power: _Op
quantize: _Op
quantized_conv: _Op
relu: _Op
relu_grad: _Op
reshape: _Op
round: _Op
sigmoid: _Op
silu: _Op
slice: _Op
softmax: _Op
sqrt: _Op
stop_gradient: _Op
subtract: _Op
sum: _Op
take: _Op
tanh: _Op
transpose: _Op
where: _Op
batch_norm: _OpWithResults
gru: _OpWithResults
lstm: _OpWithResults
quantization_params: _OpWithResults
rnn: _OpWithResults

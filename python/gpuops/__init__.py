"""Fast convolution, recurrent layers, CTC loss and compiled graphs for Python training code.

An op takes NumPy arrays, Tensors, any DLPack or buffer object (PyTorch tensors included), lists and
Python numbers, and never writes to them. It returns NumPy arrays if every array that came in was
one, and otherwise Tensors. Where its description is silent, it means what it means in
``torch.nn.functional``, and a shape or reduction op what it means in NumPy.

Any op may raise these, and the first two name the op and the argument:

- ``ValueError``: a shape, axis or option does not fit, or big arrays are on two devices. Labels,
  lengths, indices and scales are checked at every call, compiled or not.
- ``TypeError``: an argument has a type that the op does not take, or two float types differ.
- ``UnsupportedError``: the call is valid, but this device cannot do it.
- ``DeviceError``: the device is missing or has failed.
- ``MemoryError``: memory has run out.
"""

from . import _convert, _native, _numbers
from ._algorithms import Algorithm, Timing, find_algorithms
from ._compile import Compiled, compile
from ._device import (
    Device,
    devices,
    empty_cache,
    get_num_threads,
    get_tf32,
    set_num_threads,
    set_tf32,
    synchronize,
)
from ._gradients import grad, stop_gradient, value_and_grad, vjp
from ._graph import Graph, trace
from ._native import DeviceError, UnsupportedError
from ._ops.conv import avg_pool, conv, conv_grad_input, conv_grad_weight, conv_transpose, max_pool
from ._ops.elementwise import (
    abs,
    add,
    arctan2,
    astype,
    binary_primary_grad,
    binary_secondary_grad,
    clip,
    divide,
    exp,
    gelu,
    leaky_relu,
    log,
    maximum,
    minimum,
    multiply,
    negative,
    power,
    relu,
    relu_grad,
    sigmoid,
    silu,
    sqrt,
    subtract,
    tanh,
    where,
)
from ._ops.layers import (
    batch_norm,
    cross_entropy,
    dropout,
    layer_norm,
    linear,
    log_softmax,
    matmul,
    softmax,
)
from ._ops.quantized import dequantize, quantization_params, quantize, quantized_conv
from ._ops.sequence import ctc_loss, gru, lstm, rnn
from ._ops.shape import (
    argmax,
    broadcast_to,
    concatenate,
    max,
    mean,
    min,
    pad,
    reshape,
    sum,
    take,
    transpose,
)
from ._tensor import Tensor, asarray, constant
from ._tree import tree_map
from ._tuning import load_tuning, save_tuning

_native.register_package(Tensor, _numbers.TracedNumber, _convert.normalize)

__version__ = _native.version
__all__ = [
    "Algorithm",
    "Compiled",
    "Device",
    "DeviceError",
    "Graph",
    "Tensor",
    "Timing",
    "UnsupportedError",
    "abs",
    "add",
    "arctan2",
    "argmax",
    "asarray",
    "astype",
    "avg_pool",
    "batch_norm",
    "binary_primary_grad",
    "binary_secondary_grad",
    "broadcast_to",
    "clip",
    "compile",
    "concatenate",
    "constant",
    "conv",
    "conv_grad_input",
    "conv_grad_weight",
    "conv_transpose",
    "cross_entropy",
    "ctc_loss",
    "dequantize",
    "devices",
    "divide",
    "dropout",
    "empty_cache",
    "exp",
    "find_algorithms",
    "gelu",
    "get_num_threads",
    "get_tf32",
    "grad",
    "gru",
    "layer_norm",
    "leaky_relu",
    "linear",
    "load_tuning",
    "log",
    "log_softmax",
    "lstm",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "negative",
    "pad",
    "power",
    "quantization_params",
    "quantize",
    "quantized_conv",
    "relu",
    "relu_grad",
    "reshape",
    "rnn",
    "save_tuning",
    "set_num_threads",
    "set_tf32",
    "sigmoid",
    "silu",
    "softmax",
    "sqrt",
    "stop_gradient",
    "subtract",
    "sum",
    "synchronize",
    "take",
    "tanh",
    "trace",
    "transpose",
    "tree_map",
    "value_and_grad",
    "vjp",
    "where",
]

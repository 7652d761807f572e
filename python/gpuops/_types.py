"""Names for the kinds of argument that ops share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from ._tensor import Tensor

#: A NumPy array, a Tensor, any DLPack or buffer object, a list or a Python number.
type ArrayLike = Any
#: A NumPy array if every array that came in was one, else a Tensor.
type Array = np.ndarray[Any, Any] | Tensor
#: Anything that ``numpy.dtype`` takes, or "bfloat16".
type DTypeLike = Any
#: One integer for all axes, or one for each.
type Ints = int | Sequence[int]
#: An integer, one integer or (start, end) pair for each axis, "valid" or "same".
type Padding = int | Sequence[int | Sequence[int]] | Literal["valid", "same"]
type Reduction = Literal["none", "mean", "sum"]

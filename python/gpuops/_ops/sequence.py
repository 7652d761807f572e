"""Recurrent layers and the CTC loss."""

from collections.abc import Sequence
from typing import Any, Literal

from .. import _native
from .._algorithms import Algorithm, algorithm_name
from .._numbers import as_seed
from .._types import Array, ArrayLike, Reduction

type Weights = Sequence[Sequence[ArrayLike]]


def lstm(
    x: ArrayLike,
    weights: Weights,
    state: tuple[ArrayLike, ArrayLike] | None = None,
    *,
    lengths: ArrayLike | None = None,
    bidirectional: bool = False,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: ArrayLike | None = None,
    algorithm: Algorithm | str | None = None,
) -> tuple[Array, tuple[Array, Array]]:
    """Runs an LSTM over x (T, N, features), or (N, T, features) with ``batch_first``.

    ``weights`` holds (w_ih, w_hh[, b_ih, b_hh][, w_hr]) for each layer and direction, exactly as
    PyTorch's ``all_weights`` does. With H hidden units, w_ih is (4 * H, the layer's inputs), w_hh
    is (4 * H, P) and each bias (4 * H,), for the gates i, f, g and o. P is H, unless there is a
    projection w_hr (P, H). ``state`` is h (layers * directions, N, P) and c (layers * directions,
    N, H), and defaults to zeros.

    Returns ``y, (h, c)``: y (T, N, directions * P), batch first if x is, and the state after each
    sample's last step.

    ``lengths`` (N,) may be unsorted and may be 0, and defaults to T. Past a length, x is never read
    and y is 0. ``dropout`` acts between layers, and ``algorithm`` is as for ``conv``. A length
    outside 0 to T is a ValueError, and so is dropout with no ``seed``, which is an integer.
    """
    y, h, c = _native.lstm(
        x, weights, () if state is None else state, lengths, bidirectional, batch_first, dropout,
        as_seed(seed), algorithm_name("lstm", "rnn", algorithm), "tanh",
    )  # fmt: skip
    return y, (h, c)


def gru(
    x: ArrayLike,
    weights: Weights,
    state: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    bidirectional: bool = False,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: ArrayLike | None = None,
    algorithm: Algorithm | str | None = None,
) -> tuple[Array, Array]:
    """As ``lstm``, for a GRU: the weights have 3 * H rows, for the gates r, z and n.

    The state is h alone, and there is no projection. Returns ``y, h``.
    """
    y, h = _native.gru(
        x, weights, () if state is None else (state,), lengths, bidirectional, batch_first, dropout,
        as_seed(seed), algorithm_name("gru", "rnn", algorithm), "tanh",
    )  # fmt: skip
    return y, h


def rnn(
    x: ArrayLike,
    weights: Weights,
    state: ArrayLike | None = None,
    *,
    lengths: ArrayLike | None = None,
    bidirectional: bool = False,
    batch_first: bool = False,
    dropout: float = 0.0,
    seed: ArrayLike | None = None,
    algorithm: Algorithm | str | None = None,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
) -> tuple[Array, Array]:
    """As ``gru``, for an Elman network: the weights have H rows.

    ``nonlinearity`` is "tanh" or "relu".
    """
    y, h = _native.rnn(
        x, weights, () if state is None else (state,), lengths, bidirectional, batch_first, dropout,
        as_seed(seed), algorithm_name("rnn", "rnn", algorithm), nonlinearity,
    )  # fmt: skip
    return y, h


def _padded(targets: Sequence[Any], blank: int) -> Sequence[Any]:
    """With blanks, so that a length that is too long is still an error."""
    sizes = {
        len(row) if isinstance(row, list | tuple) or getattr(row, "ndim", 0) > 0 else -1
        for row in targets
    }
    if len(sizes) < 2 or -1 in sizes:
        return targets
    return [[*row, *[blank] * (max(sizes) - len(row))] for row in targets]


def ctc_loss(
    logits: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike,
    target_lengths: ArrayLike,
    *,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
    algorithm: Algorithm | str | None = None,
) -> Array:
    """The CTC loss of logits (T, N, classes), which may also be log-probabilities.

    ``targets`` is padded to (N, S), is all targets in a row, or is a list of N targets. Both
    lengths are (N,). ``algorithm`` is as for ``conv``.

    ``reduction`` is "none" for (N,), or "sum" or "mean" for a scalar. "mean" divides each loss by
    its target's length before it averages. A sample with no alignment has loss +inf, or 0 with
    ``zero_infinity``, and either way a gradient of 0.

    It is a ValueError if a label is out of range or is the blank, if an input length is over T, or
    if the target lengths do not fit ``targets``.
    """
    name = algorithm_name("ctc_loss", "ctc_loss", algorithm)
    if isinstance(targets, list | tuple):
        targets = _padded(targets, blank)
    return _native.ctc_loss(
        logits, targets, input_lengths, target_lengths, blank, reduction, zero_infinity, name
    )

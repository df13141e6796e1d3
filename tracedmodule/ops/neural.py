"""Normalisation, attention and recurrence, kept whole so that passes and fast kernels can see them."""

from __future__ import annotations

from tracedmodule.ops.dtypes import BOOL, FLOAT
from tracedmodule.ops.kinds import OwnTensor, Tensor
from tracedmodule.ops.rules import (
    axis_index,
    broadcast,
    broadcasts_to,
    is_multiple,
    one_of,
    require,
    same_shape,
    same_size,
    static,
)
from tracedmodule.ops.table import Rounding, op
from tracedmodule.ops.types import Shape


def _all_shaped(shape: Shape, *tensors: Tensor | None) -> None:
    for tensor in tensors:
        if tensor is not None:
            same_shape(shape, tensor.shape, "the sizes of the input and the weights")


def _per_channel(x: Tensor, *tensors: Tensor | None) -> Tensor:
    require(x.rank >= 2, "it needs a batch axis and a channel axis")
    _all_shaped(x.shape[1:2], *tensors)
    return x


@op(accepts=FLOAT, rounding=Rounding.CANCELS)
def batch_norm(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with vectors that run along axis 1."""
    return _per_channel(x, mean, var, weight, bias)


@op(accepts=FLOAT, rounding=Rounding.CANCELS)
def group_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, groups: int = 1, eps: float = 1e-5
) -> Tensor:
    """Standardise each sample's groups of channels, then scale and shift by vectors that run along axis 1."""
    _per_channel(x, weight, bias)
    require(groups > 0 and is_multiple(x.shape[1], groups), "the groups do not divide the channels")
    return x


@op(accepts=FLOAT, rounding=Rounding.CANCELS)
def layer_norm(
    x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, axis: int = -1, eps: float = 1e-5
) -> Tensor:
    """Standardise over `axis` and all later axes, then scale and shift by tensors of their shape."""
    _all_shaped(x.shape[axis_index(axis, x.rank) :], weight, bias)
    return x


@op(accepts=FLOAT, rounding=Rounding.STABLE)
def rms_norm(x: Tensor, weight: Tensor | None = None, axis: int = -1, eps: float = 1e-6) -> Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight`, over `axis` and all later axes."""
    _all_shaped(x.shape[axis_index(axis, x.rank) :], weight)
    return x


@op(accepts=FLOAT, rounding=Rounding.REORDERS)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: OwnTensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`, on tensors of one rank, shaped (..., heads, length, width).

    A bool mask is true where attention is allowed, and a float one has the query's dtype. `causal` allows key `j`
    for query `i` if `j <= i`. A query that is allowed no key gives zeros. `scale` defaults to `width ** -0.5`.
    Key and value may have fewer heads than the query: each then serves a run of neighbouring query heads.
    The axes before the heads broadcast.
    """
    require(2 <= query.rank == key.rank == value.rank, "query, key and value need one rank, of at least 2")
    same_size(query.shape[-1], key.shape[-1], "the widths of query and key")
    length = same_size(key.shape[-2], value.shape[-2], "the lengths of key and value")
    if query.rank > 2:
        heads = static(same_size(key.shape[-3], value.shape[-3], "the heads of key and value"))
        wanted = static(query.shape[-3])
        divides = heads is None or not wanted or (heads > 0 and wanted % heads == 0)
        require(divides, "the key's heads do not divide the query's")
    leading = (*broadcast(query.shape[:-3], key.shape[:-3], value.shape[:-3]), *query.shape[-3:-1])
    if mask is not None:
        require(mask.dtype in (BOOL, query.dtype), f"the mask must be bool or {query.dtype}")
        broadcasts_to(mask.shape, (*leading, length))
    return query.with_shape((*leading, value.shape[-1]))


def _recurrence(gates: int, x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, *biases: Tensor | None) -> Shape:
    """The batch size, the size of `h`, and the size of one gate."""
    require(x.rank == 3 and h.rank == w_ih.rank == w_hh.rank == 2, "it needs a sequence of rank 3 and three matrices")
    rows = same_size(w_ih.shape[0], w_hh.shape[0], "the rows of the weights")
    require(is_multiple(rows, gates), f"the weights need {gates} blocks of rows")
    same_size(x.shape[2], w_ih.shape[1], "the numbers of input features")
    _all_shaped((rows,), *biases)
    batch = same_size(x.shape[1], h.shape[0], "the batch sizes")
    return batch, same_size(h.shape[1], w_hh.shape[1], "the hidden sizes"), None if rows is None else rows // gates


def _states(x: Tensor, batch: int | None, width: int | None, gate: int | None) -> tuple[Tensor, Tensor]:
    width = same_size(width, gate, "the hidden sizes")
    return x.with_shape((x.shape[0], batch, width)), x.with_shape((batch, width))


@op(accepts=FLOAT, rounding=Rounding.REORDERS)
def rnn(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    reverse: bool = False,
    activation: str = "tanh",
) -> tuple[Tensor, Tensor]:
    """One layer and direction of torch's RNN on (length, batch, features): every step's state, and the final one."""
    one_of("activation", activation, "tanh", "relu")
    return _states(x, *_recurrence(1, x, h, w_ih, w_hh, b_ih, b_hh))


@op(accepts=FLOAT, rounding=Rounding.REORDERS)
def gru(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """As `rnn`, for torch's GRU, whose gates are ordered r, z, n."""
    return _states(x, *_recurrence(3, x, h, w_ih, w_hh, b_ih, b_hh))


@op(accepts=FLOAT, rounding=Rounding.REORDERS)
def lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
    w_hr: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `rnn`, for torch's LSTM, with the final `c` too. Gates are ordered i, f, g, o, and `w_hr` projects `h`."""
    batch, width, gate = _recurrence(4, x, h, w_ih, w_hh, b_ih, b_hh)
    _all_shaped((width, gate), w_hr)
    cell = c.with_shape(same_shape(c.shape, (batch, gate), "the sizes of the cell state"))
    return *_states(x, batch, width, gate if w_hr is None else width), cell

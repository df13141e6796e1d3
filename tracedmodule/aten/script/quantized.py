"""Dynamically quantised layers: their weights are integers, and each call quantises its input by that input's range.

A quantised tensor is an `Instance` with `integers`, `scale` and `zero`. The last two may differ by row.
"""

from __future__ import annotations

from typing import Any

from tracedmodule.aten import packing
from tracedmodule.aten.dtypes import cast
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.script.numbers import Operation
from tracedmodule.aten.script.tensor_ops import call_aten
from tracedmodule.aten.script.values import Instance, ScriptValue, concrete
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import shaping
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, from_name

_SMALLEST_SCALE = 6.1e-5
_SCALE_OF_ZEROS = 0.1
_LARGEST_HALF = 65504.0


def _scale_and_zero(x: Any, levels: int) -> tuple[Any, Any]:
    """The map of the input's range, widened to include zero, onto the integers from 0 to `levels`."""
    low = cast(F.minimum(F.min(x), 0.0), FLOAT64)
    high = cast(F.maximum(F.max(x), 0.0), FLOAT64)
    exact = F.divide(F.subtract(high, low), float(levels))
    exact = F.where(F.equal(exact, 0.0), _SCALE_OF_ZEROS, exact)
    zero = F.clip(F.round(F.divide(F.negative(low), exact)), 0.0, float(levels))
    return cast(F.maximum(exact, _SMALLEST_SCALE), FLOAT32), cast(zero, FLOAT32)


def _column(vector: Tensor) -> Any:
    return shaping.reshape(cast(vector.value, FLOAT32), [-1, 1])


def _steps(weight: Instance) -> Any:
    return F.subtract(cast(weight.get("integers").value, FLOAT32), _column(weight.get("zero")))


def linear_dynamic(x: Tensor, packed: Instance, reduce_range: ScriptValue = False) -> Tensor:
    weight, bias = packed.get("weight"), packed.get("bias")
    if isinstance(weight, Tensor):
        return _linear_half(x, packed)
    if x.type.dtype != FLOAT32:
        raise Unsupported(f"a quantised layer takes float32, not {x.type}")
    scale, zero = _scale_and_zero(x.value, 127 if concrete(reduce_range) else 255)
    levels = F.clip(F.add(F.round(F.multiply(x.value, F.divide(1.0, scale))), zero), 0.0, 255.0)
    products = F.linear(F.subtract(levels, zero), _steps(weight))
    y = F.multiply(products, F.multiply(cast(weight.get("scale").value, FLOAT32), scale))
    return Tensor(y if bias is None else F.add(y, bias.value), contiguous=True)


def _linear_half(x: Tensor, packed: Instance) -> Tensor:
    weight = F.clip(cast(packed.get("weight").value, FLOAT32), -_LARGEST_HALF, _LARGEST_HALF)
    rounded = Tensor(cast(cast(weight, from_name("float16")), FLOAT32))
    result: Tensor = call_aten("linear", (x, rounded, packed.get("bias")))
    return result


def _pack(weight: ScriptValue, bias: ScriptValue = None) -> Instance:
    return Instance(None, {"weight": weight, "bias": bias})


def _unpack(packed: Instance) -> tuple[ScriptValue, ScriptValue]:
    return packed.get("weight"), packed.get("bias")


def _lookup(packed: Instance, indices: Tensor, *options: ScriptValue, **named: ScriptValue) -> Tensor:
    """Only the rows that are looked up become floats."""
    weight = packed.get("weight")
    tables = weight.get("integers").value, _column(weight.get("zero")), _column(weight.get("scale"))
    rows, zero, scale = (cast(F.take(table, indices.value, 0), FLOAT32) for table in tables)
    return Tensor(F.subtract(F.multiply(rows, scale), F.multiply(zero, scale)), contiguous=True)


def _cell(name: str) -> Operation:
    """A recurrent cell, from the gates that its two quantised layers give."""

    def operation(x: Tensor, hidden: ScriptValue, of_input: Instance, of_hidden: Instance, *biases: Any) -> ScriptValue:
        return step(name, linear_dynamic(x, of_input, True), hidden, of_hidden, True)

    return operation


def step(name: str, from_input: Tensor, hidden: ScriptValue, packed: Instance, reduce_range: bool) -> ScriptValue:
    """One step of a recurrent layer, whose input has been through its layer already."""
    if name == "lstm":
        h, c = hidden.items()
        gates = F.add(from_input.value, linear_dynamic(h, packed, reduce_range).value)
        enter, keep, new, show = _chunks(gates, 4)
        c = F.add(F.multiply(F.sigmoid(keep), c.value), F.multiply(F.sigmoid(enter), F.tanh(new)))
        return Tensor(F.multiply(F.sigmoid(show), F.tanh(c))), Tensor(c)
    from_hidden = linear_dynamic(hidden, packed, reduce_range).value
    if name != "gru":
        return Tensor((F.relu if name == "rnn_relu" else F.tanh)(F.add(from_input.value, from_hidden)))
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = _chunks(from_input.value, 3), _chunks(from_hidden, 3)
    new = F.tanh(F.add(x_new, F.multiply(F.sigmoid(F.add(x_reset, h_reset)), h_new)))
    return Tensor(F.add(F.multiply(F.subtract(hidden.value, new), F.sigmoid(F.add(x_keep, h_keep))), new))


def _chunks(gates: Any, count: int) -> list[Any]:
    return [part.value for part in call_aten("chunk", (Tensor(gates), count, -1)).items()]


OPS: dict[str, Operation] = {
    **dict.fromkeys(("quantized::linear_prepack", "quantized::linear_prepack_fp16"), _pack),
    **dict.fromkeys(("quantized::linear_unpack", "quantized::linear_unpack_fp16"), _unpack),
    **{f"quantized::quantized_{name}_cell_dynamic": _cell(name) for name in ("lstm", "gru", "rnn_relu", "rnn_tanh")},
    "quantized::linear_dynamic": linear_dynamic,
    "quantized::linear_dynamic_fp16": _linear_half,
    "quantized::linear_relu_dynamic": lambda *args: Tensor(F.relu(linear_dynamic(*args).value)),
    "quantized::embedding_bag_prepack": _pack,
    "quantized::embedding_byte": _lookup,
    "quantized::_step": step,  # this and the next are for `WRITTEN_IN_SCRIPT`
    "quantized::_occupancy": lambda batch_sizes, batch: Tensor(packing.occupancy(batch_sizes.value, batch)),
    "quantized::_unpacked": lambda data, occupied: Tensor(packing.unpacked(data.value, occupied.value)),
    "quantized::_packed": lambda padded, occupied: Tensor(packing.packed(padded.value, occupied.value)),
}

# The ops that need a loop, in TorchScript. A cell has `of_input`, `of_hidden` and `reduce_range`.
# Of a packed batch, a sequence that has ended is set to zero, so that it has no part in the range of a layer's input.
WRITTEN_IN_SCRIPT = b"""
def quantized_lstm(x, hx, cells, biased, layers, dropout, train, both_ways, batch_first, dtype=None, use_dynamic=False):
  y, last = __torch__.ops.layers("lstm", x, hx, cells, layers, dropout, train, both_ways, batch_first)
  return (y, torch.stack(last[0]), torch.stack(last[1]))

def quantized_gru(x, hx, cells, biased, layers, dropout, train, both_ways, batch_first):
  y, last = __torch__.ops.layers("gru", x, [hx], cells, layers, dropout, train, both_ways, batch_first)
  return (y, torch.stack(last[0]))

def quantized_lstm_packed(x, sizes, hx, cells, biased, count, dropout, train, both_ways, dtype=None, use_dynamic=False):
  y, last = __torch__.ops.packed_layers("lstm", x, sizes, hx, cells, count, dropout, train, both_ways)
  return (y, torch.stack(last[0]), torch.stack(last[1]))

def quantized_gru_packed(x, sizes, hx, cells, biased, layers, dropout, train, both_ways):
  y, last = __torch__.ops.packed_layers("gru", x, sizes, [hx], cells, layers, dropout, train, both_ways)
  return (y, torch.stack(last[0]))

def packed_layers(name, data, sizes, hx, cells, count, dropout, train, both_ways):
  occupied = ops.quantized._occupancy(sizes, torch.size(hx[0], 1))
  x = ops.quantized._unpacked(data, occupied)
  ended = torch.unsqueeze(torch.logical_not(occupied), 2)
  y, last = __torch__.ops.layers(name, x, hx, cells, count, dropout, train, both_ways, False, ended)
  return (ops.quantized._packed(y, occupied), last)

def layers(name, x, hx, cells, count, dropout, train, both_ways, batch_first, ended=None):
  if batch_first:
    x = torch.transpose(x, 0, 1)
  last = [[], []]
  for layer in range(count):
    if bool(layer):
      x = torch.dropout(x, dropout, train)
    outputs = []
    for backwards in range(torch.add(int(both_ways), 1)):
      number = torch.len(last[0])
      h = torch.select(hx[0], 0, number)
      c = torch.select(hx[-1], 0, number)
      if bool(backwards):
        flipped = ended
        if torch.__isnot__(ended, None):
          flipped = torch.flip(ended, [0])
        y, h, c = __torch__.ops.layer(name, torch.flip(x, [0]), h, c, cells[number], flipped)
        y = torch.flip(y, [0])
      else:
        y, h, c = __torch__.ops.layer(name, x, h, c, cells[number], ended)
      torch.append(outputs, y)
      torch.append(last[0], h)
      torch.append(last[1], c)
    x = torch.cat(outputs, 2)
  if batch_first:
    x = torch.transpose(x, 0, 1)
  return (x, last)

def layer(name, x, h, c, cell, ended):
  gates = ops.quantized.linear_dynamic(x, cell.of_input, cell.reduce_range)
  outputs = []
  for index in range(torch.len(gates)):
    row = torch.select(gates, 0, index)
    if torch.__is__(ended, None):
      h, c = __torch__.ops.advance(name, row, h, c, cell)
      torch.append(outputs, h)
    else:
      idle = torch.select(ended, 0, index)
      new_h, new_c = __torch__.ops.advance(name, row, torch.masked_fill(h, idle, 0.0), c, cell)
      h = torch.where(idle, h, new_h)
      c = torch.where(idle, c, new_c)
      torch.append(outputs, torch.masked_fill(h, idle, 0.0))
  return (torch.stack(outputs), h, c)

def advance(name, row, h, c, cell):
  if torch.eq(name, "lstm"):
    h, c = ops.quantized._step(name, row, [h, c], cell.of_hidden, cell.reduce_range)
  else:
    h = ops.quantized._step(name, row, h, cell.of_hidden, cell.reduce_range)
  return (h, c)
"""

"""Recurrent layers and their cells, and packed sequences."""

from typing import Any

import mezzo
from mezzo import Tensor
from mezzo.nn import functional as F
from mezzo.nn.utils.rnn import PackedSequence
from mezzo.onnx._forms.tools import (
    alike,
    composed,
    form,
    node,
    nodes,
    permuted,
    refuse_if,
    reshaped,
    value,
)

# For each of ONNX's gates, its place among PyTorch's.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}


def _reordered(op: str, weights: Tensor) -> Tensor:
    gates = weights.chunk(len(_GATES[op]))
    return mezzo.cat([gates[place] for place in _GATES[op]])


@form("run_recurrent")
def _run_recurrent(y: Any, mode: str, weights: Any, projections: Any, *rest: Any) -> Any:
    dropout, is_bidirectional, batch_first, input, hidden, cell, lengths = rest
    refuse_if(projections, "proj_size")
    refuse_if(dropout and len(weights) > 4 + 4 * is_bidirectional, "dropout between layers")
    op, _, nonlinearity = mode.partition("_")
    directions, width = 1 + is_bidirectional, weights[1].size(1)
    options: dict[str, Any] = {"hidden_size": int(width)}
    options["direction"] = "bidirectional" if is_bidirectional else "forward"
    options["activations"] = [nonlinearity.title()] * directions if nonlinearity else None
    options["linear_before_reset"] = 1 if op == "GRU" else None

    states = [hidden, cell][: 1 + (op == "LSTM")]
    if not (is_batched := input.ndim == 3):
        input, *states = (x if x is None else x.unsqueeze(1) for x in (input, *states))
    elif batch_first:
        input = input.transpose(0, 1)
    x, finals = value(input, y[0]), []
    counts = None if lengths is None else value(lengths.reshape(-1), "int32")
    for first in range(0, len(weights) // 4, directions):
        units = [weights[4 * i : 4 * i + 4] for i in range(first, first + directions)]
        w, r, *biases = (
            mezzo.stack([_reordered(op, part) for part in parts])
            for parts in zip(*units, strict=True)
            if parts[0] is not None
        )
        given = alike(y[0], w, r, mezzo.cat(biases, 1) if biases else None)
        starts = alike(y[0], *(s if s is None else s[first : first + directions] for s in states))
        outputs, *last = nodes(op, 1 + len(states), x, *given, counts, *starts, **options)
        x = reshaped(permuted(outputs, [0, 2, 1, 3]), [*input.shape[:2], directions * width])
        finals.append(last)
    results = [x, *(node("Concat", *layers, axis=0) for layers in zip(*finals, strict=True))]
    if not is_batched:
        return [node("Squeeze", result, axes=[1]) for result in results]
    return [permuted(x, [1, 0, 2]) if batch_first else x, *results[1:]]


@composed("run_cell")
def _run_cell(mode: str, weights: Any, x: Tensor, hidden: Any, cell: Any) -> Any:
    zeros = x.new_zeros(*x.shape[:-1], weights[1].size(1))
    hidden, cell = (zeros if state is None else state for state in (hidden, cell))
    new, old = F.linear(x, weights[0], weights[2]), F.linear(hidden, weights[1], weights[3])
    if mode == "LSTM":
        write, keep, candidate, show = (new + old).chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
        return show.sigmoid() * cell.tanh(), cell
    if mode == "GRU":
        reset, keep, _ = (new + old).sigmoid().chunk(3, -1)
        return (new.chunk(3, -1)[2] + reset * old.chunk(3, -1)[2]).tanh().lerp(hidden, keep)
    return (new + old).relu() if mode.lower().endswith("relu") else (new + old).tanh()


# The functions of packed sequences read their lengths on the host. These do the same with tensors.


def pack(input: Tensor, lengths: Any, batch_first: bool, enforce_sorted: bool) -> PackedSequence:
    x = input.transpose(0, 1) if batch_first else input
    lengths, order = mezzo.as_tensor(lengths).to(x.device, mezzo.int64), None
    if not enforce_sorted:
        lengths, order = lengths.sort(descending=True)
        x = x.index_select(1, order)
    present = mezzo.arange(x.size(0), device=x.device)[:, None] < lengths
    counts = present.sum(1)
    inverse = None if order is None else order.argsort()
    return PackedSequence(x[present], counts[counts > 0].cpu(), order, inverse)


def _in_order(x: Tensor, order: Tensor | None, dim: int) -> Tensor:
    return x if order is None else x.index_select(dim, order)


def _present(packed: PackedSequence) -> Any:
    counts: Any = packed.batch_sizes.to(packed.data.device)
    return mezzo.arange(counts[0], device=counts.device) < counts[:, None]


def unpack(
    packed: PackedSequence, batch_first: bool, padding_value: float, total_length: int | None
) -> tuple[Tensor, Tensor]:
    present, data = _present(packed), packed.data
    steps = present.size(0) if total_length is None else total_length
    padded = data.new_full((steps, present.size(1), *data.shape[1:]), padding_value)
    padded[present.nonzero(as_tuple=True)] = data
    padded = _in_order(padded, packed.unsorted_indices, 1)
    lengths = _in_order(present.sum(0), packed.unsorted_indices, 0).cpu()
    return padded.transpose(0, 1) if batch_first else padded, lengths


def run_packed(layers: Any, packed: PackedSequence, hx: Any) -> Any:
    padded, lengths = unpack(packed, layers.batch_first, 0, None)
    output, state = mezzo.nn.RNNBase.forward(layers, padded, hx, lengths=lengths.to(padded.device))
    steps = output.transpose(0, 1) if layers.batch_first else output
    return packed._replace(data=_in_order(steps, packed.sorted_indices, 1)[_present(packed)]), state

"""Python's spelling of the arguments and results of recurrent layers."""

import typing

from mezzo._C import Tensor
from mezzo._C.nn import LSTM, LSTMCell, RNNBase, RNNCellBase
from mezzo._support import method_of, named
from mezzo.nn.utils.rnn import PackedSequence


def _state(module: RNNBase | RNNCellBase, hx: typing.Any) -> tuple[Tensor | None, Tensor | None]:
    """The hidden and cell states, from an LSTM's pair or another layer's single tensor."""
    if hx is None:
        return None, None
    if not isinstance(module, LSTM | LSTMCell):
        return hx, None
    if len(hx) != 2:
        raise TypeError(f"{type(module).__name__}: the state must be a pair (hidden, cell)")
    return hx[0], hx[1]


def _joined(hidden: Tensor, cell: Tensor | None) -> typing.Any:
    return hidden if cell is None else (hidden, cell)


@method_of(RNNBase)
@named("forward")
def _forward_layers(
    self: RNNBase, input: typing.Any, hx: typing.Any = None, *, lengths: Tensor | None = None
) -> typing.Any:
    """From a tensor or a PackedSequence, to the last layer's output and the final state.

    `lengths` gives a padded batch the results of a packed one, with zeros beyond each end. It stays
    on the device, so batches of uneven sequences can be captured.
    """
    output: Tensor | PackedSequence
    if isinstance(input, PackedSequence):
        if lengths is not None:
            raise ValueError("a PackedSequence has its own lengths, so `lengths` must be None")
        data, hidden, cell = self._run_packed(input._parts(), *_state(self, hx))
        output = input._replace(data=data)
    else:
        output, hidden, cell = self._run(input, *_state(self, hx), lengths)
    return output, _joined(hidden, cell)


@method_of(RNNCellBase)
@named("forward")
def _forward_cell(self: RNNCellBase, input: Tensor, hx: typing.Any = None) -> typing.Any:
    """From one step's input and the state before it, to the state after it."""
    return _joined(*self._run(input, *_state(self, hx)))


@method_of(RNNBase)
def flatten_parameters(self: RNNBase) -> None:
    """Does nothing, as Mezzo never needs it."""


@method_of(RNNBase)
@named("_nest_outputs")
def _nest_layer_outputs(self: RNNBase, outputs: list[typing.Any]) -> typing.Any:
    return outputs[0], _joined(*outputs[1:])


@method_of(RNNCellBase)
@named("_nest_outputs")
def _nest_cell_outputs(self: RNNCellBase, outputs: list[typing.Any]) -> typing.Any:
    return _joined(*outputs)

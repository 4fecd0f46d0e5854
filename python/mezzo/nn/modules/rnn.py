"""Recurrent layers, and cells that take one step."""

from typing import Any

from mezzo import _C
from mezzo._C import Tensor
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import blank_parameter, joined, settings
from mezzo.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _states(mode: str, hx: Any) -> tuple[Tensor | None, Tensor | None]:
    """The hidden and cell states, from an LSTM's pair or another layer's single tensor."""
    if hx is None or mode != "LSTM":
        return hx, None
    if len(hx) != 2:
        raise TypeError("an LSTM's state must be a pair (hidden, cell)")
    return hx[0], hx[1]


def _as_state(hidden: Tensor, cell: Tensor | None) -> Any:
    return hidden if cell is None else (hidden, cell)


def _elman_mode(nonlinearity: str) -> str:
    """C++ refuses any other name."""
    return {"tanh": "RNN_TANH", "relu": "RNN_RELU"}.get(nonlinearity, nonlinearity)


class RNNBase(Module):
    """The base class of LSTM, GRU and RNN."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        layers = _C.nn.recurrent_shapes(
            mode, input_size, hidden_size, num_layers, dropout, bidirectional, proj_size
        )
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        self._all_weights: list[list[str]] = []
        for layer, shapes in enumerate(layers):
            for suffix in ("", "_reverse") if bidirectional else ("",):
                unit = dict(zip((*_NAMES, "weight_hr"), shapes, strict=True))
                kept = [*_NAMES[: 4 if bias else 2], *["weight_hr"] * (proj_size > 0)]
                self._all_weights.append([f"{name}_l{layer}{suffix}" for name in kept])
                for name, own in zip(kept, self._all_weights[-1], strict=True):
                    self.register_parameter(own, blank_parameter(unit[name], device, dtype))
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The tensors of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def reset_parameters(self) -> None:
        _C.nn.reset_recurrent_layer(list(self.parameters()), self.hidden_size)

    def flatten_parameters(self) -> None:
        """Does nothing, as Mezzo never needs it."""

    def forward(self, input: Any, hx: Any = None, *, lengths: Tensor | None = None) -> Any:
        """From a tensor or a PackedSequence, to the last layer's output and the final state.

        `lengths` gives a padded batch the results of a packed one, with zeros beyond each end. It
        stays on the device, so batches of uneven sequences can be captured.
        """
        if not isinstance(input, PackedSequence):
            given = self.batch_first, input, *_states(self.mode, hx), lengths
            output, *last = _C.nn.run_recurrent(*self._layers(), *given)
            return output, _as_state(*last)
        if lengths is not None:
            raise ValueError("a PackedSequence has its own lengths, so `lengths` must be None")
        return self._run_packed(input, hx)

    def _layers(self) -> tuple[str, list[Any], list[Tensor], float, bool]:
        units = self.all_weights
        projections = [unit.pop() for unit in units] if self.proj_size else []
        absent = () if self.bias else (None, None)
        weights = [x for unit in units for x in (*unit, *absent)]
        dropout = self.dropout if self.training else 0.0
        return self.mode, weights, projections, dropout, self.bidirectional

    def _run_packed(self, input: PackedSequence, hx: Any) -> Any:
        data, *last = _C.nn.run_packed(*self._layers(), input._parts(), *_states(self.mode, hx))
        return input._replace(data=data), _as_state(*last)

    def extra_repr(self) -> str:
        changed = settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )
        return joined(self.input_size, self.hidden_size, changed)


class LSTM(RNNBase):
    """Stacked long short-term memory layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__("LSTM", input_size, hidden_size, *options, device, dtype)


class GRU(RNNBase):
    """Stacked gated recurrent layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("GRU", input_size, hidden_size, *options, 0, device, dtype)


class RNN(RNNBase):
    """Stacked Elman layers, with tanh or ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        options = num_layers, bias, batch_first, dropout, bidirectional
        mode = _elman_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, *options, 0, device, dtype)


class RNNCellBase(Module):
    """The base class of LSTMCell, GRUCell and RNNCell. `num_chunks` counts a cell's gates."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = num_chunks * hidden_size
        shapes = (rows, input_size), (rows, hidden_size), (rows,), (rows,)
        for name, shape in zip(_NAMES, shapes, strict=True):
            wanted = bias or name.startswith("weight")
            self.register_parameter(name, blank_parameter(shape, device, dtype, wanted))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        _C.nn.reset_recurrent_layer(list(self.parameters()), self.hidden_size)

    def _run_cell(self, mode: str, input: Tensor, hx: Any) -> Any:
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        return _as_state(*_C.nn.run_cell(mode, weights, input, *_states(mode, hx)))

    def extra_repr(self) -> str:
        return joined(self.input_size, self.hidden_size, settings(self, bias=True))


class LSTMCell(RNNCellBase):
    """One step of an LSTM."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        return self._run_cell("LSTM", input, hx)


class GRUCell(RNNCellBase):
    """One step of a GRU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._run_cell("GRU", input, hx)


class RNNCell(RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Any:
        return self._run_cell(_elman_mode(self.nonlinearity), input, hx)

    def extra_repr(self) -> str:
        return joined(super().extra_repr(), settings(self, nonlinearity="tanh"))

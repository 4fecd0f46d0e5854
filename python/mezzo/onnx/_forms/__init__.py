"""The ONNX form of each op, by family. Importing a family adds its forms to the tracer's table."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from mezzo._C import Tensor
from mezzo.nn import RNNBase
from mezzo.nn.utils.rnn import PackedSequence
from mezzo.onnx._forms import (  # noqa: F401
    attention,
    creation,
    elementwise,
    indexing,
    layers,
    models,
    recurrent,
    reductions,
    spatial,
    views,
)


def _length(x: Any, length: Any = len) -> Any:
    return x.size(0) if isinstance(x, Tensor) and x.ndim > 0 else length(x)


@contextlib.contextmanager
def replacements() -> Iterator[None]:
    """Python code that would turn a size or a length into a plain integer gives way to an equal."""
    with (
        mock.patch("builtins.len", _length),
        mock.patch.object(PackedSequence, "_from_padded", recurrent.pack),
        mock.patch.object(PackedSequence, "_padded", recurrent.unpack),
        mock.patch.object(RNNBase, "_run_packed", recurrent.run_packed),
    ):
        yield

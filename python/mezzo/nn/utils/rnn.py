"""Batches of sequences whose lengths differ."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from mezzo import _C
from mezzo._C import Tensor
from mezzo._creation import tensor


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


class PackedSequence(_Fields):
    """Sequences without their padding: the first element of each, then the second, and so on."""

    __slots__ = ()

    def _parts(self) -> tuple[Tensor, list[int], list[int]]:
        order = self.sorted_indices
        return self.data, self.batch_sizes.tolist(), [] if order is None else _on_host(order)

    # An export puts equals in the place of these two, as they read the lengths on the host.

    @staticmethod
    def _from_padded(
        input: Tensor, lengths: Tensor | Iterable[int], batch_first: bool, enforce_sorted: bool
    ) -> "PackedSequence":
        if isinstance(lengths, Tensor):
            lengths = lengths.to(_C.int64).tolist()
        counts = [operator.index(length) for length in lengths]
        data, sizes, order = _C.pack_padded_sequence(input, counts, batch_first, enforce_sorted)
        if enforce_sorted:
            return PackedSequence(data, tensor(sizes))
        inverse = sorted(range(len(order)), key=order.__getitem__)
        return PackedSequence(data, tensor(sizes), _indices(order, data), _indices(inverse, data))

    def _padded(self, batch_first: bool, value: float, length: int | None) -> tuple[Tensor, Tensor]:
        padded, lengths = _C.pad_packed_sequence(self._parts(), batch_first, value, length)
        return padded, lengths

    def to(self, *args: Any, **kwargs: Any) -> Self:
        data = self.data.to(*args, **kwargs)
        indices = (x if x is None else _moved(x, data) for x in self[2:])
        return type(self)(data, self.batch_sizes, *indices)

    def cuda(self) -> Self:
        return self.to("cuda")

    def cpu(self) -> Self:
        return self.to("cpu")


def _indices(values: list[int], beside: Tensor) -> Tensor:
    """Remembers its values, so that running a layer need not wait for the device to read them."""
    indices = tensor(values, device=beside.device)
    vars(indices)["_known"] = (indices._version, values)
    return indices


def _on_host(indices: Tensor) -> list[int]:
    version, values = vars(indices).get("_known", (None, None))
    found: list[int] = values if version == indices._version else indices.tolist()
    return found


def _moved(indices: Tensor, beside: Tensor) -> Tensor:
    return _indices(_on_host(indices), beside)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Iterable[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drops the padding of `input`. With `enforce_sorted`, `lengths` must not increase."""
    return PackedSequence._from_padded(input, lengths, batch_first, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`. Returns the padded batch and its lengths."""
    return sequence._padded(batch_first, padding_value, total_length)


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks sequences, padding each to the length of the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}")
    return _C.pad_sequence(list(sequences), batch_first, padding_value, padding_side == "left")


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Packs a list of sequences."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    sequences = padded_sequences.unbind(0 if batch_first else 1)
    return [x[:length] for x, length in zip(sequences, lengths.tolist(), strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences, True), batch_first=True)

"""Tables of vectors."""

from typing import Any, Self

from mezzo import _C
from mezzo._C import Tensor
from mezzo._C.functions import empty
from mezzo.nn import functional as F
from mezzo.nn import init
from mezzo.nn.modules.module import Module
from mezzo.nn.modules.utils import joined, settings
from mezzo.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    def _make_table(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        given: Tensor | None,
        **placement: Any,
    ) -> None:
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = _C.nn.resolve_padding_idx(padding_idx, shape[0])
        table = empty(shape, **placement) if given is None else given
        if table.shape != shape:
            raise RuntimeError(
                f"{self._get_name()}: the given weight is {list(table.shape)}, not {list(shape)}"
            )
        self.weight = Parameter(table, table.is_floating_point())
        if given is None:
            self.reset_parameters()

    @classmethod
    def _from_table(cls, table: Tensor, freeze: bool, **options: Any) -> Self:
        if table.ndim != 2:
            raise RuntimeError(f"from_pretrained: embeddings {list(table.shape)} must be a matrix")
        made = cls(
            num_embeddings=len(table), embedding_dim=table.shape[1], _weight=table, **options
        )
        made.weight.requires_grad_(not freeze)
        return made

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx].zero_()


class Embedding(_Table):
    """A table of vectors, looked up by index."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = num_embeddings, embedding_dim
        self._make_table(shape, padding_idx, _weight, device=device, dtype=dtype)
        if _freeze:
            self.weight.requires_grad_(False)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """An embedding that shares the memory of a given table."""
        return cls._from_table(
            embeddings,
            freeze,
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
            self.sparse,
        )

    def extra_repr(self) -> str:
        changed = settings(
            self,
            padding_idx=None,
            max_norm=None,
            norm_type=2,
            scale_grad_by_freq=False,
            sparse=False,
        )
        return joined(self.num_embeddings, self.embedding_dim, changed)


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the vectors that each bag of indices names."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.mode, self.include_last_offset = mode, include_last_offset
        shape = num_embeddings, embedding_dim
        self._make_table(shape, padding_idx, _weight, device=device, dtype=dtype)

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """One that shares the memory of a given table. `options` are the constructor's."""
        return cls._from_table(embeddings, freeze, **options)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)

    def extra_repr(self) -> str:
        mode, padding = f"mode={self.mode!r}", settings(self, padding_idx=None)
        return joined(self.num_embeddings, self.embedding_dim, mode, padding)

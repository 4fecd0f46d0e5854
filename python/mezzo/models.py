"""Reference models, written in C++."""

from typing import Any

from mezzo._bert import BertForMaskedLM as BertForMaskedLM
from mezzo._bert import BertForSequenceClassification as BertForSequenceClassification
from mezzo._bert import BertLayer as BertLayer
from mezzo._bert import BertModel as BertModel
from mezzo._bert import BertOutput as BertOutput
from mezzo._bert import HeadOutput as HeadOutput
from mezzo._bert import pack as pack
from mezzo._C import Tensor
from mezzo._C import models as _cpp
from mezzo._C.models import BertConfig as BertConfig
from mezzo.nn._native import Native


class LstmLm(Native, cpp_class=_cpp.LstmLm):
    """A word-level LSTM language model; by default the medium one of Zaremba et al. (2014)."""

    def forward(self, words: Tensor, state: tuple[Tensor, Tensor] | None = None) -> Any:
        """From words [steps, batch] to logits [steps, batch, vocab] and the next state."""
        return super().forward(words, state)


class Seq2Seq(Native, cpp_class=_cpp.Seq2Seq):
    """A recurrent encoder and decoder with attention.

    Word 0 is padding, 1 starts a target, and 2 ends a sentence.
    """

    def forward(self, source: Tensor, target: Tensor) -> Any:
        """From words [steps, batch] to logits [steps, batch, vocab] for the target's next words."""
        return super().forward(source, target)

    def translate(
        self,
        source: Tensor,
        beam_size: int = 1,
        max_length: int | None = None,
        length_penalty: float = 1.0,
    ) -> Any:
        """The best translations found, as padded words [steps, batch]. A beam of 1 is greedy."""
        return self._in_cpp().translate(source, beam_size, max_length, length_penalty)


class ResNet3d(Native, cpp_class=_cpp.ResNet3d):
    """A 3D ResNet of depth 18, 34, 50 or 101; with groups, a ResNeXt (Hara et al., 2018)."""


class VqVae3d(Native, cpp_class=_cpp.VqVae3d):
    """A three-level VQ-VAE for volumes (after Tudosiu et al., 2020)."""

    def forward(self, volumes: Tensor) -> Any:
        """Gives (reconstruction, commitment loss, the perplexity of each level)."""
        return super().forward(volumes)


class Vae(Native, cpp_class=_cpp.Vae):
    """A small convolutional variational autoencoder for images."""

    def forward(self, images: Tensor) -> Any:
        """Gives (the pixels' logits, each image's divergence from the prior)."""
        return super().forward(images)

    def encode(self, images: Tensor) -> Any:
        """Gives the latents' (mean, log variance)."""
        return self._in_cpp().encode(images)

    def decode(self, latents: Tensor) -> Any:
        """From [batch, latent_size] to the pixels' logits."""
        return self._in_cpp().decode(latents)

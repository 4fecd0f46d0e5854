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
from mezzo._C.models import GptCache as GptCache
from mezzo._C.models import read_gpt_options as read_gpt_options
from mezzo._pretrained import WEIGHT_FILES, Source, model_folder
from mezzo.nn._native import Native


class LstmLm(Native, cpp_class=_cpp.LstmLm):
    """A word-level LSTM language model; by default the medium one of Zaremba et al. (2014)."""

    def forward(self, words: Tensor, state: tuple[Tensor, Tensor] | None = None) -> Any:
        """From words [steps, batch] to logits [steps, batch, vocab] and the next state."""
        return super().forward(words, state)


class Gpt(Native, cpp_class=_cpp.Gpt):
    """A decoder-only transformer; by default the smallest GPT-2 (Radford et al., 2019)."""

    @classmethod
    def llama(cls, **options: Any) -> "Gpt":
        """With RMS norms, rotary positions, gated SiLU, no biases and an untied output layer."""
        return cls(**_cpp.llama_options(**options) | options)

    @classmethod
    def from_pretrained(
        cls, source: Source, *, revision: str | None = None, **options: Any
    ) -> "Gpt":
        """Loads a GPT-2 or a Llama of transformers, from a folder or the Hugging Face Hub.

        It is in float32 and in eval mode. `options`, such as `dropout`, replace its own.
        """
        folder = str(model_folder(source, WEIGHT_FILES, revision))
        model = cls(**read_gpt_options(folder) | options)
        model.load_state_dict(dict(_cpp.read_gpt_weights(folder)))
        return model.eval()

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(self._cpp_module._options())

    def forward(self, tokens: Tensor, cache: GptCache | None = None) -> Any:
        """From tokens [batch, length] to logits [batch, length, vocab] for those that follow.

        With a cache, which takes no gradients, they come after the tokens that it holds.
        """
        return super().forward(tokens) if cache is None else self._in_cpp().forward(tokens, cache)

    def generate(
        self,
        tokens: Tensor,
        count: int,
        temperature: float = 1.0,
        top_k: int | None = None,
        banned_token: int | None = None,
    ) -> Any:
        """Draws the next tokens, [batch, count]. A temperature of 0 takes the likeliest."""
        return self._in_cpp().generate(tokens, count, temperature, top_k, banned_token)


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

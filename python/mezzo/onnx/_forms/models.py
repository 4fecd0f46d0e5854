"""Modules that are written in C++, where the tracer cannot follow them.

Each is restated on its Python twin, and has to give what C++ has just given.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import mezzo
from mezzo import _C, Tensor
from mezzo._structure import map_tensors
from mezzo._support import Function
from mezzo.nn import functional as F
from mezzo.onnx._forms.tools import form, refuse_if
from mezzo.onnx._trace import tensors_in, tracer, untraced

# By the C++ class and its method.
_RESTATED: dict[str, Callable[..., Any]] = {}
# Of the largest element. A restatement may round otherwise, even in 16 bits, but not by this much.
_TOLERANCE = 0.05


def _restates(name: str) -> Callable[[Function], Function]:
    return lambda function: _RESTATED.setdefault(name, function)  # type: ignore[return-value]


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape != theirs.shape:
        return False
    scale = theirs.double().nan_to_num(0, 0, 0).abs().amax().item() if theirs.numel() else 0
    return mezzo.allclose(
        ours.double(), theirs.double(), 0, _TOLERANCE * scale + 1e-6, equal_nan=True
    )


def _call_cpp(method: str, result: Any, core: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = f"{_C.nn.describe(core)[0]}.{method}"
    refuse_if(name not in _RESTATED, f"{name} is written in C++")
    refuse_if(id(core) not in tracer().twins, f"{name} is called, but is no part of the model")
    module = tracer().twins[id(core)]
    refuse_if(module.training, f"{name} can be exported only in eval mode")
    made = _RESTATED[name](module, *args, **kwargs)
    pairs = zip(tensors_in(made), tensors_in(result), strict=True)
    refuse_if(not all(untraced(_agree, *pair) for pair in pairs), f"{name} has been changed")
    return made


for _method in ("forward", "_run", "encode", "decode", "generate", "translate", "_loss"):
    form(_method)(functools.partial(_call_cpp, _method))


@_restates("LstmLm.forward")
def _lstm_lm(m: Any, words: Tensor, state: Any = None) -> Any:
    hidden, state = m.lstm(m.word(words), state)
    return m.out(hidden), state


@_restates("Seq2Seq.forward")
def _seq2seq(m: Any, source: Tensor, target: Tensor) -> Any:
    gain, visible = math.sqrt(m.embedding_size), source != 0
    read, state = m.encoder(m.source_words(source) * gain, lengths=visible.sum(0).clamp_min(1))
    if m.bidirectional:
        state = map_tensors(lambda x: x.unflatten(0, (-1, 2)).mean(1), state)
    values, visible = m.remember(read).transpose(0, 1), visible.t()[:, None]
    queries = m.decoder(m.target_words(target) * gain, state)[0].transpose(0, 1)
    if m.attention == "additive":
        scores = m.score((m.query(queries)[:, :, None] + m.key(values)[:, None]).tanh())[..., 0]
        context = scores.float().where(visible, -1e30).softmax(2).to(values.dtype) @ values
    else:
        context = F.scaled_dot_product_attention(queries, values, values, visible)
    features = m.combine(mezzo.cat([queries, context], 2)).tanh().transpose(0, 1)
    return F.linear(features, m.target_words.weight, m.bias)


@_restates("Block.forward")
def _residual_block(m: Any, input: Tensor) -> Any:
    x = m.bn2(m.conv2(m.bn1(m.conv1(input)).relu()))
    if hasattr(m, "conv3"):
        x = m.bn3(m.conv3(x.relu()))
    return (x + (m.downsample(input) if hasattr(m, "downsample") else input)).relu()


@_restates("ResNet3d.forward")
def _resnet3d(m: Any, input: Tensor) -> Any:
    x = m.bn1(m.conv1(input)).relu()
    x = x if m.small_input else F.max_pool3d(x, 3, 2, 1)
    return m.fc(m.layer4(m.layer3(m.layer2(m.layer1(x)))).mean((2, 3, 4)))


@_restates("Vae.encode")
def _vae_encode(m: Any, images: Tensor) -> Any:
    return m.to_latent(m.down2(m.down1(images).relu()).relu().flatten(1)).chunk(2, 1)


@_restates("Vae.decode")
def _vae_decode(m: Any, latents: Tensor) -> Any:
    sizes = -1, math.ceil(m.height / 4), math.ceil(m.width / 4)
    features = m.from_latent(latents).relu().unflatten(1, sizes)
    return m.up2(m.up1(features).relu())[..., : m.height, : m.width]


@_restates("Vae.forward")
def _vae(m: Any, images: Tensor) -> Any:
    mean, log_variance = _vae_encode(m, images)
    return _vae_decode(m, mean), (mean * mean + log_variance.exp() - 1 - log_variance).sum(1) / 2


@_restates("VectorQuantizer.decode")
def _codes(m: Any, indices: Tensor) -> Any:
    return F.embedding(indices, m.codebook).movedim(-1, 1)


@_restates("VectorQuantizer.forward")
def _quantizer(m: Any, input: Tensor) -> Any:
    indices = F.nearest_code(input.movedim(1, -1), m.codebook)
    chosen = _codes(m, indices)
    shares = F.one_hot(indices.flatten(), m.num_codes).float().mean(0)
    perplexity = (-shares.xlogy(shares).sum()).exp()
    return (
        chosen.to(input.dtype),
        F.mse_loss(input, chosen) * m.commitment_cost,
        perplexity,
        indices,
    )


def _blur(x: Tensor) -> Tensor:
    return F.avg_pool3d(F.pad(x, (1, 0) * 3), 2, 1)


@_restates("FixupBlock.forward")
def _fixup_block(m: Any, input: Tensor) -> Any:
    x = input + m.shift0[0]
    y = m.second(_blur(F.leaky_relu(m.first(x) + m.shift1[0])) + m.shift2[0])
    return F.leaky_relu(y * m.gain[0] + m.shift3[0] + _blur(m.skip(x)))


@_restates("VqVae3d.forward")
def _vqvae3d(m: Any, volumes: Tensor) -> Any:
    def quantized(level: Any, *parts: Tensor) -> Any:
        return level.quantizer(level.narrow(mezzo.cat(parts, 1)))

    sizes: Any = volumes.shape[2:]
    e2 = m.encode2(F.pad(volumes, [margin for n in reversed(sizes) for margin in (0, -n % 64)]))
    q6 = quantized(m.code6, m.encode6(e4 := m.encode4(e2)))
    q4 = quantized(m.code4, e4, m.hint4(q6[0]))
    q2 = quantized(m.code2, e2, m.hint2(q4[0]))
    coarse = m.decode4(mezzo.cat([m.decode6(q6[0]), q4[0]], 1))
    cubes = m.decode2(mezzo.cat([coarse, q2[0]], 1)).unflatten(1, (-1, 2, 2, 2))
    whole = _blur(cubes.permute(0, 1, 5, 2, 6, 3, 7, 4).flatten(6).flatten(4, 5).flatten(2, 3))
    perplexities = mezzo.stack([q6[2], q4[2], q2[2]])
    return whole[(..., *map(slice, sizes))], q6[1] + q4[1] + q2[1], perplexities


def _activated(x: Tensor, name: str) -> Any:
    if name.startswith("gelu"):
        return F.gelu(x, "none" if name == "gelu" else "tanh")
    return getattr(F, "silu" if name == "swish" else name)(x)


@_restates("BertLayer.forward")
def _bert_layer(m: Any, hidden_states: Tensor, visible: Tensor | None = None) -> Any:
    config, layers, x = m.config, m.attention.self, hidden_states
    query, key, value = (
        layer(x).unflatten(-1, (config.num_attention_heads, -1)).transpose(1, 2)
        for layer in (layers.query, layers.key, layers.value)
    )
    mixed = F.scaled_dot_product_attention(query, key, value, visible, 0, config.is_decoder)
    x = m.attention.output.LayerNorm(x + m.attention.output.dense(mixed.transpose(1, 2).flatten(2)))
    widened = _activated(m.intermediate.dense(x), config.hidden_act)
    return m.output.LayerNorm(x + m.output.dense(widened))


@_restates("BertModel._run")
def _bert(m: Any, inputs: Any, longest: int, rows: None = None) -> Any:
    ids, mask, types, positions, starts = inputs
    refuse_if(starts is not None, "a packed batch; export it with a padded one")
    tables = m.embeddings
    types = ids.new_zeros(1) if types is None else types
    positions = mezzo.arange(ids.size(1), device=ids.device) if positions is None else positions
    x = tables.word_embeddings(ids) + tables.token_type_embeddings(types)
    x = tables.LayerNorm(x + tables.position_embeddings(positions))
    visible = None if mask is None else (mask != 0)[..., None, None, :]
    for layer in m.encoder.layer.children():
        x = layer(x, visible)
    return x, m.pooler.dense(x[:, 0]).tanh() if hasattr(m, "pooler") else None


@_restates("BertForSequenceClassification._run")
def _bert_classifier(m: Any, inputs: Any, longest: int, labels: Tensor | None) -> Any:
    refuse_if(labels is not None, "labels")
    return m.classifier(_bert(m.bert, inputs, longest)[1])


@_restates("BertForMaskedLM._run")
def _bert_masked_words(m: Any, inputs: Any, longest: int, labels: Tensor | None) -> Any:
    refuse_if(labels is not None, "labels")
    head, x = m.cls.predictions, _bert(m.bert, inputs, longest)[0]
    x = head.transform.LayerNorm(_activated(head.transform.dense(x), m.config.hidden_act))
    return head.decoder(x)


def _turned(x: Tensor, angles: Tensor | None) -> Any:
    if angles is None:
        return x
    (a, b), cos, sin = x.chunk(2, -1), angles.cos().float(), angles.sin().float()
    return mezzo.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


@_restates("Gpt.forward")
def _gpt(m: Any, tokens: Tensor, cache: None = None) -> Any:
    refuse_if(cache is not None, "a key-value cache")
    positions, size = (
        mezzo.arange(tokens.size(1), device=tokens.device),
        m.hidden_size // m.num_heads,
    )
    x, angles, shared = m.word(tokens), None, m.num_key_value_heads or m.num_heads
    if m.rotary_base is None:
        x = x + m.place(positions)
    else:
        powers = mezzo.arange(0, size, 2, dtype=mezzo.float64, device=x.device) / size
        angles = positions[:, None] * m.rotary_base**-powers
    for block in m.blocks.children():
        heads = block.qkv(block.norm1(x)).unflatten(-1, (-1, size)).transpose(1, 2)
        query, key, value = heads.split([m.num_heads, shared, shared], 1)
        mixed = F.scaled_dot_product_attention(
            _turned(query, angles),
            _turned(key, angles),
            value,
            None,
            0,
            True,
            None,
            shared != m.num_heads,
        )
        x = x + block.out(mixed.transpose(1, 2).flatten(2))
        normed = block.norm2(x)
        inner = _activated((block.gate if m.gated else block.up)(normed), m.activation)
        x = x + block.down(inner * block.up(normed) if m.gated else inner)
    return m.head(m.norm(x))

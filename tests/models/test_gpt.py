import json

import pytest
import torch
import transformers

import mezzo
import mezzo.nn.functional as F
from mezzo._pretrained import WEIGHT_FILES, model_folder
from mezzo.models import Gpt, GptCache
from tests.support import assert_close, to_mezzo

TINY = {"vocab_size": 64, "context_size": 12, "hidden_size": 32, "num_layers": 2, "num_heads": 4}


def saved_reference(kind, folder):
    sizes = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.2}
    if kind == "gpt2":
        config = transformers.GPT2Config(n_positions=300, n_embd=32, n_layer=2, n_head=4, **sizes)
    else:
        config = transformers.LlamaConfig(
            hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4,
            num_key_value_heads=2, rope_parameters={"rope_type": "default", "rope_theta": 500.0},
            **sizes,
        )  # fmt: skip
    reference = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in reference.parameters():
        parameter.detach().add_(0.05 * torch.randn_like(parameter))
    reference.save_pretrained(folder)
    return reference


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_logits_and_gradients_match_transformers(kind, tmp_path):
    reference, ids = saved_reference(kind, tmp_path), torch.randint(50, (2, 40))
    expected = reference(ids, labels=ids)
    expected.loss.backward()
    model, tokens = Gpt.from_pretrained(tmp_path), to_mezzo(ids)
    logits = model(tokens)
    assert_close(logits, expected.logits, 2e-4)
    F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()).backward()
    assert_close(model.word.weight.grad, reference.get_input_embeddings().weight.grad, 1e-4)


def test_a_cache_gives_the_logits_of_the_whole_text(device):
    model = Gpt.llama(**TINY | {"context_size": 300}, num_key_value_heads=2, init_range=0.2).eval()
    tokens, cache = mezzo.randint(64, (2, 260)), GptCache()
    expected = model(tokens)
    model, tokens = model.to(device), tokens.to(device)
    pieces = [model(piece, cache) for piece in tokens.split([250, 1, 9], 1)]  # The last grows it.
    assert_close(mezzo.cat(pieces, 1), expected, 2e-4)
    assert cache.length == 260
    with pytest.raises(RuntimeError, match="does not fit a batch of 1"):
        model(tokens[:1, :1], cache)


def test_the_published_gpt2_gives_transformers_logits():
    try:
        folder = model_folder("openai-community/gpt2", WEIGHT_FILES)
    except OSError as error:
        pytest.skip(str(error))
    ids = torch.tensor([[464, 3139, 286, 4881, 318, 6342, 13]])
    with torch.no_grad(), mezzo.no_grad():
        expected = transformers.GPT2LMHeadModel.from_pretrained(folder)(ids).logits
        assert_close(Gpt.from_pretrained(folder)(to_mezzo(ids)), expected, 1e-4)


@pytest.mark.parametrize("make", [Gpt, Gpt.llama])
def test_greedy_generation_takes_the_likeliest_even_past_the_context(make):
    model = make(**TINY, init_range=0.5).eval()
    text = mezzo.randint(64, (2, 5))
    drawn = model.generate(text, 12, temperature=0)
    assert drawn.equal(model.generate(text, 12, top_k=1))
    text, first = mezzo.cat([text, drawn], 1), 0
    for end in range(5, 17):
        first = end - 6 if end - first > 12 else first
        assert model(text[:, first:end])[:, -1].argmax(1).equal(text[:, end])


def test_tokens_are_drawn_as_often_as_they_are_likely():
    model, text = Gpt(**TINY, init_range=0.3).eval(), mezzo.tensor([[3]])
    logits = model(text)[0, 0].detach() / 2
    banned = int(logits.argmax())
    logits[banned] = -1e9
    drawn = model.generate(text.expand(2000, 1), 1, temperature=2, banned_token=banned)
    shares = drawn.flatten().bincount(minlength=64) / 2000
    assert shares[banned] == 0 and (shares - logits.softmax(0)).abs().max() < 0.025


def test_the_output_layer_stays_in_16_bits_under_float8():
    model, seen = Gpt(**TINY).eval(), []
    model.head.register_forward_hook(lambda _, inputs, out: seen.append(inputs[0]))
    tokens = mezzo.randint(64, (2, 8))
    with mezzo.autocast("cpu", mezzo.float8):
        logits = model(tokens)
    with mezzo.autocast("cpu", mezzo.bfloat16):
        assert logits.equal(F.linear(seen[0], model.word.weight))
        assert not logits.equal(model(tokens))


def test_what_cannot_work_is_named(tmp_path):
    for options, cause in [
        ({"num_heads": 5}, "does not divide into 5 heads"),
        ({"num_key_value_heads": 3}, "cannot share 3"),
        ({"norm": "batch"}, "layer or rms"),
        ({"activation": "step"}, "activation 'step' is not one of"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Gpt(**TINY | options)
    with pytest.raises(RuntimeError, match="13 tokens do not fit a context of 12"):
        Gpt(**TINY)(mezzo.zeros(1, 13, dtype=mezzo.int64))
    saved_reference("llama", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    for change, cause in [
        ({"model_type": "mistral"}, 'model_type is "mistral"'),
        ({"rope_parameters": {"rope_type": "llama3"}}, 'rope_type is "llama3"'),
        ({"num_hidden_layers": 3}, "has no weight layers.2"),
    ]:
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ValueError, match=cause):
            Gpt.from_pretrained(tmp_path)

import copy
import pickle
import re

import pytest
import torch
import transformers

import mezzo
from mezzo.models import BertConfig, BertForMaskedLM, BertForSequenceClassification, BertModel, pack
from tests.models.bert_support import (
    TINY,
    assert_same_gradients,
    published,
    tiny,
    uneven_batch,
    word_labels,
)
from tests.support import assert_close, to_mezzo, to_torch, wait_for


def twins(folder, kind, device, **settings):
    reference = tiny(folder, kind, **settings)
    return getattr(mezzo.models, kind).from_pretrained(folder).to(device), reference


def on(device, batch):
    return {name: to_mezzo(x, device) for name, x in batch.items()}


def assert_same_step(actual, expected, model, reference):
    assert_close(actual.loss, expected.loss, 1e-4)
    actual.loss.backward()
    expected.loss.backward()
    assert_same_gradients(model, reference)


@pytest.mark.parametrize(
    "settings",
    [{}, {"is_decoder": True}, {"hidden_act": "gelu_new", "hidden_size": 18, "pad_token_id": None}],
)
def test_the_encoder_matches_transformers(device, tmp_path, settings):
    model, reference = twins(tmp_path, "BertModel", device, **settings)
    batch = uneven_batch()
    for given in (batch, {"input_ids": batch["input_ids"]}):
        actual, expected = model(**on(device, given)), reference(**given)
        assert_close(actual.last_hidden_state, expected.last_hidden_state)
        assert_close(actual["pooler_output"], expected[1])

    expected, packed = reference(**batch), model(**pack(**batch, device=device))
    real = expected.last_hidden_state[batch["attention_mask"].bool()]
    assert_close(packed[0][: len(real)], real)
    assert_close(packed.pooler_output, expected.pooler_output)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("count", "labels"),
    [(3, [2, 0, 1]), (1, [0.5, -1.0, 2.0]), (2, [[1.0, 0.0], [1.0, 1.0], [0.0, 0.0]])],
    ids=["classes", "scores", "several labels"],
)
def test_the_classifier_matches_transformers(device, tmp_path, count, labels, packed):
    model, reference = twins(tmp_path, "BertForSequenceClassification", device, num_labels=count)
    batch, labels = uneven_batch(), torch.tensor(labels)
    inputs = pack(**batch, device=device) if packed else on(device, batch)
    actual = model(**inputs, labels=to_mezzo(labels, device))
    expected = reference(**batch, labels=labels)
    assert_close(actual.logits, expected.logits)
    assert_same_step(actual, expected, model, reference)


@pytest.mark.parametrize("way", ["all", "labelled", "packed"])
def test_the_masked_word_model_matches_transformers(device, tmp_path, way):
    model, reference = twins(tmp_path, "BertForMaskedLM", device)
    batch = uneven_batch(lengths=(40, 3, 27))
    labels = word_labels(batch)
    inputs = on(device, batch | {"labels": labels})
    if way == "packed":
        inputs = pack(**batch, word_labels=labels, device=device)
    actual, expected = (
        model(**inputs, return_logits=way == "all"),
        reference(**batch, labels=labels),
    )
    if way == "all":
        assert_close(actual.logits, expected.logits)
    else:
        assert actual.logits is None
    assert_same_step(actual, expected, model, reference)


@pytest.mark.parametrize("dtype", [mezzo.float16, mezzo.bfloat16])
def test_packed_mixed_precision_follows_float32(device, tmp_path, dtype):
    model, reference = twins(tmp_path, "BertForSequenceClassification", device)
    batch, labels = uneven_batch(), torch.tensor([1, 0, 1])
    with mezzo.autocast(device, dtype):
        loss = model(**pack(**batch, device=device), labels=to_mezzo(labels, device)).loss
    loss.backward()
    reference(**batch, labels=labels).loss.backward()
    assert_same_gradients(model, reference, 0.02 if dtype == mezzo.float16 else 0.15)


def test_uneven_batches_replay_a_few_recordings(device):
    def losses(wrap):
        mezzo.manual_seed(0)
        torch.manual_seed(0)
        model = BertForMaskedLM(BertConfig(**TINY)).to(device)
        optimizer = mezzo.optim.AdamW(model.parameters())

        @wrap
        def step(batch):
            optimizer.zero_grad()
            with mezzo.autocast(device, mezzo.float16):
                loss = model(**batch, return_logits=False).loss
            loss.backward()
            optimizer.step()
            return loss

        batches = [uneven_batch(lengths=torch.randint(10, 40, (3,)).tolist()) for _ in range(16)]
        values = [step(pack(**b, word_labels=word_labels(b), device=device)) for b in batches]
        return mezzo.stack(values), step

    (captured, step), (eager, _) = losses(mezzo.capture), losses(lambda step: step)
    assert_close(captured, eager, 2e-3)
    assert step.stats.replayed >= 10


def test_buckets_are_few_and_tight():
    sizes = {n: len(pack([[1] * n])["input_ids"]) for n in range(1025, 2049, 7)}
    assert len(set(sizes.values())) == 4
    assert all(n <= size < 1.25 * n for n, size in sizes.items())


def test_layers_can_be_picked_hooked_and_copied():
    model = BertForMaskedLM(BertConfig(**TINY)).eval()
    batch, seen = on("cpu", uneven_batch()), []
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.cls.predictions.decoder.weight is twin.bert.embeddings.word_embeddings.weight
        assert_close(twin(**batch).logits, model(**batch).logits, 0)
    layers = model.bert.encoder.layer
    assert len(layers) == 2
    layers[-1].register_forward_hook(lambda _, args, output: seen.append(output))
    assert_close(model.bert(**batch).last_hidden_state, seen[0], 0)
    layers[0].requires_grad_(False)
    model(**batch).logits.sum().backward()
    assert [layer.attention.self.query.weight.grad is None for layer in layers] == [True, False]


@pytest.mark.parametrize("kind", [BertForSequenceClassification, BertForMaskedLM])
def test_a_hook_on_any_part_acts_as_in_transformers(kind, device, tmp_path):
    def bend(module, args, output):
        is_tensor = hasattr(output, "shape")
        x = output if is_tensor else output[0]
        shapes.append(tuple(x.shape))
        bent = x + x.sin()
        if hasattr(output, "last_hidden_state"):
            return type(output)(last_hidden_state=bent)
        return bent if is_tensor else (bent, *output[1:])

    reference, batch = tiny(tmp_path, kind.__name__), uneven_batch((5, 5))
    model = kind.from_pretrained(tmp_path).to(device)
    parts = r"embeddings|encoder|pooler|cls|predictions|transform|1\.\w+(\.(self|output|dense))?"
    for name, _ in model.named_modules():
        if re.fullmatch(rf"(.*\.)?({parts})", name):
            shapes = []
            with model.get_submodule(name).register_forward_hook(bend):
                logits = model(**on(device, batch)).logits
            with reference.get_submodule(name).register_forward_hook(bend):
                assert_close(logits, reference(**batch).logits, 1e-4)
            assert shapes == [shapes[0]] * 2, name


def test_mistakes_are_named(device):
    model = BertForMaskedLM(BertConfig(**TINY)).to(device)
    ids = mezzo.ones(2, 5, dtype=mezzo.int64, device=device)
    with pytest.raises(RuntimeError, match="50 tokens in a row, but the model has 48 positions"):
        model(ids.repeat(1, 10))
    with pytest.raises(RuntimeError, match=r"attention_mask \[2, 4\] does not fit input_ids"):
        model(ids, ids[:, :4])
    with pytest.raises(RuntimeError, match="more labels than max_labels"):
        model(ids, labels=ids, return_logits=False, max_labels=9)
        wait_for(device)
    with pytest.raises(ValueError, match="sentence 1 is empty"):
        pack([[1], []])
    with pytest.raises(ValueError, match="token_type_ids must have one entry for each"):
        pack([[1, 2]], [[0]])
    with pytest.raises(ValueError, match="30 does not divide into 12 heads"):
        BertConfig(hidden_size=30)
    with pytest.raises(ValueError, match="a list of tokens for each sentence"):
        pack([1, 2])
    with pytest.raises(ValueError, match="num_labels is not the length of id2label"):
        BertConfig(num_labels=3, id2label={0: "no", 1: "yes"})
    with pytest.raises(ValueError, match="integers from 0 as keys, but lacks 0"):
        BertConfig(id2label={"0": "no", "1": "yes"})
    with pytest.raises(TypeError, match="'n_layers' is not supported"):
        BertConfig(n_layers=2)
    with pytest.raises(AttributeError):
        BertModel(BertConfig(**TINY)).config.hidden_size = 64


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"])
def test_published_models_match_transformers(device, name):
    folder = published(name)
    model, info = BertForMaskedLM.from_pretrained(name, output_loading_info=True)
    assert info["missing_keys"] == []
    assert all("pooler" in key or "seq_relationship" in key for key in info["unexpected_keys"])
    reference = transformers.BertForMaskedLM.from_pretrained(folder)
    # On random tokens, the rounding of either library alone can reach 1e-4.
    firsts = ["The capital of France is [MASK].", "Rain fell.", "He doesn't like the new plan."]
    seconds = ["It lies on the Seine.", "The match went on all the same.", "She does."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = dict(tokenizer(firsts, seconds, padding=True, return_tensors="pt"))
    batch["labels"] = word_labels(batch)
    actual, expected = model.to(device)(**on(device, batch)), reference(**batch)
    assert (to_torch(actual.logits) - expected.logits).abs().max() < 1e-4
    assert_same_step(actual, expected, model, reference)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "rate", ["hidden_dropout_prob", "attention_probs_dropout_prob", "classifier_dropout"]
)
def test_dropout_spreads_the_logits_as_in_transformers(device, tmp_path, rate, packed):
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    rates |= {"classifier_dropout": 0.0, rate: 0.1, "num_labels": 16}
    model, reference = twins(tmp_path, "BertForSequenceClassification", device, **rates)
    draws = 4000
    batch = {name: x.repeat(draws, 1) for name, x in uneven_batch([5]).items()}
    with mezzo.no_grad(), torch.no_grad():
        actual = model.train()(**pack(**batch, device=device) if packed else on(device, batch))
        actual, expected = to_torch(actual.logits), reference.train()(**batch).logits
    assert 0.9 < actual.var(0).sum() / expected.var(0).sum() < 1.1
    standard_errors = (2 * expected.var(0) / draws).sqrt()
    assert ((actual.mean(0) - expected.mean(0)).abs() < 5 * standard_errors).all()

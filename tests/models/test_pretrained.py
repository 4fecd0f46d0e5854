import json

import pytest
import safetensors.torch
import torch
import transformers

import mezzo
from mezzo._pretrained import WEIGHT_FILES, model_folder
from mezzo.models import BertConfig, BertForMaskedLM, BertForSequenceClassification, BertModel
from tests.models.bert_support import TINY, tiny, uneven_batch
from tests.support import assert_close, to_mezzo


def assert_same_outputs(model, reference):
    ids = uneven_batch()["input_ids"]
    assert_close(model(to_mezzo(ids))[0], reference(ids)[0])


def rewrite_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (BertModel, {}),
        (BertForSequenceClassification, {"id2label": {0: "no", 1: 'é"', 2: "yes"}}),
        (BertForMaskedLM, {}),
        (BertForMaskedLM, {"tie_word_embeddings": False}),
    ],
)
def test_transformers_loads_what_is_saved(tmp_path, kind, settings):
    model = kind(BertConfig(**TINY | settings)).eval()
    for parameter in model.parameters():
        parameter.detach().add_(0.05 * mezzo.randn_like(parameter))
    model.save_pretrained(tmp_path / "new")
    theirs = getattr(transformers, kind.__name__)
    reference, info = theirs.from_pretrained(tmp_path / "new", output_loading_info=True)
    assert not any(info.values())
    assert reference.config.id2label == model.config.id2label
    assert list(reference.state_dict()) == list(model.state_dict())
    assert_same_outputs(model, reference)
    assert_same_outputs(kind.from_pretrained(tmp_path / "new"), reference)


def test_old_names_shards_and_untied_weights_load(tmp_path):
    reference = tiny(tmp_path, "BertForMaskedLM", tie_word_embeddings=False)
    reference.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    assert_same_outputs(BertForMaskedLM.from_pretrained(tmp_path / "shards"), reference)

    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value.half()
        for name, value in reference.state_dict().items()
    }
    old["bert.embeddings.position_ids"] = reference.bert.embeddings.position_ids.contiguous()
    safetensors.torch.save_file(old, tmp_path / "model.safetensors")
    model, info = BertForMaskedLM.from_pretrained(tmp_path, output_loading_info=True)
    assert info == {"missing_keys": [], "unexpected_keys": []}
    assert_same_outputs(model, reference.half().float())


def test_another_head_is_reported(tmp_path):
    reference = tiny(tmp_path, "BertModel")
    with pytest.warns(
        UserWarning, match="missing, so left random: classifier.weight, classifier.b"
    ):
        model = BertForSequenceClassification.from_pretrained(tmp_path, num_labels=5)
    assert_same_outputs(model.bert, reference)
    model.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="not used: classifier"):
        assert_same_outputs(BertModel.from_pretrained(tmp_path), reference)

    with pytest.raises(ValueError, match=r"classifier\.\w+ has shape \[5.*ignore_mismatched_sizes"):
        BertForSequenceClassification.from_pretrained(tmp_path, num_labels=2)
    _, info = BertForSequenceClassification.from_pretrained(
        tmp_path, num_labels=2, ignore_mismatched_sizes=True, output_loading_info=True
    )
    assert info["missing_keys"] == ["classifier.weight", "classifier.bias"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "roberta"}, 'model_type is "roberta", but only "bert"'),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is not supported"),
        ({"hidden_size": "32"}, "hidden_size"),
        ({"hidden_act": "wave"}, "hidden_act 'wave' is not one of gelu"),
        ({"num_attention_heads": 0}, "num_attention_heads must be positive"),
    ],
)
def test_a_bad_configuration_is_named(tmp_path, settings, message):
    tiny(tmp_path)
    rewrite_config(tmp_path, **settings)
    with pytest.raises(ValueError, match=rf"config\.json: .*{message}"):
        BertModel.from_pretrained(tmp_path)


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        BertModel.from_pretrained(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        BertModel.from_pretrained(tmp_path)
    tiny(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=r"no model\.safetensors and no pytorch_model\.bin"):
        BertModel.from_pretrained(tmp_path)


@pytest.mark.parametrize("shards", [1, 2])
def test_bin_weights_load(tmp_path, shards):
    reference = tiny(tmp_path, "BertForMaskedLM")
    (tmp_path / "model.safetensors").unlink()
    state = reference.state_dict()
    files = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(state)}
    if shards == 1:
        torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    else:
        for file in set(files.values()):
            torch.save({k: x for k, x in state.items() if files[k] == file}, tmp_path / file)
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    model, info = BertForMaskedLM.from_pretrained(tmp_path, output_loading_info=True)
    assert info == {"missing_keys": [], "unexpected_keys": []}
    assert_same_outputs(model, reference)


@pytest.mark.parametrize("weights", ["model.safetensors", "pytorch_model.bin"])
def test_bin_weights_are_fetched_only_where_there_are_no_others(weights, tmp_path, monkeypatch):
    def download(name, revision, allow_patterns):
        for file in {weights, "pytorch_model.bin"}.intersection(allow_patterns):
            (tmp_path / file).touch()
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert [path.name for path in model_folder("a/b", WEIGHT_FILES).iterdir()] == [weights]

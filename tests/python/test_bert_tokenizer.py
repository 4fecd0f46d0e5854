"""Whatever defines a folder's tokenizer gives the ids that transformers gives, or is refused."""

import json

import pytest
import transformers

import mezzo
from mezzo.cli.main import main
from mezzo.cli.train.bert.tokenizer import Tokenizer, read_tokenizer, save_tokenizer
from mezzo.models import BertConfig
from tests.models.bert_support import TINY, VOCABULARY, tiny

TEXTS = [("Good fílm, covid [MASK] was very very bad",), ("the plot", "was fine")]


def write(folder, name, **settings):
    path = folder / name
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | settings))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "bert").mkdir()
    transformers.BertConfig(**TINY).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return folder


def ours(folder):
    tokens = Tokenizer.from_folder(folder, 9)(TEXTS)
    return list(zip(tokens.ids, tokens.types, strict=True))


def theirs(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = (tokenizer(*texts, truncation=True, max_length=9) for texts in TEXTS)
    return [(r["input_ids"], r.get("token_type_ids", [0] * len(r["input_ids"]))) for r in rows]


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tokenizer_config.json", {"do_lower_case": False}),
        ("tokenizer_config.json", {"strip_accents": False}),
        ("tokenizer_config.json", {"truncation_side": "left"}),
        ("tokenizer_config.json", {"split_special_tokens": True}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"16": {"content": "covid"}}}),
        ("tokenizer_config.json", {"tokenizer_class": "DistilBertTokenizer"}),
        ("config.json", {"tokenizer_class": "DistilBertTokenizer"}),
        ("added_tokens.json", {"covid": 16}),
        ("special_tokens_map.json", {"cls_token": "[MASK]"}),
    ],
)
def test_each_setting_is_followed_and_kept(name, settings, is_whole, folder, tmp_path):
    plain = theirs(folder)
    if is_whole:
        read_tokenizer(folder).backend_tokenizer.save(str(folder / "tokenizer.json"))
    write(folder, name, **settings)
    assert ours(folder) == theirs(folder) != plain
    (saved := tmp_path / "saved").mkdir()
    transformers.BertConfig(**TINY).save_pretrained(saved)
    save_tokenizer(read_tokenizer(folder), folder, saved)
    assert theirs(saved) == theirs(folder)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, "is a BertJapaneseTokenizer"),
        ({"auto_map": {"AutoTokenizer": ["mine.Tokenizer", None]}}, "code"),
    ],
)
def test_what_cannot_be_run_is_refused(settings, cause, folder):
    write(folder, "tokenizer_config.json", **settings)
    with pytest.raises(ValueError, match=cause):
        read_tokenizer(folder)


def test_a_token_that_the_model_lacks_is_named(folder):
    write(folder, "added_tokens.json", covid=16)
    with pytest.raises(ValueError, match="gives token 16, but the model has embeddings for 16"):
        Tokenizer.from_folder(folder, 9)(TEXTS).checked(BertConfig(**TINY))


@pytest.mark.parametrize("name", ["vocab.txt", "tokenizer.json"])
def test_a_tokenizer_that_a_windows_editor_saved(name, folder):
    text = "\n".join(["café", *VOCABULARY]) + "\n"
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}', "utf-8-sig")
    if name == "tokenizer.json":
        (folder / "vocab.txt").write_text(text, "utf-8")
        text = read_tokenizer(folder).backend_tokenizer.to_str(pretty=True)
    (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    assert Tokenizer.from_folder(folder, 9)([("café good",)]).ids == [[3, 0, 6, 4]]


def test_a_run_that_saved_no_options_for_its_tokenizer_resumes(folder, tmp_path):
    tiny(folder)
    (tmp_path / "a.csv").write_text("text,label\ngood,1\nbad,0\n")
    given = ["--model", folder, "--data", tmp_path / "a.csv", "--out", tmp_path / "run"]
    assert main(["train", "bert", *map(str, given), "--steps", "1"]) == 0
    checkpoint = mezzo.load(path := tmp_path / "run/checkpoint.safetensors")
    del checkpoint["state"]["data"]["tokenizer_options"], checkpoint["options"]["label_kind"]
    mezzo.save(checkpoint, path)
    assert main(["train", "bert", "--resume", str(path), "--steps", "2"]) == 0
    assert main(["predict", str(path), "good"]) == 0

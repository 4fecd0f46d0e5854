import gzip
import json
import random

import pytest

from mezzo.cli.main import main
from mezzo.datasets.files import DataError
from mezzo.datasets.pairs import join_words, load_pairs, split_words

GERMAN = ["Ein Hund läuft.", "Wer (oder was)?", "Zwei Männer"]
ENGLISH = ["A dog runs.", "Who (or what)?", "Two men"]
PAIRS = list(zip(GERMAN, ENGLISH, strict=True))
TABLE = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


def folder_of(path, files):
    path.mkdir()
    for name, text in files.items():
        data = text.encode()
        (path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


def aligned(german, english):
    return {german: "\n".join(GERMAN) + "\n", english: "\n".join(ENGLISH)}


@pytest.mark.parametrize(
    ("files", "sides"),
    [
        (aligned("train.de", "train.en"), ()),
        (aligned("Train.DE.txt.gz", "Train.EN.txt.gz") | {"README": "?"}, ()),
        (aligned("de_train.txt", "en_train.txt"), ()),
        (aligned("news.de-en.de", "news.de-en.en"), ()),
        (aligned("train.src", "train.tgt"), ()),
        (aligned("train.xx", "train.en"), ("xx",)),
        (aligned("train.de", "train.en") | {"train.cs": "a\nb\nc"}, ("de", "EN")),
        ({"train.de": "\n\n".join(GERMAN) + "\n\n\n", "train.en": "\r\n\r\n".join(ENGLISH)}, ()),
        ({"pairs.tsv": TABLE}, ()),
        ({"pairs.tsv": "\ufeffde\ten\n".join(["", *TABLE.splitlines(True)])}, ()),
        ({k: v.replace(" ", "\r", 1) for k, v in aligned("train.de", "train.en").items()}, ()),
        ({"pairs.csv": "source,target\n" + TABLE.replace("\t", ",")}, ()),
        ({"pairs.csv": TABLE.replace("\t", ";"), "Thumbs.db": "?"}, ()),
        (
            {"pairs.tsv": "A title\n\ttgt\tsrc\n" + "".join(f'\t"{b}"\t"{a}"\n' for a, b in PAIRS)},
            (),
        ),
        ({"pairs.tsv": "\ufeffSource\tTarget\r\n\r\n" + TABLE.replace("\n", "\tCC-BY\r\n")}, ()),
        ({"pairs.tsv": "A title\t\nDE\ten\n" + TABLE}, ()),
        ({"pairs.txt": "".join(f"{b}\t{a}\n" for a, b in PAIRS)}, ("2",)),
        ({"a.tsv": "id\ten\tde\n" + "".join(f"1\t{b}\t{a}\n" for a, b in PAIRS)}, ("de", "en")),
    ],
)
def test_files_as_people_save_them(files, sides, tmp_path):
    splits = load_pairs(folder_of(tmp_path / "data", files), *sides)
    assert sorted(splits["train"]) == sorted(PAIRS)


@pytest.mark.parametrize(
    ("files", "sides", "cause"),
    [
        ({"train.de": "a\nb\nc\n", "train.en": "a\nb\n"}, (), "de has 3 lines, but .*en has 2"),
        ({"pairs.tsv": "a\tb\n\nc,d\n"}, (), "pairs.tsv, line 3: .* tabs"),
        ({"pairs.csv": "a,b\nc,d\nJa, gut,Yes\n"}, (), "line 3: it has 3 cells.* in quotes"),
        ({"pairs.tsv": "1\tja\t7\tyes\n2\tnein\t8\tno\n"}, (), "column 1 holds only numbers"),
        ({"pairs.tsv": TABLE + "a stray\ttab\tein Tabulator\n"}, (), "line 4: it has 3 cells"),
        ({"pairs.tsv": TABLE + "Total\t3 pairs\n"}, (), "line 4: 'Total' seems to sum up"),
        ({"pairs.csv": "a = 1;,b = 1;x\n"}, (), "separated by ';' or ','"),
        ({"pairs.jsonl": '{"de": "ja", "en": "yes"}'}, (), "is JSON"),
        ({"a.tsv": TABLE, "b.tsv": TABLE}, (), "are tables, and not two sides"),
        (aligned("train.de", "train.en") | {"test.de": "a, b"}, (), "test.de has no file of"),
        (aligned("train.de", "train.en") | aligned("val.en", "val.fr"), (), "goes from en to fr"),
        ({"pairs.tsv": TABLE}, ("fr",), "no column 'fr'"),
        ({"pairs.tsv": "a\t\n"}, (), "no sentence with a translation"),
        (aligned("train.de", "train.en"), ("fr",), "is in the language 'fr'"),
        (aligned("train.de", "train.en"), ("de", "DE"), "both 'de'"),
        (aligned("train.de", "train.en") | {"train.cs": ""}, (), "choose two of"),
        (aligned("train1", "train2"), (), "cannot tell the languages"),
    ],
)
def test_bad_files_are_named(files, sides, cause, tmp_path):
    with pytest.raises(DataError, match=cause):
        load_pairs(folder_of(tmp_path / "data", files), *sides)


@pytest.mark.parametrize("row", ['"Ja", sagt er.\t"Yes', '"""Ja"", sagt\ner."\t"""Yes"'])
def test_quotes_are_text_unless_a_spreadsheet_wrote_them(row, tmp_path):
    (tmp_path / "pairs.tsv").write_text(row)
    assert load_pairs(tmp_path)["train"] == [('"Ja", sagt er.', '"Yes')]


def test_tabs_separate_although_every_line_has_one_comma(tmp_path):
    (tmp_path / "pairs.txt").write_text("Ja, gut\tFine\tCC-BY\nNein\tNo, sir\tCC-BY\n")
    assert sorted(load_pairs(tmp_path)["train"]) == [("Ja, gut", "Fine"), ("Nein", "No, sir")]


def test_every_split_goes_the_way_of_the_first_and_what_is_left_out_is_said(tmp_path, capsys):
    files = {"train.tsv": f"de\ten\n{TABLE}nur\t\n", "val.tsv": "en\tde\nyes\tja\n"}
    assert load_pairs(folder_of(tmp_path / "data", files))["valid"] == [("ja", "yes")]
    assert "train.tsv: leaving out 1 pairs that lack a side" in capsys.readouterr().err


def test_words_that_look_like_language_codes_stay_pairs(tmp_path):
    (tmp_path / "pairs.tsv").write_text("yes\tja\nit\tes\n")
    assert sorted(load_pairs(tmp_path)["train"]) == [("it", "es"), ("yes", "ja")]


def test_bare_quotes_never_join_pairs(tmp_path):
    (tmp_path / "pairs.tsv").write_text('"Es war\tIt was\ngut"\tgood\n')
    assert sorted(load_pairs(tmp_path)["train"]) == [('"Es war', "It was"), ('gut"', "good")]


def test_words_join_to_the_text_that_they_came_from():
    draw = random.Random(0)
    for _ in range(300):
        text = " ".join("".join(draw.choices('ab.,"(猫 ', k=12)).split())
        assert join_words(split_words(text, reversible=True)) == text


def test_the_default_run_learns_and_translates(device, tmp_path, capsys):
    assert (
        main(["train", "seq2seq", "--out", str(tmp_path), "--epochs", "2", "--device", device]) == 0
    )
    assert json.loads((tmp_path / "summary.json").read_text())["valid_bleu"] > 90
    capsys.readouterr()
    inputs = ["Zwei hundert drei und vierzig", "", "neun tausend sieben und achtzig"]
    for beam in ("1", "4"):
        assert main(["predict", str(tmp_path), *inputs, "--beam", beam, "--device", device]) == 0
        assert capsys.readouterr().out == "two hundred forty three\n\nnine thousand eighty seven\n"
    assert main(["predict", str(tmp_path), "drei " * 300]) == 1
    assert "text 1 has 300 words" in capsys.readouterr().err


def test_a_users_pairs_train_and_resume(tmp_path, capsys):
    data = folder_of(tmp_path / "data", {"pairs.tsv": TABLE + "so " * 300 + "\tlong\n"})
    kind = ["--cell", "lstm", "--attention", "additive", "--encoder", "forward", "--lr", 0.02]
    sizes = ["--hidden-size", 16, "--embedding-size", 16, "--batch-size", 2, "--dropout", 0.1]

    def train(out, *more):
        given = ["--data", data, "--out", tmp_path / out, "--device", "cpu", *kind, *sizes, *more]
        assert main(["train", "seq2seq", *map(str, given)]) == 0
        return (tmp_path / out / "metrics.jsonl").read_text().splitlines()

    whole = train("whole", "--steps", 120)
    assert "Leaving out 1 train pairs" in capsys.readouterr().out
    assert train("longer", "--steps", 125, "--resume", tmp_path / "whole")[:120] == whole
    capsys.readouterr()
    assert main(["predict", str(tmp_path / "whole"), *GERMAN]) == 0
    assert capsys.readouterr().out.splitlines() == ENGLISH

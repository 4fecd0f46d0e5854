import gzip

import pytest

from mezzo.datasets.files import DataError
from mezzo.datasets.text import load_corpus, read_words
from tests.support import data_set

TEXT = "the café opens\nthe door\n"
WORDS = ["the", "café", "opens", "<eos>", "the", "door", "<eos>"]

SAVED_AS = {
    "plain.txt": TEXT.encode(),
    "packed.TXT.GZ": gzip.compress(TEXT.encode()),
    "windows.txt": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.txt": TEXT.replace("\n", "\r").encode(),
    "stray-return.txt": TEXT.replace(" ", "\r", 1).encode(),
    "returns-twice.txt": TEXT.replace("\n", "\r\r\n").encode(),
    "joined.txt": b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(True)),
    "untidy.txt": ("\n \n" + TEXT.replace(" ", " \t").replace("\n", " \n\n")).encode(),
    "decomposed.txt": TEXT.replace("é", "e\u0301").encode(),
    "unfinished.txt": TEXT.rstrip().encode(),
}

UNUSABLE = {
    "empty.txt": (b"", "is empty"),
    "blank.txt": (b" \n\n", "is empty"),
    "latin.txt": (TEXT.encode("latin-1"), "is not UTF-8"),
    "wide.txt": ("the door".encode("utf-16-le"), "is not UTF-8"),
    "mixed.txt": (b"a\rb\rc\nd\re", "some lines with CR and others with LF"),
    "cut.gz": (gzip.compress(TEXT.encode())[:-9], "cannot read"),
    "false.gz": (TEXT.encode(), "Not a gzipped file"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_text_as_people_save_it(name, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[name])
    assert read_words(tmp_path / name) == WORDS


@pytest.mark.parametrize("name", UNUSABLE)
def test_unusable_files_are_named(name, tmp_path):
    contents, cause = UNUSABLE[name]
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(DataError, match=cause) as error:
        load_corpus(tmp_path)
    assert name in str(error.value)


def test_splits_are_found_by_name(tmp_path, capsys):
    for name, text in {"My.Train.txt": TEXT, "DEV.txt": "the window", "latest notes": "x"}.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    corpus = load_corpus(tmp_path)
    decoded = {k: [corpus.vocabulary[n] for n in numbers] for k, numbers in corpus.splits.items()}
    assert decoded == {"train": WORDS, "valid": ["the", "<unk>", "<eos>"]}
    assert "not reading latest notes" in capsys.readouterr().err

    (tmp_path / "train2.txt").write_text("more")
    with pytest.raises(DataError, match=r"several train files \(My.Train.txt, train2.txt\)"):
        load_corpus(tmp_path)


def test_a_title_that_has_the_word_train_picks_no_split(tmp_path):
    for name in ("emma.txt", "the-great-train-robbery.txt", "the-turing-test.txt"):
        (tmp_path / name).write_text(TEXT, encoding="utf-8")
    with pytest.raises(
        DataError, match=r"only the-great-train-robbery\.txt .* emma\.txt would not"
    ):
        load_corpus(tmp_path)
    (tmp_path / "the-great-train-robbery.txt").rename(tmp_path / "training_data.txt")
    assert "café" in load_corpus(tmp_path).vocabulary


def test_penn_treebank_has_its_published_size():
    corpus = load_corpus(data_set("ptb"))
    assert [len(words) for words in corpus.splits.values()] == [929_589, 73_760, 82_430]
    assert len(corpus.vocabulary) == 10_000


def test_what_other_programs_leave_in_a_folder_is_passed_over(tmp_path):
    (tmp_path / "notes.txt").write_bytes(TEXT.encode())
    (tmp_path / "notes.txt.gz").write_bytes(gzip.compress(TEXT.encode()))
    for name in (".DS_Store", "Thumbs.db", "desktop.ini", "notes.txt~", "~$notes.txt"):
        (tmp_path / name).write_bytes(b"\0")
    corpus = load_corpus(tmp_path)
    assert [corpus.vocabulary[number] for number in corpus.splits["train"]] == WORDS


def test_a_file_is_never_both_trained_on_and_held_out(tmp_path):
    (tmp_path / "train_dev.txt").write_text("some words")
    with pytest.raises(DataError, match=r"train_dev\.txt is named as both train and valid"):
        load_corpus(tmp_path)

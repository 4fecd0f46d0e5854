import csv

import pytest

from mezzo.datasets.files import DataError
from mezzo.datasets.labelled_text import load_labelled_text
from mezzo.datasets.tables import read_table
from tests.support import data_set

TEXTS = ['He said "no", twice', "plain; simple", "déjà vu"]
BINARY = "text,label\n" + "x,0\ny,1\n" * 20


def write(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        'text,label\n"He said ""no"", twice",a\nplain; simple,b\ndéjà vu,a\n',
        '\ufeffText;LABEL\r\n"He said ""no"", twice";a\r\n"plain; simple";b\r\ndéjà vu;a',
        'text\tlabel\nHe said "no", twice\ta\nplain; simple\tb\ndéjà vu\ta\n',
        '"text"\t"label"\n"He said ""no"", twice"\t"a"\n"plain; simple"\t"b"\n"déjà vu"\t"a"\n',
        'Reviews, May\n\ntext, label,\n"He said ""no"", twice", a\n,,\nplain; simple,b\ndéjà vu,a',
        'text,label\n"He said ""no"", twice",a\n\ufeffText,Label\nplain; simple,b\ndéjà\rvu,a\n',
    ],
    ids=["clean", "spreadsheet", "bare quotes", "all quoted", "title and gaps", "joined"],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, text):
    table = read_table(write(tmp_path / "table.csv", text), ["text"])
    assert (table.column("text"), table.column("label")) == (TEXTS, ["a", "b", "a"])


def test_bare_quotes_never_join_rows(tmp_path):
    table = read_table(write(tmp_path / "t.tsv", 'label\ttext\n0\t"It was\n1\tgood"\n'))
    assert table.column("text") == ['"It was', 'good"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('text,label\n"two\nlines",a\nb\nc,d\n', "line 4: it has 1 cell, but the header has 2"),
        ('text,label\nx,a\n"open,b\ny,a\n', "line 3: a cell is quoted wrongly"),
        ("text,label\nx,a\ny,\n", "line 3: the column 'label' is empty"),
        ("text,label,Label\nx,a,b\n", "line 1: several columns are called 'label'"),
        ("body,label\nx,a\n", "line 1: name the text's column with --text; the columns are 'body'"),
        ("text,label\n" + "x,0\ny,1\n" * 9 + "z,O\n", "line 20: the label 'O' is no number"),
        (BINARY + "z,0.1\n" + "x,0\n", "line 42: the label '0.1' has a fraction, but nearly all"),
        (BINARY + "z,7\n" + "x,0\n", "line 42: the label '7' is far rarer"),
        (BINARY + "label,text\n0,x\n", "line 42: the header is repeated in another order"),
        (BINARY + "Total,1\n", "line 42: 'Total' seems to sum up"),
        (BINARY + "Subtotal,0\nx,1\n", "line 42: 'Subtotal' seems to sum up"),
        ("text,score\n" + "x,0.5\n" * 9 + "Yhteensä,4.5\n", "line 11: its label is the sum"),
        ("text,label\n" + "x,good\ny,bad\nz,#N/A\n" * 9, "line 4: the label '#N/A' stands for"),
        ("text,label\n" + "x,good\ny,bad\n" * 20 + "z,godo\n", "line 42: the label 'godo' is far"),
        ("text,label\nx,a\ny,a\n", "1 different labels in 2 rows"),
        ("text,label\n", "has a header, but no rows"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_table_is_reported_by_file_and_line(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"mine\.csv.*{message}"):
        load_labelled_text(write(tmp_path / "mine.csv", text))


def test_the_kind_of_label_can_be_given(tmp_path):
    path = write(tmp_path / "mine.csv", BINARY + "z,0.1\n")
    assert load_labelled_text(path, label_kind="scores").classes == []
    assert load_labelled_text(path, label_kind="classes").classes == ["0", "0.1", "1"]


def test_a_long_tail_and_the_word_total_are_data(tmp_path):
    rows = "".join(
        f"total,{label}\n" * n for label, n in zip("abcde", (40, 20, 5, 2, 1), strict=True)
    )
    task = load_labelled_text(write(tmp_path / "mine.csv", "text,label\n" + rows))
    assert task.classes == list("abcde")


@pytest.mark.parametrize("name", ["code.csv", "code.tsv", "code.txt"])
@pytest.mark.parametrize(
    "texts",
    [
        ["if x:\n\ty()\n\tz()", "for a, b in c:\n\td(a)"] * 9,
        ["x = 1;\ty = 2", "a\tb"] * 9,
        ["long, " * 40_000 + "text", "short"],
    ],
    ids=["indented", "tabs", "long"],
)
def test_whatever_the_csv_module_writes_is_read(tmp_path, name, texts):
    with (tmp_path / name).open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t" if name.endswith("tsv") else ",")
        writer.writerows([["text", "label"], *([text, "a"] for text in texts)])
    assert read_table(tmp_path / name, ["text"]).column("text") == texts


def test_what_is_passed_over_is_said(tmp_path, capsys):
    write(tmp_path / "train.csv", "May\ntext,label\na,Spam\nb,ham\ntext,label\nc,spam\nd,spam\n")
    write(tmp_path / "test.csv", "text\ne\n")
    load_labelled_text(tmp_path)
    notes = capsys.readouterr().err
    for said in ("above the header in line 2", "header in line 5", "'Spam' as 'spam'", "no labels"):
        assert said in notes


def test_labels_ignore_case_and_must_be_known(tmp_path):
    write(tmp_path / "train.csv", "text,label\na,Spam\nb,spam\nc,ham\nd,Spam\n")
    write(tmp_path / "test.csv", "text,label\ne,-1\n")
    write(tmp_path / "val.csv", "label,text\nHAM,f\n")
    task = load_labelled_text(tmp_path)
    assert task.classes == ["ham", "Spam"]
    assert {k: v.targets for k, v in task.splits.items()} == {"train": [1, 1, 0, 1], "valid": [0]}
    write(tmp_path / "val.csv", "label,text\nham,f\neggs,g\n")
    with pytest.raises(
        DataError, match=r"val\.csv, line 3: the label 'eggs' is not in the training"
    ):
        load_labelled_text(tmp_path)


def test_cola_needs_no_header_and_stray_files_are_passed_over(tmp_path):
    for name in ("train.tsv", "Dev.TSV"):
        write(tmp_path / name, "gj04\t1.0\t\tIt rains.\ngj04\t0\t*\tRains it it.\n")
    write(tmp_path / "dev_ids.tsv", "1\t2\n")
    split = load_labelled_text(tmp_path).splits["valid"]
    assert (split.texts, split.targets) == ([("It rains.",), ("Rains it it.",)], [1, 0])


def test_mrpc_reads_as_it_is():
    task = load_labelled_text(data_set("mrpc"))
    assert {k: len(v.texts) for k, v in task.splits.items()} == {"train": 3668, "valid": 408}
    assert sum(task.splits["valid"].targets) == 279
    assert task.splits["valid"].texts[0][1].startswith('"The foodservice')


def test_scores_are_never_taken_for_classes(tmp_path):
    def load(*scores):
        rows = "".join(f"x;{score}\n" for score in scores)
        return load_labelled_text(write(tmp_path / "mine.csv", "text;score\n" + rows))

    assert load("\uff14\uff0e\uff15", "3", "0.25").splits["train"].targets == [4.5, 3, 0.25]
    with pytest.raises(DataError, match=r"line 3: the label '4,5' .* decimal point"):
        load("3", "4,5", "0,25")
    with pytest.raises(DataError, match="line 4: the label 'n/a' is no number"):
        load("4.5", "3", "n/a")

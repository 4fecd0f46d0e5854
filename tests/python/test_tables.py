import pytest

from mezzo.datasets.files import DataError
from mezzo.datasets.labelled_text import load_labelled_text
from mezzo.datasets.tables import read_table
from tests.support import data_set

TEXTS = ['He said "no", twice', "plain; simple", "déjà vu"]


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
    ],
    ids=["clean", "spreadsheet", "bare quotes", "all quoted", "title and gaps"],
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
        ("text,label\nx,a\ny,a\n", "1 different labels in 2 rows"),
        ("text,label\n", "has a header, but no rows"),
        ("\n", "is empty"),
    ],
)
def test_a_bad_table_is_reported_by_file_and_line(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"mine\.csv.*{message}"):
        load_labelled_text(write(tmp_path / "mine.csv", text))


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

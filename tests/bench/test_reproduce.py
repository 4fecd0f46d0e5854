import pytest

import mezzo
from mezzo.bench import reports
from mezzo.bench.modes import Mode
from mezzo.bench.portable import Workloads
from mezzo.bench.reports import REPORTS
from mezzo.bench.results import Results, Row
from mezzo.bench.steps import Training
from mezzo.cli.main import main


@pytest.mark.parametrize("name", REPORTS)
def test_each_case_runs_small_and_trains_as_fp32_does(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reproduce.png").write_text("the user's")
    assert main(["reproduce", name, "--small"]) == 0
    table = capsys.readouterr().out.partition("as reported:")[2]
    for line in ("eager", "captured"):
        rows = [row for row in table.splitlines() if f"  {line}  " in row]
        assert rows and all(float(row.split()[-1]) > 0 for row in rows)
    assert (tmp_path / "reproduce-2.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "reproduce.png").read_text() == "the user's"


def test_ratios_and_rates_come_from_rows_that_count():
    times = {"fp32": 100, "o1": 40, "half": 32, "fp32+capture": 80, "o1+capture": 25}
    rows = [Row("resnext3d", "mezzo", mode, ms, loss_gap=0) for mode, ms in times.items()]
    rows.append(Row("resnext3d", "mezzo", "half+capture", 1, loss_gap=0, fault="it is wrong"))
    rows += [Row("resnext3d", "pytorch", mode, ms) for mode, ms in (("fp16", 200), ("half", 100))]
    results = Results("", "cuda", "", {}, small=False, rows=rows)
    eager, captured, theirs = reports.findings_of(REPORTS["resnext3d"], results, with_pytorch=True)
    assert (eager.slowdown, captured.slowdown, theirs.slowdown) == (1.25, None, 2)
    assert (eager.cells["o1 / fp32"], captured.cells["o1 samples/s"]) == ("0.400", "320")


def test_each_bucket_is_replayed():
    work = Workloads("mezzo").build("lstm-buckets", small=True)
    training = Training(mezzo, work, Mode("o1", ("capture",)), "cpu")
    training.warm_up()
    before = training.train.stats.replayed
    training.step()
    assert training.train.stats.replayed - before == 1 + len(work.later_batches) > 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bret"], "there is no case 'bret'"),
        (["--picture", "result.txt"], "must be a .png, .svg or .pdf"),
        (["--picture", "nowhere/result.png"], "there is no folder nowhere"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(arguments, cause, capsys):
    assert main(["reproduce", "--small", *arguments]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out

import contextlib
import dataclasses
import json
from pathlib import Path

import pytest

import mezzo
from benchmarks import page
from mezzo.bench.modes import REPORTED_FORMS, WORKLOADS, Mode, workloads_named
from mezzo.bench.native import with_reference_model
from mezzo.bench.plan import Task, plan
from mezzo.bench.portable import Workloads
from mezzo.bench.results import Results, Row
from mezzo.bench.runner import Runner
from mezzo.cli.main import main
from tests.support import ROOT


def test_the_package_holds_the_one_model_source():
    builders = Workloads("mezzo").builders
    assert sorted(builders) == sorted([*WORKLOADS, *REPORTED_FORMS])
    for name, file in (("bert", "workloads.py"), ("gpt2", "everyday.py")):
        source = Path(builders[name].__code__.co_filename)
        assert source.read_text() == (ROOT / "benchmarks" / file).read_text()


def test_groups_name_their_workloads_once():
    assert workloads_named(["convnext", "pictures"]) == ["convnext", "resnet50", "diffusion"]
    assert workloads_named(["classic", "everyday"]) == workloads_named([]) == WORKLOADS


def test_a_small_run_against_pytorch(tmp_path, capsys):
    arguments = "bench thin-conv3d --small --vs pytorch --modes fp32,fp16+capture --jobs 3 --cold"
    assert main([*arguments.split(), "--json", str(tmp_path / "run.json")]) == 0
    results = Results.load(tmp_path / "run.json")
    assert len(results.rows) == 3 and all(row.counts for row in results.rows)
    row = results.find("thin-conv3d", "mezzo", "fp16+capture")
    assert row.ms == sorted(row.runs_ms)[2] and row.spread == max(row.runs_ms) / min(row.runs_ms)
    assert row.warm_up_s > 0 and row.cached_warm_up_s > 0 and 0 < row.gradient_gap < 0.05
    assert row.ops[0]["op"].startswith("conv3d")
    assert "PyTorch's best time over Mezzo's" in capsys.readouterr().out

    # This runs what the file holds, and nothing else.
    results.rows = [dataclasses.replace(row, ms=row.ms / 100, runs_ms=[], ops=[])]
    results.save(tmp_path / "fast.json")
    with pytest.raises(SystemExit, match="1"):
        main(["bench", "--compare", str(tmp_path / "fast.json")])
    printed = capsys.readouterr().out
    assert "thin-conv3d fp16+capture is " in printed and "mezzo fp32" not in printed


def test_a_failure_costs_one_row_and_timings_take_turns():
    turns = []

    @contextlib.contextmanager
    def around_turn():
        turns.append("begin")
        yield
        turns.append("end")

    # The workload has no such model, and plain fp32 follows in a new process.
    modes = (Mode("fp32", ("native",)), Mode("fp32"))
    results = Results("", "cpu", "", {}, small=True, jobs=2)
    list(Runner(results, [Task("thin-conv3d", "mezzo", modes, "cpu", True)]).run(around_turn))
    assert [row.fault for row in results.rows] == ["KeyError: 'thin-conv3d'", None]
    assert turns == ["begin", "end"] * 2


def test_a_row_before_a_failure_still_gets_its_cached_warm_up():
    modes = (Mode("fp32"), Mode("fp32", ("native",)))
    results = Results("", "cpu", "", {}, small=True, jobs=2, cold=True)
    list(Runner(results, [Task("thin-conv3d", "mezzo", modes, "cpu", True)]).run())
    assert results.rows[0].cached_warm_up_s > 0 and results.rows[1].fault


def test_a_cold_run_leaves_the_users_caches_alone(gpu, tmp_path, monkeypatch):
    for name in ("MEZZO_CACHE_DIR", "CUDA_CACHE_PATH"):
        monkeypatch.setenv(name, str(tmp_path / name))
    results = Results("", gpu, "", {}, small=True, cold=True)
    list(Runner(results, [Task("thin-conv3d", "mezzo", (Mode("bf16"),), gpu, True)]).run())
    assert results.rows[0].warm_up_s > 0 and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["bert", "bert-mlm", "lstm", "seq2seq-batched", "vqvae"])
def test_a_reference_model_takes_the_workloads_batch(name):
    work = Workloads("mezzo").build(name, small=True)
    with mezzo.no_grad():
        loss = with_reference_model(name, work, dropout=False).model(*work.batch)
    assert loss.shape == () and 0 < loss.item() < 20


def test_the_plan():
    cases = [("lstm", "mezzo", Mode.parse(m, "mezzo")) for m in ("bf16+capture", "bf16", "fp16")]
    tasks = plan([*cases, ("lstm", "pytorch", Mode("fp16", ("compile",)))], "cuda", False)
    assert [(list(map(str, task.modes)), task.purpose) for task in tasks] == [
        (["fp16+compile"], "time"),
        (["bf16", "bf16+capture"], "time"),
        (["fp16"], "time"),
        (["fp32"], "check"),
    ]


def results_with(gemm_ms=6.0, kernel="gemm_128", cublas="13.1.0", **changes):
    ops = [
        {"op": "linear [32, 650]", "ms": gemm_ms, "kernels": [kernel, "reduce"]},
        {"op": "relu [32, 650]", "ms": 4.0, "kernels": ["map"]},
    ]
    fields = {
        "ms": gemm_ms + 4,
        "peak_mib": 100,
        "loss_gap": 0.0,
        "gradient_gap": 0.0,
        "ops": ops,
    }
    row = Row("lstm", "mezzo", "bf16+capture", **fields | changes)
    return Results("mezzo bench", "cuda", "H100", {"cuBLASLt": cublas}, False, rows=[row])


@pytest.fixture
def compare(tmp_path, capsys):
    def run(new):
        results_with().save(tmp_path / "old.json")
        new.save(tmp_path / "new.json")
        try:
            status = main(f"bench --load {tmp_path}/new.json --compare {tmp_path}/old.json".split())
        except SystemExit as ending:
            status = ending.code
        return status, "".join(capsys.readouterr())

    return run


def test_a_regression_names_the_op_and_the_kernel(compare):
    status, printed = compare(results_with(7.5, "gemm_64", "13.2.0"))
    assert status == 1
    assert printed.splitlines()[-5:] == [
        "cuBLASLt was 13.1.0, and is now 13.2.0.",
        "lstm bf16+capture is 15% slower: 10.0 -> 11.5 ms",
        "  linear [32, 650]: 6.00 -> 7.50 ms",
        "    kernel was: gemm_128",
        "    now: gemm_64",
    ]


@pytest.mark.parametrize(
    ("new", "status", "words"),
    [
        (results_with(6.3), 0, "No regression"),
        (results_with(2.0, "gemm_64"), 0, "No regression"),
        (results_with(ms=12.0, runs_ms=[10.1, 12.0, 13.0]), 0, "No regression"),
        (results_with(ms=12.0), 1, "No one op is to blame"),
        (results_with(peak_mib=150), 1, "needs more memory: 100 -> 150 MiB"),
        (results_with(fault="it diverged"), 1, "no longer counts: it diverged"),
        (dataclasses.replace(results_with(), small=True), 1, "cannot compare the whole workloads"),
        (dataclasses.replace(results_with(), rows=[]), 1, "no workload and mode in common"),
    ],
)
def test_what_is_a_regression(compare, new, status, words):
    found, printed = compare(new)
    assert found == status and words in printed


GOOD = {"format": 1} | dataclasses.asdict(results_with())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved(tmp_path, encoding):
    (tmp_path / "old.json").write_text(json.dumps(GOOD, indent=2), encoding, newline="\r\n")
    assert Results.load(tmp_path / "old.json") == results_with()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"format": 1,\n "rows": [', "line 2"),
        ("[1]", "is not a file of"),
        ("{}", "it has no 'format'"),
        (json.dumps(GOOD | {"format": 2}), "has format 2, but this Mezzo reads format 1"),
        (json.dumps(GOOD).replace("10.0", '"fast"'), "ms cannot be 'fast'"),
        (json.dumps(GOOD).replace("10.0", "NaN"), "ms cannot be 'NaN'"),
    ],
)
def test_a_bad_file(tmp_path, capsys, text, words):
    (tmp_path / "old.json").write_text(text)
    assert main(["bench", "--compare", str(tmp_path / "old.json")]) == 1
    error = capsys.readouterr().err
    assert "old.json" in error and words in error


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gpt", "no workload 'gpt'; choose from bert"),
        ("--modes fp4", "no mode 'fp4'"),
        ("--modes bf16+compile", "+native, +capture"),
        ("--pytorch-modes bf16+graph", "needs a GPU"),
        ("--json /no/such/folder/run.json", "no folder /no/such/folder"),
        ("--load run.json", "runs nothing"),
    ],
)
def test_bad_arguments(capsys, arguments, words):
    assert main(["bench", "--small", *arguments.split()]) == 1
    assert words in capsys.readouterr().err


def test_the_manual_shows_the_stored_results():
    results = Results.load(ROOT / "docs" / "benchmarks.json")
    assert page.section(results) in (ROOT / "docs" / "benchmarks.md").read_text()

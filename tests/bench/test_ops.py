"""`mezzo bench ops`, on small cases."""

import dataclasses
import json

import pytest
import torch

from mezzo.bench.ops import sweep
from mezzo.bench.ops.measure import Result, measure
from mezzo.cli.main import main


def test_every_family_agrees_with_pytorch(tmp_path, capsys):
    log, count = tmp_path / "ops.jsonl", 2 * len(sweep.FAMILIES)
    assert main(["bench", "ops", "--small", "--cases", str(count), "--json", str(log)]) == 0
    results = [json.loads(line) for line in log.read_text().splitlines()]
    assert {result["family"] for result in results} == set(sweep.FAMILIES)
    assert all(result["mezzo_ms"] > 0 and result["pytorch_ms"] > 0 for result in results)
    assert f"{count} cases, of which 0 failed" in capsys.readouterr().out


def test_a_seed_names_its_cases():
    def cases_of(seed):
        return [str(key.case()) for key in sweep.keys_of(seed, list(sweep.FAMILIES), 300, False)]

    assert cases_of(1) == cases_of(1)
    assert len(set(cases_of(1)) & set(cases_of(2))) < 3


@pytest.mark.parametrize(
    ("wrong", "kind"),
    [(lambda x: x * 1.1, "output"), (lambda x: 2 * x - x.detach(), "gradient")],
)
def test_a_wrong_result_is_a_fault(wrong, kind):
    case = sweep.Key(0, "unary", 0, small=True).case()
    case = dataclasses.replace(case, run=lambda t, x: x * 1 if t is torch else wrong(x))
    assert measure(torch, "unary", case, "cpu", 1.0).fault.startswith(f"{kind} 0 is off")


def test_the_summary_counts_slow_cases():
    times = [(0.08, 0.02), (2.0, 1.0), (1.3, 1.0), (1.0, 10.4 * 16)]
    summary = sweep.summary_of([Result("f", "c", *pair) for pair in times])
    assert "geometric mean: 2.00" in summary
    assert "over 0.1 ms: 1\n" in summary
    assert "1.25 times PyTorch's time: 3\n" in summary


def test_an_unknown_family_is_named(capsys):
    assert main(["bench", "ops", "sorting", "--small"]) == 1
    assert "no family 'sorting'" in capsys.readouterr().err

"""What each small workload costs once it is captured, so that a lost fusion shows without a GPU.

After a change that is meant to move these figures, write them again:

    python -m tests.benchmarks.test_costs [WORKLOAD...]
"""

import json
import sys
from pathlib import Path

import pytest

import mezzo
from mezzo.bench.modes import WORKLOADS, Mode, workloads_named
from mezzo.bench.portable import Workloads
from mezzo.bench.steps import WARM_UP_STEPS, Training

RECORD = Path(__file__).with_name("costs.json")


def costs_of(name):
    work = Workloads("mezzo").build(name, small=True)
    training = Training(mezzo, work, Mode("bf16", ("capture",)), "cpu")
    training.applied_losses(WARM_UP_STEPS)
    with mezzo.profiler.profile() as profile:
        training.step()
    primitives = [event for event in profile.events() if event.activity == "primitive"]
    return {"primitives": len(primitives), "bytes": sum(event.bytes for event in primitives)}


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_step_costs_what_is_recorded(name):
    # A gain fails too, so that the record never leaves room to lose it again.
    assert costs_of(name) == pytest.approx(json.loads(RECORD.read_text())[name], rel=0.005)


if __name__ == "__main__":
    record = json.loads(RECORD.read_text())
    record |= {name: costs_of(name) for name in workloads_named(sys.argv[1:])}
    RECORD.write_text(json.dumps(record).replace("}, ", "},\n ") + "\n")

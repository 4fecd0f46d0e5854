"""PyTorch's own operator tests, on a seeded share of their samples."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

# On a GPU nearly every call compiles a kernel, so the work is spread over the test workers.
GPU_SHARDS = 8


def statuses(tmp_path, *options):
    # In a process of its own, as importing the database changes PyTorch's settings.
    report, script = tmp_path / "report.json", Path(__file__).with_name("opinfo.py")
    share = ["--dtypes", "float32,int64", "--no-extremes", "--json", report]
    done = subprocess.run(
        [sys.executable, "-P", script, *share, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [entry["status"] for entry in json.loads(report.read_text()).values()]


def test_operators_agree_on_the_cpu(tmp_path):
    assert statuses(tmp_path, "--samples", "3").count("agree") >= 380


@pytest.mark.parametrize("shard", range(GPU_SHARDS))
def test_operators_agree_on_a_gpu(shard, gpu, tmp_path):
    options = ["--device", gpu, "--samples", "1", "--shard", f"{shard}/{GPU_SHARDS}"]
    assert "agree" in statuses(tmp_path, *options)

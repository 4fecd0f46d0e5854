"""Each folder may include only those in the rows above it."""

import re

import pytest

from tests.support import ROOT

ROWS = [
    {"core"},
    {"lowering"},
    {"cpu", "cuda"},
    {"capture", "profiler", "io"},
    {"autograd"},
    {"amp"},
    {"ops"},
    {"nn", "optim", "data"},
    {"parallel"},
    {"training", "models"},
    {"python", "mezzo.h"},
    {"examples"},
]
BACKENDS = ROWS[2]
# The same rule holds among the subfolders of these. A row's subfolders may include each other.
INNER_ROWS = {
    "cuda": [
        {"runtime", "jit"},
        {"cudnn", "elementwise", "reduce", "ordering", "collectives", "tracing"},
        {"gemm", "index", "pool"},
        {"attention", "conv", "loss", "rnn"},
    ],
    "capture": [{"graph", "schedule", "record"}, {"canonicalize", "loops", "fusion"}],
}
LIBRARY_HOMES = {
    r"cuda|cublas|cudnn|nvrtc|nccl|cupti|nvtx|cub/": "cuda",
    r"(unsupported/)?Eigen/|gloo/": "cpu",
    r"pybind11/|Python\.h": "python",
}


def includes_of(folder):
    for path in sorted((ROOT / folder).rglob("*")):
        if path.suffix in (".h", ".cpp", ".cuh"):
            for name in re.findall(r'^#include [<"](.+)[>"]', path.read_text(), re.MULTILINE):
                yield path.relative_to(ROOT), name


@pytest.mark.parametrize("row", range(len(ROWS)), ids=lambda row: "+".join(sorted(ROWS[row])))
def test_includes_point_upwards(row):
    above = set().union(*ROWS[:row]) - BACKENDS
    wrong = [
        f"{path} includes {name}"
        for folder in ROWS[row]
        for path, name in includes_of(folder)
        if name.startswith("mezzo/") and name.split("/")[1] not in above | {folder}
    ]
    assert wrong == []


@pytest.mark.parametrize("folder", INNER_ROWS)
def test_includes_among_subfolders_point_upwards(folder):
    row_of = {name: row for row, names in enumerate(INNER_ROWS[folder]) for name in names}
    assert {path.name for path in (ROOT / folder).iterdir() if path.is_dir()} == set(row_of)
    wrong = [
        f"{path} includes {name}"
        for inner, row in row_of.items()
        for path, name in includes_of(f"{folder}/{inner}")
        if name.startswith(f"mezzo/{folder}/") and row_of.get(name.split("/")[2], 0) > row
    ]
    assert wrong == []


@pytest.mark.parametrize(("pattern", "home"), LIBRARY_HOMES.items())
def test_libraries_stay_in_their_folder(pattern, home):
    folders = set().union(*ROWS)
    users = {f for f in folders for _, name in includes_of(f) if re.match(pattern, name)}
    assert users - {"examples"} == {home}

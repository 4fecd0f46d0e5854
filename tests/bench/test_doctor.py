import sys

import pytest

import mezzo
from mezzo._libraries import CUDA_PLUGIN, Library, libraries_of
from mezzo.cli import doctor
from mezzo.cli.main import main
from mezzo.cli.self_test import kernels
from tests.parallel.jobs import LONG_DEADLINE, need_backend, run

needs_cuda_build = pytest.mark.skipif(
    libraries_of(CUDA_PLUGIN) is None, reason="this build is CPU-only"
)


@pytest.mark.parametrize(
    ("name", "built", "loaded", "is_problem", "words"),
    [
        ("driver", "13.0", "12.4", True, "Update the driver, or rebuild Mezzo with CUDA 12"),
        ("cuDNN", "9.19.0", "8.9.7", True, "8.9.7 is loaded, from /lib/x.so. They are not compat"),
        ("cuDNN", "9.19.0", "9.2.0", False, "may lack kernels"),
        ("cuBLASLt", "13.1.0", "13.10.0", False, "mezzo bench --compare"),
    ],
)
def test_a_mismatch_is_explained(name, built, loaded, is_problem, words):
    finding = doctor.diagnose(Library(name, built, loaded, "/lib/x.so"))
    assert finding.is_problem == is_problem and words in finding.text


@pytest.mark.parametrize("loaded", ["", "13.0", "13.2", "14.0"])
def test_a_driver_may_be_newer_or_missing(loaded):
    assert doctor.diagnose(Library("driver", "13.0", loaded, "")) is None


@needs_cuda_build
def test_it_reports_libraries_and_the_cache(tmp_path, monkeypatch, capsys):
    (tmp_path / "plans").mkdir()
    (tmp_path / "plans" / "entry").write_bytes(bytes(2**19))
    monkeypatch.setenv("MEZZO_CACHE_DIR", str(tmp_path))
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "libcudnn.so" in printed and "1 choices of kernel, 0.5 MiB" in printed

    monkeypatch.setenv("MEZZO_CACHE_DIR", str(tmp_path / "plans" / "entry" / "cache"))
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    assert "Problem: The cache cannot be written" in capsys.readouterr().out


def test_the_self_test_passes(device):
    need_backend(device)
    hardware = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {"MEZZO_TEST_DEVICES": 2}
    status, output = run(
        [sys.executable, "-m", "mezzo", "doctor", "--check"], LONG_DEADLINE, **hardware
    )
    assert status == 0 and "FAILED" not in output, output
    assert all(f"  {name} " in output for name in ("wide LSTM,", "DataParallel", "fully_shard"))


@pytest.mark.parametrize("error", [1.01, float("nan")])
def test_the_self_test_notices_a_wrong_kernel(monkeypatch, capsys, error):
    wrong = kernels.Case(
        "wrong", mezzo.float32, lambda x: x * (1 if x.dtype == mezzo.float64 else error), [(3,)]
    )
    monkeypatch.setattr(kernels, "_cases", lambda: [wrong])
    monkeypatch.setattr(doctor.devices, "check_one_process", lambda _: [])
    monkeypatch.setattr(doctor.devices, "check_ranks", lambda _: True)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor", "--check"])
    printed = capsys.readouterr().out
    assert "FAILED  the error is" in printed and "Problem: 1 of the checks failed" in printed


def test_a_library_that_cannot_be_loaded(monkeypatch, capsys):
    def fail(plugin):
        raise RuntimeError("libcudnn.so.9: cannot open shared object file")

    monkeypatch.setattr(doctor, "libraries_of", fail)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    assert "Problem: Mezzo cannot use a GPU: libcudnn.so.9" in capsys.readouterr().out

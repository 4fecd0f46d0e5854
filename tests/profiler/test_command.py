"""`mezzo profile`, and its page."""

import json
import re
import shutil
import subprocess

import pytest

from mezzo.cli.main import main

NAME = "</script><img src=x onerror=alert(1)> $data <!--"
SCRIPT = f"""
import sys, time
import mezzo as torch

model = torch.nn.Sequential()
model.add_module({NAME!r}, torch.nn.Linear(64, 64))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(int(sys.argv[1])):
    time.sleep(0.01)
    with torch.profiler.record_function({NAME!r}):
        model(torch.randn(32, 64)).sum().backward()
    optimizer.step()
print("finished", __name__, sys.argv[1:])
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path / "train.py"


def test_it_prints_and_writes(script, capsys):
    assert main(["profile", "--steps", "2", "train.py", "9", "--steps"]) == 0
    printed = capsys.readouterr().out
    assert "finished __main__ ['9', '--steps']" in printed
    assert re.search(r"^linear_backward +2 ", printed, re.M) and "1. data, about" in printed
    trace = json.loads((script.parent / "train-profile" / "trace.json").read_text())
    assert NAME in {event["name"] for event in trace["traceEvents"]}
    page = (script.parent / "train-profile" / "report.html").read_text()
    assert "<img" not in page and page.count("</script>") == 2
    assert not re.search(r"https?://|\b(src|href)=[\"']", page)


def test_a_browser_shows_names_as_text(script):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    main(["profile", "train.py", "5"])
    page = script.parent / "train-profile" / "report.html"
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    shown = subprocess.run(
        [
            browser,
            *options,
            f"--user-data-dir={script.parent}/browser",
            "--dump-dom",
            page.as_uri(),
        ],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert ">&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt; $data &lt;!--</td>" in shown
    assert "<strong>data</strong>" in shown and "<circle" in shown


def test_a_script_that_fails_is_still_reported(script, capsys):
    script.write_text(SCRIPT + "raise KeyError('late')\n")
    with pytest.raises(SystemExit, match="1"):
        main(["profile", "--out", "report", "train.py", "2"])
    printed = capsys.readouterr()
    assert "KeyError: 'late'" in printed.err and "runpy" not in printed.err
    assert "linear" in printed.out and (script.parent / "report" / "report.html").exists()


def test_bad_input(script, capsys):
    script.write_text("print('no tensors')")
    assert main(["profile", "missing.py"]) == main(["profile", "train.py"]) == 1
    assert capsys.readouterr().err.splitlines() == [
        "mezzo: error: there is no script missing.py",
        "mezzo: error: train.py ran no Mezzo op; for a PyTorch script, give --as-torch",
    ]

import re
import subprocess

import pytest

from tests.support import ROOT, built_program, sdk_paths
from tools import casting_rules

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
CPP_SETTING = """
#include <iostream>
#include "mezzo/nn/nn.h"
#include "mezzo/optim/optimizer.h"
using namespace mezzo;
void example(nn::Linear& model, optim::Optimizer& optimizer, void (*step)()) { %s }
"""
CPP_TABLE = """
#include <iostream>
#include "mezzo/mezzo.h"
using namespace mezzo;
#define ARGUMENTS const Tensor& x, nn::Sequential& net, optim::SGD& sgd
void show(void (*row)(ARGUMENTS)) {
  nn::Sequential net(nn::Linear(2, 3));
  optim::SGD sgd(net.parameters(), 0.1);
  row(tensor({{1., 2.}, {3., 4.}}), net, sgd);
  std::cout << std::endl;
}
int main() { %s }
"""


def test_the_casting_rules_are_current():
    page = (ROOT / "docs" / "casting-rules.md").read_text()
    assert page == casting_rules.page(), (
        "run: python tools/casting_rules.py > docs/casting-rules.md"
    )


def code_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if code_in(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_python_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_in(page, "python")), {})


@pages_with("cpp")
def test_cpp_code_is_an_excerpt_or_compiles(page):
    sources = "".join(
        "".join(path.read_text().split())
        for folder in ("examples", "ops", "capture", "cuda")
        for path in (ROOT / folder).rglob("*.cpp")
    )
    for code in code_in(page, "cpp"):
        if all("".join(line.split()) in sources for line in code.splitlines()):
            continue
        includes = re.findall(r"^#include.*\n", code, re.MULTILINE)
        body = re.sub(r"^#include.*\n", "", code, flags=re.MULTILINE)
        headers = built_program("mezzo_tests").parents[1] / "include"
        if not headers.exists():
            pytest.skip(f"{headers} is missing")
        command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{headers}", "-xc++", "-"]
        subprocess.run(command, input="".join(includes) + CPP_SETTING % body, text=True, check=True)


def test_each_row_of_the_table_from_libtorch_holds(tmp_path):
    table = (ROOT / "docs" / "cpp.md").read_text().partition("## From libtorch")[2]
    lines = [line for line in table.splitlines() if line.startswith("| `")]
    rows = [re.fullmatch(r"\| .* \| `(.*)` \| `(.*)` \|", line).groups() for line in lines]
    shown = "".join(f"show([](ARGUMENTS) {{ std::cout << ({code}); }});\n" for code, _ in rows)
    headers, libraries = sdk_paths()
    command = ["c++", "-std=c++20", "-w", f"-I{headers}", "-xc++", "-"]
    command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lmezzo", "-o", "table"]
    subprocess.run(command, input=CPP_TABLE % shown, text=True, check=True, cwd=tmp_path)
    printed = subprocess.check_output([tmp_path / "table"], text=True, cwd=tmp_path).splitlines()
    assert len(rows) > 30
    assert list(zip(dict(rows), printed, strict=True)) == rows


def test_the_readme_example_learns(capsys):
    exec(code_in(PAGES[0], "python")[0], {})
    losses = [float(number) for number in re.findall(r"[\d.]+", capsys.readouterr().out)]
    assert len(losses) == 10 and losses[-1] < losses[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\[[^]]+\]\(([^):#]*)#?([^):]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]

import re

import pytest

from tests.support import ROOT
from tools import casting_rules

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_casting_rules_are_current():
    page = (ROOT / "docs" / "casting-rules.md").read_text()
    assert page == casting_rules.page(), (
        "run: python tools/casting_rules.py > docs/casting-rules.md"
    )


def test_the_readme_example_learns(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    exec(code, {})
    losses = [float(number) for number in re.findall(r"[\d.]+", capsys.readouterr().out)]
    assert len(losses) == 10 and losses[-1] < losses[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\[[^]]+\]\(([^):#]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

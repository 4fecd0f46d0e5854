"""Rules for the text of Mezzo's kernels, which no single run would show to be broken."""

import re

from tests.support import ROOT


def test_every_kernel_first_waits_for_the_earlier_ones():
    text = "".join(path.read_text() for path in (ROOT / "cuda").rglob("*.cuh"))
    first_statements = re.findall(r"^__global__ [^{]*\{\s*(.*)", text, re.MULTILINE)
    assert len(first_statements) == text.count("__global__")
    assert set(first_statements) == {"wait_for_earlier_kernels();"}

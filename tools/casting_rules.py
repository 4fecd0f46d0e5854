"""Prints docs/casting-rules.md from the rules that the ops declare."""

from mezzo import _C
from mezzo.amp import Rule

MEANINGS = {
    Rule.LOW: "These run in the region's 16-bit type.",
    Rule.FLOAT32: "These return float32.",
    Rule.WIDE_RANGE: "These return float32 in place of float16, whose range is too small.",
    Rule.FOLLOW: "These keep the dtype of their inputs, or take the widest.",
}

HEADER = """\
# Casting rules

What each op does with floating-point inputs under `autocast`; float64 is always left alone. These
names are what a `Policy` overrides. A function that is not listed is made of those that are.
`tools/casting_rules.py` writes this page.

| Rule | Meaning | Ops |
|---|---|---|
"""


def page() -> str:
    rows = []
    for rule, meaning in MEANINGS.items():
        ops = ", ".join(f"`{op}`" for op, own in _C.declared_rules().items() if own == rule)
        rows.append(f"| `{rule.name}` | {meaning} | {ops} |\n")
    keeping = ", ".join(f"`{op}`" for op in _C.op_names() if op not in _C.declared_rules())
    rows.append(f"| none | These move, pick or write values, and take no override. | {keeping} |\n")
    return HEADER + "".join(rows)


if __name__ == "__main__":
    print(page(), end="")

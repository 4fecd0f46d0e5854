"""A benchmark's figures, for a terminal."""

from mezzo.bench.modes import REPORTED_FORMS, WORKLOADS
from mezzo.bench.results import Results, Row

_LAYOUT = "{:<16} {:<8} {:<24} {:>8} {:>7} {:>9} {:>10}  {}"
HEADING = _LAYOUT.format(
    "Workload", "Library", "Mode", "ms", "Spread", "Peak MiB", "Warm-up s", "Against fp32"
)


def figure(value: float | None) -> str:
    """To three digits, or to the whole number if that has more."""
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _verdict(row: Row) -> str:
    if row.fault is not None:
        return f"FAILED: {row.fault}"
    if row.loss_gap is None:
        return "not checked yet" if row.library == "mezzo" else ""
    changes = "" if row.change_gap is None else f", changes of weights {row.change_gap:.1%}"
    return f"ok: losses within {row.loss_gap:.2%}, gradients {row.gradient_gap:.1%}{changes}"


def line_of(row: Row) -> str:
    spread = "" if row.spread is None else f"{row.spread - 1:.0%}"
    seconds = (row.warm_up_s, row.cached_warm_up_s)
    warm_up = "/".join(f"{value:.1f}" for value in seconds if value is not None)
    cells = (figure(row.ms), spread, row.peak_mib or "", warm_up, _verdict(row))
    return _LAYOUT.format(row.workload, row.library, row.mode, *cells).rstrip()


def machine_of(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    return f"{results.hardware}; {versions}"


def summary_of(results: Results) -> str:
    lines, ratios = [HEADING], []
    for workload in (*WORKLOADS, *REPORTED_FORMS):
        rows = [row for row in results.rows if row.workload == workload]
        lines += map(line_of, sorted(rows, key=lambda row: (row.library, row.mode)))
        theirs = results.fastest(workload, "pytorch")
        for label in ("", "; FP8, against PyTorch without it"):
            ours = results.fastest(workload, "mezzo", in_fp8=bool(label))
            if ours and theirs and ours.ms and theirs.ms:
                ratios.append(
                    f"{workload:<16} {theirs.ms / ours.ms:5.2f}  "
                    f"({theirs.mode} {figure(theirs.ms)} ms, "
                    f"{ours.mode} {figure(ours.ms)} ms{label})"
                )
    if results.cold:
        lines.append("A warm-up of A/B took A with empty caches, and B with filled ones.")
    if ratios:
        lines += ["", "PyTorch's best time over Mezzo's; under 1, Mezzo is slower:", *ratios]
    return "\n".join(lines)

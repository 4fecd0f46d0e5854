"""A picture of a run's losses."""

import json
from pathlib import Path

import numpy as np

from mezzo._optional import require

_MEAN_POINTS = 100


def draw_loss_curve(metrics: Path, picture: Path) -> None:
    figure = require("matplotlib.figure", "the picture of the loss").Figure((7, 4), layout="tight")
    with metrics.open() as lines:
        rows = [json.loads(line) for line in lines]
    steps, losses = (np.array([row[key] for row in rows], dtype=float) for key in ("step", "loss"))
    axes = figure.subplots()
    axes.set(xlabel="step", ylabel="training loss")
    axes.grid(alpha=0.3)
    window = len(losses) // _MEAN_POINTS
    axes.plot(steps, losses, linewidth=1, alpha=0.3 if window > 1 else 1, label="each step")
    if window > 1:
        means = np.convolve(losses, np.full(window, 1 / window), "valid")
        axes.plot(steps[window - 1 :], means, color="C0", label=f"mean of the last {window}")
        axes.legend()
    figure.savefig(picture, dpi=120)

"""Grey pictures in labelled rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mezzo._optional import require
from mezzo.datasets.labelled import Array


def draw_rows(rows: Mapping[str, Sequence[Array] | Array], inches: float, path: Path) -> None:
    """Each picture is [height, width], from 0 to 1, and gets a square of `inches`."""
    columns = max(map(len, rows.values()))
    make_figure = require("matplotlib.figure", f"drawing {path.name}").Figure
    figure = make_figure((columns * inches + 0.4, len(rows) * inches), layout="compressed")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for cells, (label, pictures) in zip(grid, rows.items(), strict=True):
        for axes in cells:
            axes.set(xticks=[], yticks=[], frame_on=False)
        for axes, picture in zip(cells, pictures, strict=False):
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
        cells[0].set_ylabel(label, fontsize="small")
    figure.savefig(path, dpi=120)


def draw_if_possible(
    rows: Mapping[str, Sequence[Array] | Array], inches: float, path: Path
) -> None:
    """For a picture that comes on top of other results, which must not be lost for want of it."""
    try:
        draw_rows(rows, inches, path)
    except ModuleNotFoundError as error:
        print(f"note: {error}")
    else:
        print(f"Wrote {path}")

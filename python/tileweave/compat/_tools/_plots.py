"""`plot_layout`, which needs matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ... import language as T
from ...language._values import size
from .._objects._layouts import flattened, place_in, points

_FORMATS = ("pdf", "png", "svg")
_CELL_INCHES, _MOST_INCHES = 0.6, 100


class Cell(NamedTuple):
    position: int  # In the grid, row by row.
    colour: int
    label: str


def _fragment_cells(fragment: T.Fragment) -> list[Cell]:
    cells = []
    for position, at in enumerate(points(fragment.get_input_shape())):
        places = [place_in(fragment, at, copy) for copy in range(size(fragment._map.shape[-1]))]
        threads = "/".join(str(thread) for thread, _ in places)
        cells.append(Cell(position, places[0][0], f"T{threads}\nL{places[0][1]}"))
    return cells


def _layout_cells(layout: T.Layout, view: str) -> list[Cell]:
    cells, storage = [], layout.get_output_shape()
    for position, at in enumerate(points(layout.get_input_shape())):
        offset = flattened(layout(*at), storage)
        in_storage = Cell(offset, position, ",".join(map(str, at)))
        cells.append(Cell(position, offset, str(offset)) if view == "input" else in_storage)
    return cells


def plot_layout(
    layout: T.Layout | T.Fragment,
    save_directory: str = "./tmp",
    name: str = "layout",
    colormap: str | None = None,
    verbose: bool = False,
    formats: str | Sequence[str] = "pdf",
    view: str = "input",
    grid_shape: tuple[int, int] | None = None,
) -> None:
    """Draws each element with its threads and slot, or with its offset.

    With `view="output"`, it draws the storage of a T.Layout instead, with the element that lies at each place.
    """
    wanted = [each.strip().lower() for each in (formats.split(",") if isinstance(formats, str) else formats)]
    if not set(wanted) <= {*_FORMATS, "all"}:
        raise ValueError(f'formats must be "pdf", "png", "svg" or "all", but is {formats!r}')
    if view not in ("input", "output"):
        raise ValueError(f'view must be "input" or "output", but is {view!r}')
    if isinstance(layout, T.Fragment):
        shape, cells = layout.get_input_shape(), _fragment_cells(layout)
    else:
        shape = layout.get_input_shape() if view == "input" else layout.get_output_shape()
        cells = _layout_cells(layout, view)
    rows, columns = grid_shape or (math.prod(shape[:-1]), shape[-1])
    if rows * columns != math.prod(shape):
        raise ValueError(f"a grid of {rows} x {columns} cannot show the shape {shape}")
    if verbose:
        print(*(f"{divmod(cell.position, columns)}: {' '.join(cell.label.split())}" for cell in cells), sep="\n")

    from matplotlib.figure import Figure

    inches = min(_CELL_INCHES, _MOST_INCHES / max(rows, columns))
    figure = Figure(figsize=(columns * inches + 1, rows * inches + 1))
    axes = figure.subplots()
    colours = [[math.nan] * columns for _ in range(rows)]
    for position, colour, label in cells:
        row, column = divmod(position, columns)
        colours[row][column] = colour
        points_high = 72 * inches / max(4, *map(len, label.split()))
        axes.text(column, row, label, ha="center", va="center", fontsize=points_high)
    axes.imshow(colours, cmap=colormap or ("RdPu" if isinstance(layout, T.Fragment) else "Spectral"), alpha=0.6)
    axes.xaxis.tick_top()
    Path(save_directory).mkdir(parents=True, exist_ok=True)
    for suffix in _FORMATS if "all" in wanted else wanted:
        figure.savefig(Path(save_directory, f"{name}.{suffix}"), bbox_inches="tight")

"""What all plots share. Colours are Okabe and Ito's, and are never the only cue."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import ArrayLike

from jaxmlp._util import TableLike, checks

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PINK = "#CC79A7"
SKY = "#56B4E9"
COLOURS = (BLUE, ORANGE, GREEN, RED, PINK, SKY, "black")
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
MARKERS = "o^sDvP*X"
FIGURE_SIZE = (5.6, 3.8)  # inches
MIN_ALPHA = 0.06  # a single line among very many must still show
LINES_TO_AVOID = 10  # by a legend; with more, placing it is slow


def axes(ax: Axes | None) -> Axes:
    return plt.subplots(figsize=FIGURE_SIZE, layout="constrained")[1] if ax is None else ax


def colour(i: int) -> str:
    return COLOURS[i % len(COLOURS)]


def line_style(i: int) -> dict[str, Any]:
    return {"color": colour(i), "linestyle": DASHES[i % len(DASHES)]}


def marker(i: int) -> str:
    return MARKERS[i % len(MARKERS)]


def escape(text: object) -> str:
    """A user's text, kept from being read as TeX, or hidden from a legend by its underscore."""
    text = str(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def many_lines(
    ax: Axes, x: ArrayLike, rows: ArrayLike, label: str | None = None, **style: Any
) -> None:
    """One line per row, fainter the more there are."""
    lines = np.stack(np.broadcast_arrays(x, np.asarray(rows)), axis=-1)
    alpha = float(np.clip(2 / np.sqrt(max(len(lines), 1)), MIN_ALPHA, 1))
    ax.add_collection(LineCollection(list(lines), alpha=alpha, linewidth=1, **style))
    ax.plot([], [], label=label, linewidth=1, **style)  # so that the legend is not faint
    # A legend keeps clear of lines, even unseen ones, but not of collections.
    ax.plot(*lines[:LINES_TO_AVOID].T, color="none", visible=False)
    ax.autoscale_view()


def single_input(x: TableLike) -> np.ndarray:
    values = checks.numbers("x", x)
    if values.shape[1:] != (1,) and values.ndim != 1:
        raise ValueError(f"This plot needs x with 1 column(s), not of shape {values.shape}.")
    return values.ravel()


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` of so many indices, from the first to the last."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def grid_over(values: np.ndarray, points: int = 200, margin: float = 0.0) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - margin * (high - low), high + margin * (high - low), points)


def scatter_cases(ax: Axes, x: np.ndarray, y: ArrayLike, size: float = 14) -> None:
    ax.scatter(x, np.ravel(y), s=size, facecolors="none", edgecolors="0.35", linewidths=0.6)


def legend_above(ax: Axes) -> None:
    """For pictures that leave no corner free."""
    columns = min(len(ax.get_legend_handles_labels()[0]), 4)
    ax.legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns, fontsize="small", frameon=False
    )


def label_axes(ax: Axes, xlabel: str, ylabel: str, legend: bool = True, title: str = "") -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if legend:
        ax.legend(title=title, fontsize="small", framealpha=0.85)
    return ax


def column_label(name: str) -> str:
    """An array's columns are named by their numbers."""
    return f"x[:, {name}]" if name.isdigit() else name

"""Pictures of what each input does."""

import math
from collections.abc import Sequence
from typing import Any, cast

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from jaxmlp.plot import style
from jaxmlp.tabular.explain import Curve, Effect, Interaction

MAX_COLUMNS = 4  # of panels
# About so many characters fit the width of one panel.
LEGEND_CHARACTERS = 30
TICK_CHARACTERS = 24
MOST_CURVES = 5  # of an interaction
FEW_POINTS = 12  # a curve with fewer shows them as dots


def effect(
    result: Effect | Interaction | Sequence[Effect], *, ax: Axes | Sequence[Axes] | None = None
) -> Axes | list[Axes]:
    """What `jaxmlp.effect` found, with its band and a rug of the column's percentiles.

    A list of effects gets a panel each, on one scale; `ax` and the result are then lists too. Of
    two classes, the second is drawn. An `Interaction` gets a curve over its first column for each
    of a few values of its second: they are parallel if the two do not interact.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.effect(jm.effect(jm.fit(x, y, hidden=(3,)), x, 0))
    """
    if isinstance(result, Interaction):
        return _draw_pair(result, style.axes(cast(Axes | None, ax)))
    results: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    if not results or not all(isinstance(one, Effect) for one in results):
        raise TypeError("plot.effect draws what jm.effect(model, x) returns.")
    panels = _panels(len(results)) if ax is None else list(np.ravel(np.array(ax, object)))
    if len(panels) != len(results):
        raise ValueError(f"ax must hold {len(results)} axes, one per effect, not {len(panels)}.")
    for i, (one, panel) in enumerate(zip(results, panels)):
        _draw(one, panel, labelled=i == 0)
    if ax is None and len(panels) > 1:
        _move_legend_above(panels)
    return panels[0] if isinstance(result, Effect) else panels


def _panels(count: int) -> list[Axes]:
    if count == 1:
        return [style.axes(None)]
    rows = math.ceil(count / MAX_COLUMNS)
    columns = min(count, MAX_COLUMNS)
    size = (0.6 + 2.7 * columns, 3 * rows)
    _, grid = plt.subplots(rows, columns, figsize=size, sharey=True, layout="constrained")
    panels = list(grid.ravel())
    for spare in panels[count:]:
        spare.remove()
    return panels[:count]


def _move_legend_above(panels: list[Axes]) -> None:
    """A small panel has no room for a legend."""
    legend = panels[0].get_legend()
    if legend is None:
        return
    legend.remove()
    handles, labels = panels[0].get_legend_handles_labels()
    room = LEGEND_CHARACTERS * min(len(panels), MAX_COLUMNS)
    columns = max(min(len(labels), room // max(map(len, labels))), 1)
    panels[0].figure.legend(handles, labels, loc="outside upper center", ncols=columns)


def _draw(result: Effect, ax: Axes, labelled: bool) -> None:
    curves = result._curves()
    are_probabilities = all(label.startswith("P(") for label in result.labels)
    if are_probabilities and len(curves) == 2 and np.allclose(result.mean.sum(axis=1), 1):
        del curves[0]
    (_draw_categories if result.rug is None else _draw_bands)(ax, result.grid, curves)
    if result.rug is not None:
        _rug(ax, result.rug)

    quantity = "probability" if are_probabilities else "prediction"
    if len(curves) == 1:
        quantity = curves[0][0]
    ylabel = _mean_label(quantity, result.coverage) if labelled else ""
    style.label_axes(ax, _name(result.column), ylabel, legend=labelled and len(curves) > 1)


def _name(column: str) -> str:
    return style.escape(style.column_label(column))


def _mean_label(quantity: str, coverage: float) -> str:
    return f"mean {style.escape(quantity)} ({100 * coverage:g}% band)"


def _draw_pair(result: Interaction, ax: Axes) -> Axes:
    """Of several classes or targets, the last is drawn."""
    first, second = result.grids
    parts = [np.atleast_3d(a)[..., -1].T for a in (result.mean, result.lower, result.upper)]
    is_number = second.dtype.kind == "f"
    texts = [f"{value:.4g}" if is_number else str(value)[:TICK_CHARACTERS] for value in second]
    curves = list(zip(texts, *parts))
    shown = [curves[i] for i in style.evenly_spaced(len(curves), MOST_CURVES)]
    (_draw_categories if result.are_categories[0] else _draw_bands)(ax, first, shown)
    xlabel, title = map(_name, result.columns)
    ylabel = _mean_label(result.labels[-1], result.coverage)
    return style.label_axes(ax, xlabel, ylabel, title=title)


def _draw_categories(ax: Axes, categories: np.ndarray, curves: list[Curve]) -> None:
    """A point with an error bar for each category. Those of several curves stand side by side."""
    places = np.arange(len(categories))
    for i, (label, mean, lower, upper) in enumerate(curves):
        shifted = places + 0.5 * (i - (len(curves) - 1) / 2) / len(curves)
        ax.vlines(shifted, lower, upper, color=style.colour(i))
        ax.plot(shifted, mean, style.marker(i), color=style.colour(i), label=style.escape(label))
    names = [
        f"{value:.15g}" if isinstance(value, float) else value[:TICK_CHARACTERS]
        for value in categories.tolist()
    ]
    rotation, side = (45, "right") if sum(map(len, names)) > TICK_CHARACTERS else (0, "center")
    ax.set_xticks(places, list(map(style.escape, names)), rotation=rotation, ha=side)
    ax.set_xlim(-0.5, len(places) - 0.5)


def _draw_bands(ax: Axes, grid: np.ndarray, curves: list[Curve]) -> None:
    order = np.argsort(grid)
    grid = grid[order]
    marker = "." if len(grid) < FEW_POINTS else ""
    for i, (label, mean, lower, upper) in enumerate(curves):
        ax.fill_between(grid, lower[order], upper[order], color=style.colour(i), alpha=0.2, lw=0)
        ax.plot(grid, mean[order], label=style.escape(label), marker=marker, **style.line_style(i))


def _rug(ax: Axes, values: np.ndarray) -> None:
    bottom = np.full(len(values), 0.02)
    limits = ax.get_xlim()
    ax.plot(values, bottom, "|", transform=ax.get_xaxis_transform(), color="0.2", alpha=0.4)
    ax.set_xlim(limits)
    if values.dtype.kind == "M":
        ticks = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=6)
        ax.xaxis.set_major_locator(ticks)
        ax.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(ticks))

"""Pictures of Shapley values."""

import numpy as np
from matplotlib.axes import Axes

from jaxmlp._util import checks, listing
from jaxmlp.plot import style
from jaxmlp.tabular.explain import Explanation

LABEL_CHARACTERS = 32
GOLDEN_RATIO = 1.618034  # its multiples spread the dots of a column evenly


def explanation(
    result: Explanation,
    row: int | None = None,
    *,
    label: str | None = None,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """One row's way from the base to its prediction. For several and no `row`, a dot for each.

    Columns beyond the `top` ones are added together. `label` is one of the result's `labels`: by
    default the second of two classes, or else the class or target that moves most.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.explanation(jm.explain(jm.fit(x, y, hidden=(3,)), x[:5], x), row=0)
    """
    if not isinstance(result, Explanation):
        raise TypeError("plot.explanation draws what jm.explain returns.")
    if label is not None and label not in result.labels:
        raise ValueError(f"label must be one of {listing(result.labels)}, not {label!r}.")
    output, values, _, bases = result._of_output(result.labels.index(label) if label else None)
    row = 0 if row is None and len(values) == 1 else row
    if row is not None:
        row = checks.count("row", row, -len(values), len(values) - 1)
        values = values[[row]]
    order = np.argsort(-abs(values).mean(axis=0), kind="stable")
    shown, rest = np.split(order, [checks.count("top", top)])
    names = [style.column_label(result.columns[i]) for i in shown]
    if row is not None:
        names = [f"{name} = {result.cells[i][row]}" for name, i in zip(names, shown)]
    parts = values[:, shown]
    if len(rest):
        parts, names = np.c_[parts, values[:, rest].sum(axis=1)], [*names, f"{len(rest):,} more"]

    ax, quantity = style.axes(ax), style.escape(result.labels[output])
    if row is None:
        _dots(ax, parts)
    else:
        _waterfall(ax, parts[0], bases[row])
    ax.set_yticks(range(len(names)), [style.escape(name[:LABEL_CHARACTERS]) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    return style.label_axes(ax, f"adds to {quantity}" if row is None else quantity, "", False)


def _dots(ax: Axes, values: np.ndarray) -> None:
    spread = 0.5 * (np.arange(len(values)) * GOLDEN_RATIO % 1 - 0.5)
    heights = np.arange(values.shape[1]) + spread[:, None]
    ax.axvline(0, color="0.6", linewidth=1)
    ax.scatter(values, heights, 12, style.BLUE, alpha=0.6, linewidths=0)


def _waterfall(ax: Axes, values: np.ndarray, base: float) -> None:
    """It starts at the bottom, so that the largest step is the one that ends at the prediction."""
    ends = base + np.cumsum(values[::-1])[::-1]
    colours = np.where(values > 0, style.ORANGE, style.SKY).tolist()
    bars = ax.barh(range(len(values)), values, 0.6, ends - values, color=colours)
    ax.bar_label(bars, [f"{value:+.3g}" for value in values], padding=3, fontsize="small")
    ax.axvline(base, color="0.5", linestyle=":", label=f"base, {base:.4g}", zorder=0)
    ax.axvline(ends[0], color="black", lw=1, label=f"prediction, {ends[0]:.4g}", zorder=0)
    ax.use_sticky_edges = False
    ax.margins(x=0.2)
    style.legend_above(ax)

"""Pictures of the importance of columns, and of a search."""

import numpy as np
from matplotlib.axes import Axes

from jaxmlp.plot import style
from jaxmlp.tabular.explain import Importance
from jaxmlp.tabular.recipes import Search, setting_text


def importance(result: Importance, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """The `top` columns of `jaxmlp.importance`, with standard errors.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.importance(jm.importance(jm.fit(x, y, hidden=(3,)), x, y))
    """
    ax = style.axes(ax)
    names = result.columns[:top]
    ax.barh(
        range(len(names)), result.values[:top], xerr=result.standard_error[:top], color=style.SKY
    )
    ax.set_yticks(range(len(names)), list(map(style.escape, names)))
    ax.yaxis.set_inverted(True)
    return style.label_axes(ax, "log probability lost per case when shuffled", "", legend=False)


def search(result: Search, *, ax: Axes | None = None) -> Axes:
    """The scores as a heat map of the first two settings that vary, at the best of any others.

    The chosen setting is starred. The lowest quarter of the scores share one colour.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.search(jm.search(x, y, hidden=(3,), penalty=[0.01, 100.0]))
    """
    # If fewer than two settings vary, a constant one with no name stands in.
    table = result.table | {"": np.zeros_like(result.table["score"])}
    varying = [name for name in result.best if len(set(table[name])) > 1]
    names = [*varying, "", ""][:2]
    across, up = grids = [sorted(set(table[name])) for name in names]
    column, row = ([grid.index(value) for value in table[name]] for name, grid in zip(names, grids))
    scores = np.full((len(up), len(across)), -np.inf)
    np.maximum.at(scores, (row, column), table["score"])
    ax = style.axes(ax)
    floor = np.percentile(scores[np.isfinite(scores)], 25)
    image = ax.imshow(
        np.ma.masked_invalid(scores), origin="lower", aspect="auto", cmap="viridis", vmin=floor
    )
    ax.figure.colorbar(image, ax=ax, label="validation log probability", extend="min")
    chosen = [grid.index(result.best.get(name, 0)) for name, grid in zip(names, grids)]
    ax.scatter(chosen[0], chosen[1], 180, "white", marker="*", edgecolors="black")
    for axis, name, grid in zip((ax.xaxis, ax.yaxis), names, grids):
        axis.set_ticks(range(len(grid)), [setting_text(value) if name else "" for value in grid])
    return style.label_axes(ax, names[0], names[1], legend=False)

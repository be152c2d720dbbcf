"""Pictures of optima, and of what lies between them."""

import math

import numpy as np
from matplotlib.axes import Axes
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from jaxmlp._util import ArrayLike, checks, class_codes
from jaxmlp.core import apply, to_vectors
from jaxmlp.landscape import CurvedPath, Optima, Path, Plane, Transitions
from jaxmlp.likelihoods import Ordinal
from jaxmlp.plot import style

MAX_LABELS = 30  # of a tree's leaves; more would overlap
CONTOUR_LEVELS = 17  # so that every fourth, from the first to the last, gets a label
LOG_OFFSET = 1e-3  # the log scale's zero lies this share of the range below the lowest point
MIN_RANGE = 1e-6  # lets a constant objective be drawn


def _expect(result: object, kind: type | tuple[type, ...], makers: str) -> None:
    if not isinstance(result, kind):
        raise TypeError(f"This plot takes what {makers} returns, not a {type(result).__name__}.")


def optima(
    result: Optima, x: ArrayLike, y: ArrayLike, *, top: int = 6, ax: Axes | None = None
) -> Axes:
    """A gallery of the `top` optima, with their objectives and shares of the starts.

    With one input, each panel shows the first output over it. With two, it shows the boundaries
    between classes, or the contours of that output. With more, it shows that output against y.

    >>> x, y = jm.noisy_sine(0)
    >>> found = jm.find_optima(x, y, "gaussian", hidden=(3,), starts=64, penalty=0.01)
    >>> ax = jm.plot.optima(found, x, y)
    """
    _expect(result, Optima, "find_optima")
    if not len(result):
        raise ValueError("No optimum was found, so there is none to show.")
    x = result.networks.shaped_inputs(np.asarray(x))
    y = np.reshape(np.asarray(class_codes(result.classes, y), float), (len(x), -1))[:, 0]
    count = min(checks.count("top", top), len(result))
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    ax = style.axes(ax)
    ax.set_axis_off()
    for i in range(count):
        row, column = divmod(i, columns)
        # The rest of each cell is left for the title.
        panel = ax.inset_axes((column / columns, 1 - (row + 1) / rows, 0.95 / columns, 0.68 / rows))
        if x.shape[1:] == (1,):
            grid = style.grid_over(x)
            style.scatter_cases(panel, x, y, size=6)
            panel.plot(grid, apply(result.networks[i], grid)[:, 0], color=style.BLUE)
        elif x.shape[1:] == (2,):
            _over_two_inputs(panel, result, i, x, y)
        else:
            style.scatter_cases(panel, np.asarray(apply(result.networks[i], x)[:, 0]), y, size=6)
        panel.set(xticks=[], yticks=[])
        units = "" if result.live_units is None else f"{result.live_units[i]} live units, "
        figures = f"objective {result.objective[i]:.4f}\n{result.share[i]:.1%} of starts"
        panel.set_title(f"{figures}\n{units}{result.kind[i]}", fontsize="small")
    return ax


def _over_two_inputs(ax: Axes, result: Optima, i: int, x: np.ndarray, y: np.ndarray) -> None:
    u, v = np.meshgrid(*(style.grid_over(column, 100, 0.05) for column in x.T))
    f = np.asarray(apply(result.networks[i], np.c_[u.ravel(), v.ravel()]))
    if result.classes is None:
        ends = {"vmin": y.min(), "vmax": y.max(), "cmap": "viridis"}
        ax.contourf(u, v, f[:, 0].reshape(u.shape), alpha=0.6, **ends)
        ax.scatter(x[:, 0], x[:, 1], s=6, c=y, edgecolors="white", linewidths=0.2, **ends)
        return
    if len(result.classes) == 2 and f.shape[1] != 2:
        f = np.c_[0 * f[:, 0], f[:, 0]]
    scores = (f if f.shape[1] == len(result.classes) else Ordinal().mean(f)).T.reshape(-1, *u.shape)
    for code, own in enumerate(scores):
        lead, colour = own - np.delete(scores, code, 0).max(axis=0), style.colour(code)
        if lead.min() < 0 < lead.max():
            ax.contourf(u, v, lead, [0, np.inf], colors=[colour], alpha=0.15)
            ax.contour(u, v, lead, [0], colors="black", linewidths=0.8)
        across, up = x[y == code].T
        ax.scatter(across, up, s=5, color=colour, marker=style.marker(code), linewidths=0)


def barrier(path: Path | CurvedPath, *, ax: Axes | None = None) -> Axes:
    """The objective along what `straight_path` or `connect` returns, with a line for each pair.

    >>> x, y = jm.noisy_sine(0)
    >>> a, b = jm.init(0, (1, 3, 1), members=2)
    >>> ax = jm.plot.barrier(jm.straight_path(a, b, x, y, "gaussian"))
    """
    _expect(path, (Path, CurvedPath), "straight_path or connect")
    ax = style.axes(ax)

    def draw(position: ArrayLike, values: ArrayLike, label: str, colour: str, dash: str) -> None:
        position, values = np.atleast_2d(position, values)
        ax.plot(position.T, values.T, color=colour, linestyle=dash)[0].set_label(label)

    if isinstance(path, Path):
        draw(path.position, path.before, "as given", style.ORANGE, "--")
        draw(path.position, path.after, "aligned", style.BLUE, "-")
    else:
        even = np.linspace(0, 1, path.straight.shape[-1])
        draw(even, path.straight, "straight", style.ORANGE, "--")
        draw(path.position, path.objective, "curved", style.BLUE, "-")
        _mark_saddles(ax, path, path.position, path.objective)
    return style.label_axes(ax, "position from a to b", "objective")


def _mark_saddles(ax: Axes, path: CurvedPath, across: np.ndarray, up: np.ndarray) -> None:
    if len(rows := np.flatnonzero(path.is_saddle)):
        tops = rows, np.atleast_2d(path.objective).argmax(axis=1)[rows]
        places = (np.atleast_2d(values)[tops] for values in (across, up))
        ax.plot(*places, "X", color=style.RED, markeredgecolor="white", ms=9, label="saddle")


def plane(result: Plane, *, path: CurvedPath | None = None, ax: Axes | None = None) -> Axes:
    """What `jaxmlp.plane` returns, as contours on a log scale above the lowest point.

    A `path` from `connect` is projected onto the plane. Where it leaves the plane, it may seem to
    cross hills that it goes round.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.plane(jm.plane(*jm.init(0, (1, 3, 1), members=3), x, y, "gaussian"))
    """
    _expect(result, Plane, "plane")
    ax = style.axes(ax)
    values = np.ma.masked_invalid(np.asarray(result.objective, float))
    floor = values.min() - LOG_OFFSET * (values.max() - values.min()) - MIN_RANGE
    logs = np.ma.log(values - floor)
    levels = np.linspace(logs.min(), logs.max() + MIN_RANGE, CONTOUR_LEVELS)
    filled = ax.contourf(result.u, result.v, logs, levels, cmap="viridis")
    bar = ax.figure.colorbar(filled, ax=ax, label="objective")
    bar.set_ticks(list(levels[::4]), labels=_distinct_labels(floor + np.exp(levels[::4])))
    if path is not None:
        _expect(path, CurvedPath, "connect")
        if path.networks.parameter_count != len(result.origin):
            raise ValueError("path and the plane must be of models with the same parameters.")
        offsets = to_vectors(path.networks) - np.asarray(result.origin)
        u, v = np.moveaxis(offsets @ np.asarray(result.axes), -1, 0)
        ax.plot(u.T, v.T, color="white", linewidth=3)
        ax.plot(u.T, v.T, color=style.RED, linewidth=1.5)
        _mark_saddles(ax, path, u, v)
    box = {"boxstyle": "circle", "facecolor": "white"}
    for name, (u, v) in zip("abc", np.asarray(result.corners)):
        ax.text(u, v, name, ha="center", va="center", bbox=box)
    return style.label_axes(ax, "distance along a to b", "distance across", legend=False)


def _distinct_labels(values: np.ndarray) -> list[str]:
    """With the fewest digits, from three, that tell the values apart."""
    for digits in range(3, 13):
        rounded = [float(f"{value:.{digits}g}") for value in values]
        labels = [f"{value:.12g}" for value in rounded]  # no exponent where none is needed
        if len(set(labels)) == len(labels):
            return labels
    return [""] * len(values)


def disconnectivity(graph: Transitions, *, top: int = 100, ax: Axes | None = None) -> Axes:
    """A tree of the `top` minima. Branches end at their objectives, and meet at the lowest passes.

    Trees between which no route was found run off the top, dotted. Left and right mean nothing.

    >>> x, y = jm.noisy_sine(0)
    >>> optima = jm.find_optima(x, y, "gaussian", starts=64, penalty=0.0001)
    >>> ax = jm.plot.disconnectivity(jm.transitions(optima, x, y, "gaussian", 0.0001))
    """
    _expect(graph, Transitions, "transitions")
    top = checks.count("top", top)
    ax = style.axes(ax)
    minima = graph.minimum_objective[:top]
    passes = graph.passes[:top, :top]
    highest = passes[np.isfinite(passes)].max()
    upper_limit = highest + 0.08 * (highest - minima[0] or abs(highest) or 1)
    places = _draw_tree(ax, minima, passes, upper_limit)

    has_way_down = np.isin(np.arange(len(minima)), graph.slides[:, 0])
    for rows, face, label in [
        (~has_way_down, style.BLUE, "minimum"),
        (has_way_down, "white", "with a way down"),
    ]:
        ax.plot(places[rows], minima[rows], "o", color=style.BLUE, mfc=face, ms=5, label=label)
    for number, leaf in enumerate(zip(places[:MAX_LABELS], minima)):
        ax.annotate(str(number), leaf, (0, -13), textcoords="offset points", ha="center", size=8)
    ax.set(xticks=[], ylabel="objective", xlim=(-0.7, len(minima) - 0.3))
    ax.set_ylim(minima[0] - 0.1 * (upper_limit - minima[0]), upper_limit)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    if has_way_down.any():
        ax.legend(
            fontsize="small", loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2, frameon=False
        )
    return ax


def _draw_tree(ax: Axes, minima: np.ndarray, passes: np.ndarray, upper_limit: float) -> np.ndarray:
    """Draw the single-linkage dendrogram of the passes, and return where each leaf stands."""
    # SciPy takes only finite, positive distances, so it gets the passes' ranks, from 1.
    levels, ranks = np.unique(squareform(passes, checks=False), return_inverse=True)
    merges = linkage(1.0 + ranks, "single") if len(minima) > 1 else np.zeros((0, 4))
    places = np.argsort(leaves_list(merges)) if len(merges) else np.zeros(1)
    nodes = list(zip(places, minima))
    roots = set(range(len(minima)))
    for one, other, rank, _ in merges.astype(int):
        left, left_level = nodes[one]
        right, right_level = nodes[other]
        level = levels[rank - 1]
        nodes.append(((left + right) / 2, level))
        if np.isfinite(level):
            joint = [left, left, right, right], [left_level, level, level, right_level]
            ax.plot(*joint, color=style.BLUE)
            roots = roots - {one, other} | {len(nodes) - 1}
    dash = ":" if len(roots) > 1 else "-"
    for place, level in (nodes[root] for root in roots):
        ax.plot([place, place], [level, upper_limit], dash, color=style.BLUE)
    return places

"""Pictures of training, and of sampling."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from jaxmlp._util import ArrayLike, listing, trees
from jaxmlp.core import (
    AnyModel,
    History,
    Network,
    PerMember,
    Run,
    Status,
    apply,
    in_one_row,
    is_per_member,
    member_values,
    on_steps,
    to_vectors,
)
from jaxmlp.ensemble import Ensemble
from jaxmlp.plot import style

MAX_FITS = 6  # as many as there are dash patterns
FEW_MEMBERS = 20  # with more, the markers of the best steps are drawn small
SPREAD = 10, 50, 90  # percentiles
ROLES = {"weight": ("weights", "-"), "bias": ("biases", ":")}


def curves(
    run: Run,
    *,
    metric: str | None = None,
    by: str | ArrayLike | PerMember | None = None,
    member: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What the history of a run holds, by step: for all members, or just `member`.

    By default, each member's mean log probability of its estimation and its validation cases, with
    its best step marked. A cross on the lower edge marks where one diverged.

    With `metric` or `by`, a line for the median of the members that are still going, in a band
    that holds the middle 80% of them.

    Args:
        metric: "objective", "estimation", "validation", or a name in `metrics` that gives one
            number. By default, the validation score if there is one, and else the objective.
        by: a column of `run.table`, or a value for each member. Each distinct value gets a line.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.curves(jm.fit(x, y, hidden=(3,)).run)
    >>> nets, (step_size,) = jm.init(0, (1, 3, 1), members=16), jm.sweep([0.003, 0.03], starts=8)
    >>> run = jm.train(nets, x, y, "gaussian", jm.adam(step_size), steps=300)
    >>> ax = jm.plot.curves(run, metric="objective", by="step_size")
    """
    run = _members(run)
    groups, title = _groups(run, by)
    if member is not None:
        run, groups = run[[member]], groups[[member]]
    steps = np.unique(run.history.steps)
    history = on_steps(run.history, steps[steps > 0])  # a log axis has no place for step 0
    steps, ax = steps[steps > 0], style.axes(ax)
    if metric is None and by is None:
        return _each_member(ax, run, steps, np.stack([history.estimation, history.validation]))

    metric = metric or ("validation" if np.isfinite(history.validation).any() else "objective")
    values = _bridged(_series(history, metric), steps)
    _medians(ax, steps, values, groups, title)
    if metric == "objective" and np.all(values[np.isfinite(values)] > 0):
        ax.set_yscale("log")
    _log_steps(ax)
    has_legend = by is not None and bool(ax.get_legend_handles_labels()[0])
    return style.label_axes(ax, "step", style.escape(metric), has_legend, title)


def _members(run: Run) -> Run:
    """In NumPy, along one axis: from `train`, `train_one`, or any `vmap` of that."""
    if not isinstance(run, Run):
        raise TypeError("This plot takes a Run: from train, or the run of fit(hidden=...).")
    return in_one_row(jax.device_get(run))


def _groups(run: Run, by: object) -> tuple[np.ndarray, str]:
    """A value for each member, and what they are called."""
    if isinstance(by, str):
        if by not in (table := run.table):
            raise ValueError(
                f"by must be a column of run.table, which are {listing(list(table), len(table))}; "
                f"not {by!r}. A setting that all members share has none."
            )
        return table[by], style.escape(by)
    values = np.zeros(len(run)) if by is None else by
    values = np.ravel(member_values(values) if is_per_member(values) else np.asarray(values))
    if len(values) != len(run):
        raise ValueError(f"by has {len(values):,} values, for {len(run):,} members.")
    return values, ""


def _series(history: History, metric: str) -> np.ndarray:
    scores = {name: getattr(history, name) for name in ("objective", "estimation", "validation")}
    numbers = {n: a for n, a in (scores | trees.named(history.metrics)).items() if np.ndim(a) == 2}
    if metric not in numbers:
        raise ValueError(
            f"metric must be one that this run has recorded as one number: "
            f"{listing(list(numbers), len(numbers))}; not {metric!r}."
        )
    return np.asarray(numbers[metric], float)


def _medians(
    ax: Axes, steps: np.ndarray, values: np.ndarray, groups: np.ndarray, title: str
) -> None:
    kinds, kind_of = np.unique(groups, return_inverse=True)
    # Too many for a legend are told apart by a scale of colours, in their order.
    is_scale = len(kinds) > len(style.COLOURS)
    shades = ScalarMappable(Normalize(0, max(len(kinds) - 1, 1)), "viridis")
    names = [style.escape(f"{kind:.4g}" if kinds.dtype.kind == "f" else kind) for kind in kinds]
    for i, name in enumerate(names):
        known = np.isfinite(values[kind_of == i]).any(axis=0)
        own = values[kind_of == i][:, known]
        own = np.where(np.isfinite(own), own, np.nan)
        low, median, high = np.nanpercentile(own, SPREAD, axis=0).reshape(len(SPREAD), -1)
        look = (
            {"color": shades.cmap(i / (len(kinds) - 1))}
            if is_scale
            else style.line_style(i) | {"label": name}
        )
        ax.plot(steps[known], median, **look)
        ax.fill_between(steps[known], low, high, color=look["color"], alpha=0.15, linewidth=0)
    if is_scale:
        ticks = style.evenly_spaced(len(kinds), len(style.COLOURS))
        bar = ax.figure.colorbar(shades, ax=ax, label=title)
        bar.set_ticks(ticks.tolist(), labels=[names[i] for i in ticks])


def _each_member(ax: Axes, run: Run, steps: np.ndarray, scores: np.ndarray) -> Axes:
    estimation, validation = map(_bridged, scores, [steps] * 2)
    style.many_lines(ax, steps, estimation, "estimation", color="black")
    if np.isfinite(validation).any():
        style.many_lines(ax, steps, validation, "validation", color=style.ORANGE, linestyle="--")
        size, at = 50 if len(run) <= FEW_MEMBERS else 8, np.maximum(run.best_step, 1)
        ax.scatter(at, run.best_score, size, style.BLUE, marker="v", zorder=3, label="chosen step")
    _log_steps(ax)
    if (diverged := run.status == Status.DIVERGED).any():
        starts = run.history.estimation[:, 0], run.history.validation[:, 0]
        scores = np.concatenate([np.stack(starts)[..., None], scores], axis=-1)
        _mark_diverged(ax, scores, diverged, np.maximum(run.steps_taken[diverged], 1))
    return style.label_axes(ax, "step", "mean log probability")


def _bridged(rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Members that recorded different steps have gaps, which would break lines and bias medians."""
    rows, places = np.array(rows), np.log(steps)
    for row in rows:
        if (known := np.isfinite(row)).any():
            row[:] = np.interp(places, places[known], row[known], np.nan, np.nan)
    return rows


def _log_steps(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.autoscale_view()


def _mark_diverged(ax: Axes, scores: np.ndarray, diverged: np.ndarray, steps: np.ndarray) -> None:
    """Their scores fall without bound, so the other members and the starts set the scale."""
    shown = np.append(scores[:, ~diverged], scores[..., 0])
    shown = shown[np.isfinite(shown)]
    low, high = (shown.min(), np.nanmax(scores)) if len(shown) else (0, 0)
    margin = 0.1 * (high - low) if not diverged.all() else max(high - low, 1)
    label = f"diverged ({len(steps):,} of {len(diverged):,})"
    floor = np.full(len(steps), low - margin)
    ax.scatter(steps, floor, label=label, color=style.RED, marker="x", clip_on=False, zorder=3)
    ax.set_ylim(low - margin, high + margin / 2)


def _recorded(run: Run, member: int) -> tuple[np.ndarray, AnyModel]:
    history = _members(run)[member].history
    if history.networks is None:
        raise ValueError(
            "This needs parameters along the run. Train with record=np.geomspace(...), and no "
            "metrics."
        )
    known = np.isfinite(to_vectors(history.networks)).all(axis=1)
    return np.asarray(history.steps)[known], history.networks[known]


def parameter_paths(run: Run, *, member: int = 0, ax: Axes | None = None) -> Axes:
    """Every parameter of one member at the recorded steps, on a log axis. Biases are dotted.

    With one hidden layer of up to six units, each unit has a colour; otherwise each layer has.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8)
    >>> run = jm.train(nets, x, y, "gaussian", jm.adam(), steps=1000, record=[10, 100, 1000])
    >>> ax = jm.plot.parameter_paths(run)
    """
    steps, path = _recorded(run, member)
    ax = style.axes(ax)
    later = steps > 0
    if isinstance(path, Network) and len(path.sizes) == 3 and path.sizes[1] < len(style.COLOURS):
        _paths_by_unit(ax, steps[later], path[later])
        return style.label_axes(ax, "step", "value", legend=False)
    leaves = zip(path.groups(), jax.tree.leaves(path))
    for group, values in sorted(leaves, key=lambda pair: pair[0].layer):
        rows = np.asarray(values).reshape(len(steps), -1)[later].T
        name, dash = ROLES.get(group.role, ("others", "--"))
        label, colour = f"layer {group.layer + 1} {name}", style.colour(group.layer)
        style.many_lines(ax, steps[later], rows, label, color=colour, linestyle=dash)
    _log_steps(ax)
    return style.label_axes(ax, "step", "value")


def _paths_by_unit(ax: Axes, steps: np.ndarray, path: Network) -> None:
    (into, out), (biases, output_biases) = jax.device_get((path.weights, path.biases))
    for unit, colour in zip(range(path.sizes[1]), style.COLOURS):
        for values, dash in ((into[..., unit], "-"), (biases[:, unit], ":"), (out[:, unit], "--")):
            ax.plot(steps, values, color=colour, linestyle=dash, linewidth=1.2)
        ax.plot([], [], "s", color=colour, label=f"unit {unit + 1}")
    ax.plot(steps, output_biases, ":", color="black", linewidth=1.2)
    for name, dash in (("weight in", "-"), ("bias", ":"), ("weight out", "--")):
        ax.plot([], [], dash, color="black", linewidth=1.2, label=name)
    _log_steps(ax)
    style.legend_above(ax)


def fits_at_steps(
    run: Run,
    x: ArrayLike,
    y: ArrayLike,
    *,
    steps: Sequence[int] | None = None,
    member: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """One member's output over one input, at recorded `steps` (by default, up to six of them).

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8)
    >>> run = jm.train(nets, x, y, "gaussian", jm.adam(), steps=1000, record=[10, 100, 1000])
    >>> ax = jm.plot.fits_at_steps(run, x, y)
    """
    recorded, path = _recorded(run, member)
    spaced = recorded[style.evenly_spaced(len(recorded), MAX_FITS)]
    chosen = spaced if steps is None else np.asarray(steps)
    absent = np.setdiff1d(chosen, recorded)
    if len(absent):
        raise ValueError(f"Step {absent[0]:,.0f} was not recorded. Add it to record= in train.")
    x = style.single_input(x)
    ax = style.axes(ax)
    grid = style.grid_over(x)
    style.scatter_cases(ax, x, y)
    for i, step in enumerate(chosen):
        f = apply(path[int(np.searchsorted(recorded, step))], grid)[:, 0]
        colour = colormaps["viridis"](0.8 * (1 - (i + 1) / len(chosen)))
        dash = style.DASHES[(len(chosen) - 1 - i) % len(style.DASHES)]
        ax.plot(grid, f, color=colour, linestyle=dash, label=f"step {step:,.0f}")
    return style.label_axes(ax, "x", "y")


def traces(posterior: Ensemble, quantity: str = "log_prob", *, ax: Axes | None = None) -> Axes:
    """One of `diagnostics.traces` along each chain. Chains that have mixed cannot be told apart.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.traces(jm.posterior(x, y, hidden=(3,)), "sd")
    """
    diagnostics = getattr(posterior, "diagnostics", None)
    if diagnostics is None or not diagnostics.traces:
        raise ValueError("This has no traces. Pass a result of posterior that had time to sample.")
    if quantity not in diagnostics.traces:
        names = listing([repr(name) for name in diagnostics.traces], len(diagnostics.traces))
        raise ValueError(f"quantity must be one of {names}, not {quantity!r}.")
    ax, chains = style.axes(ax), diagnostics.traces[quantity]
    # End to end, each chain can be seen whole, and one that is out of line stands out.
    for number, chain in enumerate(chains):
        times = number + np.linspace(-0.5, 0.5, len(chain))
        ax.plot(times, chain, color=style.COLOURS[number % 2], linewidth=0.4)
        ax.plot(times[[0, -1]], [np.median(chain)] * 2, color="black", linewidth=1.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    label = "chain, from its warm-up to its end, with its median"
    return style.label_axes(ax, label, style.escape(quantity), legend=False)

"""Pictures of training, and of sampling."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxmlp._util import ArrayLike, listing
from jaxmlp.core import AnyModel, Network, Run, Status, apply
from jaxmlp.ensemble import Ensemble
from jaxmlp.plot import style

MAX_FITS = 6  # as many as there are dash patterns
FEW_MEMBERS = 20  # with more, the markers of the best steps are drawn small
ROLES = {"weight": ("weights", "-"), "bias": ("biases", ":")}


def curves(run: Run, *, member: int | None = None, ax: Axes | None = None) -> Axes:
    """Mean log probability of estimation and validation cases by step, with the best step marked.

    It shows all members, or just `member`. A cross on the lower edge marks where one diverged.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.curves(jm.fit(x, y, hidden=(3,)).run)
    """
    if not isinstance(run, Run):
        raise TypeError("curves takes a Run: from train, or the run of fit(hidden=...).")
    ax = style.axes(ax)
    history, rows = run.history, slice(None) if member is None else [member]
    scores = np.stack([np.atleast_2d(s)[rows] for s in (history.estimation, history.validation)])
    per_member = run.best_step, run.best_score, run.status, run.steps_taken
    best_step, best_score, status, steps_taken = (np.atleast_1d(v)[rows] for v in per_member)
    later = np.asarray(history.steps) > 0  # a log axis has no place for step 0
    steps, (estimation, validation) = np.asarray(history.steps)[later], scores[..., later]
    style.many_lines(ax, steps, estimation, "estimation", color="black")
    if np.isfinite(validation).any():
        style.many_lines(ax, steps, validation, "validation", color=style.ORANGE, linestyle="--")
        size, chosen = 50 if len(best_step) <= FEW_MEMBERS else 8, np.maximum(best_step, 1)
        ax.scatter(chosen, best_score, size, style.BLUE, marker="v", zorder=3, label="chosen step")
    _log_steps(ax)
    if (diverged := status == Status.DIVERGED).any():
        _mark_diverged(ax, scores, diverged, np.maximum(steps_taken[diverged], 1))
    return style.label_axes(ax, "step", "mean log probability")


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
    path = run.history.networks
    if path is None:
        raise ValueError(
            "This needs parameters along the run. Train with record=np.geomspace(...)."
        )
    return np.asarray(run.history.steps), path[member] if np.ndim(run.status) else path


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

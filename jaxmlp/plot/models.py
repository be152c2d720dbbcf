"""Pictures of fitted models."""

import numpy as np
from matplotlib.axes import Axes

from jaxmlp._util import TableLike
from jaxmlp.ensemble import (
    Ensemble,
    Fitted,
    Query,
    ensemble_of,
    interval,
    predict,
    predict_members,
    predict_proba,
    read_y,
    shares_below,
)
from jaxmlp.plot import style

BINS = 10  # of a calibration plot for classes
LEVELS = np.arange(1, 20) / 20  # of one for numbers
BAR_SDS = 1.645  # on each side, for 90%
GREYS_MAX = 2.4  # the top of the colour scale; far above 1, so that cases show on the darkest shade


def _cases(
    ensemble: Ensemble, x: TableLike, y: TableLike, count: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """So many numeric inputs; the target, in the user's units or as class codes; and x's labels."""
    encoder, target = ensemble._encoder, ensemble._encoder.target
    # Only the encoder of a table has columns that may be other than numbers.
    typed = encoder.encoding.columns if hasattr(encoder, "encoding") else ()
    are_numbers = all(column.kind == "number" for column in typed)
    has_extras = encoder.offset or encoder.exposure or encoder.auxiliary
    if len(encoder.columns) != count or not are_numbers or len(target.names) > 1 or has_extras:
        raise ValueError(
            f"This plot needs a model of one target from {count} numeric input(s), with no offset, "
            "trials or censoring. Use effect."
        )
    rows, inputs = encoder.read(x)
    labels = list(map(style.escape, encoder.columns))
    if labels == list(map(str, range(count))):  # an array's
        labels = ["x"] if count == 1 else list(map(style.column_label, labels))
    return inputs, (read_y(encoder, y, rows) * target.scale + target.centre)[:, 0], labels


def fit(
    model: Fitted, x: TableLike, y: TableLike, *, coverage: float = 0.9, ax: Axes | None = None
) -> Axes:
    """The cases, each member's fit, their average and the interval, for a model of one input.

    >>> x, y = jm.noisy_sine(0)
    >>> ax = jm.plot.fit(jm.fit(x, y, hidden=(3,)), x, y)
    """
    ensemble = ensemble_of(model)
    inputs, targets, (xlabel,) = _cases(ensemble, x, y, 1)
    grid = style.grid_over(inputs)
    lower, upper = map(np.ravel, interval(ensemble, grid, coverage))
    ax = style.axes(ax)
    ax.fill_between(
        grid, lower, upper, color=style.SKY, alpha=0.3, lw=0, label=f"{100 * coverage:g}% interval"
    )
    members = predict_members(ensemble, grid).reshape(len(ensemble), -1)
    style.many_lines(ax, grid, members, f"{len(ensemble):,} members", color=style.ORANGE)
    ax.plot(grid, predict(ensemble, grid), color="black", linewidth=2, label="average")
    style.scatter_cases(ax, inputs, targets)
    return style.label_axes(ax, xlabel, style.escape(y) if isinstance(y, str) else "y")


def probabilities(model: Fitted, x: TableLike, y: TableLike, *, ax: Axes | None = None) -> Axes:
    """Class probabilities over two inputs, with the cases and the boundaries between classes.

    The shade is the probability of the second of two classes, or of the likeliest of more.

    >>> x = np.random.default_rng(0).normal(size=(100, 2))
    >>> y = x[:, 0] > x[:, 1] ** 2
    >>> ax = jm.plot.probabilities(jm.fit(x, y, hidden=(3,)), x, y)
    """
    ensemble = ensemble_of(model)
    inputs, codes, (xlabel, ylabel) = _cases(ensemble, x, y, 2)
    u, v = np.meshgrid(*(style.grid_over(column, 120, 0.05) for column in inputs.T))
    proba = predict_proba(ensemble, np.c_[u.ravel(), v.ravel()]).T.reshape(-1, *u.shape)
    labels = list(map(style.escape, np.asarray(ensemble.classes)))
    if len(labels) == 2:
        shade, shown, levels = proba[1], labels[1], np.linspace(0, 1, 11)
    else:
        shade, shown = proba.max(axis=0), "likeliest class"  # which has at least 1 / classes
        levels = np.linspace(np.floor(10 / len(labels)) / 10, 1, 8)
    ax = style.axes(ax)
    filled = ax.contourf(
        u, v, np.clip(shade, 0, 1), levels, cmap="Greys", vmin=levels[0], vmax=GREYS_MAX
    )
    ax.figure.colorbar(filled, ax=ax, label=f"P({shown})", format="%.1f")
    for code, label in enumerate(labels):
        margin = proba[code] - np.delete(proba, code, axis=0).max(axis=0)
        if margin.min() < 0 < margin.max():
            ax.contour(u, v, margin, [0], colors="black", linewidths=1)
        colour, marker = style.colour(code), style.marker(code)
        across, up = inputs[codes == code].T
        ax.scatter(across, up, 22, colour, marker=marker, edgecolors="white", lw=0.4, label=label)
    style.legend_above(ax)
    return style.label_axes(ax, xlabel, ylabel, legend=False)


def calibration(
    model: Fitted,
    x: TableLike,
    y: TableLike,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    censored: TableLike = None,
    ax: Axes | None = None,
) -> Axes:
    """Promised against observed frequencies, with 90% bars. Use rows that it has not seen.

    For numbers it shows the share of targets below each quantile, so errors that lean to one side
    bend the line away from the diagonal. For classes it shows the predicted probabilities, in ten
    bins of equal count.

    >>> ax = jm.plot.calibration(jm.fit(*jm.noisy_sine(0), hidden=(3,)), *jm.noisy_sine(1))
    """
    query = Query(model, x, offset, exposure).on_host("plot.calibration")
    y = np.asarray(query.targets(y, trials, censored))
    if query.ensemble.classes is None:
        labels, promised = ("level of the quantile", "share of targets below it"), LEVELS
        values = np.nan_to_num(y)
        levels = query.map(lambda part, rows: part.levels(values[rows]))
        levels = np.asarray(levels)[~np.isnan(y[:, : len(query.target.names)])]
        observed = np.array([shares_below(levels, level).mean() for level in LEVELS])
        counts = np.full(len(LEVELS), len(levels))
    else:
        labels = "promised probability", "observed frequency"
        proba = np.asarray(query.predictions())
        promised, observed, counts = _reliability(proba, y, len(query.ensemble.classes))
    lower, upper = _wilson_interval(observed, counts)
    top = min(max(upper.max(), promised.max()) * 1.1, 1)  # a rare class stays far below 1
    ax = style.axes(ax)
    ax.plot([0, top], [0, top], "--", color="0.5", label="perfect")
    bars = abs(np.array([lower, upper]) - observed)
    ax.errorbar(promised, observed, bars, fmt="o-", color=style.BLUE, markersize=4, label="model")
    return style.label_axes(ax, *labels)


def _wilson_interval(shares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Its two ends. Unlike so many standard errors, they never leave 0 to 1."""
    pull = BAR_SDS**2 / counts
    half = np.sqrt(pull * shares * (1 - shares) + pull**2 / 4)
    return np.clip((shares + pull / 2 + [[-1], [1]] * half) / (1 + pull), 0, 1)


def _reliability(proba: np.ndarray, y: np.ndarray, classes: int) -> tuple[np.ndarray, ...]:
    """For each bin: the mean probability, the observed frequency, and the count."""
    happened = y
    if y.shape[1] == 1:  # class codes, and not one column for each label
        happened = np.where(np.isnan(y), np.nan, y == np.arange(proba.shape[1]))
        if classes == 2:
            proba, happened = proba[:, 1], happened[:, 1]
    known = ~np.isnan(happened)
    proba, happened = proba[known], happened[known]
    # Equal probabilities share a bin, or the order of the rows would decide between two.
    bins = np.searchsorted(np.quantile(proba, np.arange(1, BINS) / BINS), proba)
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(bins, proba) / counts, np.bincount(bins, happened) / counts, counts

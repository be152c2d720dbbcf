"""A grid of widths, penalties and step sizes, trained as members of one run."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from jaxmlp._util import (
    FilePath,
    Key,
    Summarized,
    Summary,
    TableLike,
    as_result,
    checks,
    entry_point,
    trees,
)
from jaxmlp.core import (
    BYTES_PER_PARAMETER,
    Activation,
    AnyModel,
    Likelihood,
    Optimizer,
    PerLayer,
    PerMember,
    Run,
    Splits,
    Status,
    Stopping,
    gradient_descent,
    layer_sizes,
    member_values,
    per_member,
    sweep,
)
from jaxmlp.ensemble import (
    MIN_COUNT,
    Ensemble,
    Predictive,
    Validation,
    average_of_run,
    estimate_noise,
    held_out_outputs,
    mean_and_error,
    undiverged_members,
    warn_of_scores,
)
from jaxmlp.optimizers import OptimizerLike, adam, lbfgs
from jaxmlp.runtime import Interrupted, Supervisor, check_model
from jaxmlp.tabular.read import TableData, read_table
from jaxmlp.tabular.recipes.options import Method, TableOptions
from jaxmlp.tabular.recipes.plain import refitted, starting_networks, train_networks
from jaxmlp.tabular.recipes.splitting import split_rows

FOLDS = {"cross_validation": 5, "single_split": 1, "early_stopping": 1}
DEFAULT_PENALTIES = 10.0 ** np.arange(-3, 3)  # from next to none, to enough to flatten any fit
LBFGS_STEPS = 1_000


@as_result
@dataclass(frozen=True, eq=False, repr=False)
class Search(Summarized):
    """What `search` returns. `predict` and its kin take it as they take its `model`.

    Attributes:
        model: the chosen `Ensemble`.
        table: a dict of (settings,) arrays in grid order, which `pandas.DataFrame` takes: the
            settings; "score", the mean validation log probability; its "standard_error" over
            cases; "spread", the sd of the score between starts on the same fold; and "diverged",
            a count. A spread that rivals the differences in score means that starts went to
            different local maxima, and that the ranking is unreliable.
        best: the chosen setting, as a dict.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.search(x, y, hidden=(3,), penalty=[0.01, 100.0]).best
    {'penalty': 0.01}
    """

    model: Ensemble
    table: dict[str, Any]
    best: dict[str, Any]

    def _summary(self) -> Summary:
        order = np.argsort(-self.table["score"], kind="stable")
        title = f"Search of {len(order):,} settings, best first"
        chosen = ", ".join(f"{name} = {setting_text(value)}" for name, value in self.best.items())
        columns = {name: [column[i] for i in order] for name, column in self.table.items()}
        return Summary(title, {"chosen": chosen}, columns)


def setting_text(value: Any) -> str:
    return str(value) if isinstance(value, tuple) else f"{value:.4g}"


def _shapes(hidden: Any) -> list[tuple[int, ...]]:
    """The hidden sizes to try."""
    are_several = isinstance(hidden, list | tuple) and any(np.ndim(one) for one in hidden)
    shapes = [layer_sizes("hidden", one) for one in (hidden if are_several else [hidden])]
    if len(set(map(len, shapes))) > 1:
        raise ValueError(
            "The tuples in hidden must have one length, since they train as one stack. Search each "
            "depth apart, and pass the results to compare."
        )
    return shapes


def _axes(name: str, grid: object, layers: int) -> dict[str, np.ndarray]:
    """A list is one axis for all layers; a tuple holds one axis, or one number, per layer."""
    if grid is None:
        return {}
    if isinstance(grid, tuple) and len(grid) != layers:
        raise ValueError(
            f"As a tuple, {name} needs one list for each of the {layers} layers of weights. "
            "For values that all layers share, pass a list."
        )
    lists = {name: grid}
    if isinstance(grid, tuple):
        lists = {f"{name}_{i + 1}": values for i, values in enumerate(grid)}
    axes = {label: np.atleast_1d(checks.numbers(name, values)) for label, values in lists.items()}
    if any(values.ndim != 1 or not len(values) for values in axes.values()):
        raise ValueError(f"{name} must be a list of numbers, or a tuple of such lists.")
    return axes


def _with_settings(method: Method, settings: dict[str, PerMember]) -> Method:
    def gathered(name: str) -> PerLayer:
        by_layer = tuple(node for label, node in settings.items() if label.startswith(name))
        return settings.get(name, by_layer)

    step_size = gathered("step_size")
    uncalled = cast(Callable[[PerLayer], Optimizer], method.optimizer)
    optimizer = uncalled(step_size) if step_size else method.optimizer
    return replace(method, penalty=gathered("penalty") or 0.0, optimizer=optimizer)


def _score(
    data: TableData, run: Run, nets: AnyModel, members: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """One setting's row of the table, and its members' own scores."""
    data = data.for_scoring()
    held_out = cast(Splits, run.splits).validation > 0
    if diverged := np.sum(run.status[members] == Status.DIVERGED):
        return [-np.inf, np.nan, np.nan, diverged], np.full(len(members), -np.inf)
    outputs = held_out_outputs(
        nets[members], members % len(held_out), held_out, data.x, data.offset
    )
    # Each member is judged alone, not as part of an average, with one noise level for the setting.
    depth, cases = np.nonzero(outputs.member >= 0)
    f, alone = outputs.f[depth, cases][None], np.ones((1, len(cases)))
    y, weights = data.y[cases], data.weights[cases]
    noise = estimate_noise(data.likelihood, Validation(f, alone, y, weights))
    log_probs = data.encoder.target.log_prob(
        noise.held_out(Predictive(data.likelihood, f, alone)), y
    )

    def means(by: np.ndarray) -> np.ndarray:
        totals = np.bincount(by, weights)
        return np.bincount(by, weights * log_probs)[totals > 0] / totals[totals > 0]

    own = means(outputs.member[depth, cases])
    by_start = own.reshape(-1, len(held_out))
    spread = np.sqrt(by_start.var(axis=0, ddof=1).mean()) if len(by_start) > 1 else np.nan
    scored = np.unique(cases)
    groups = None if data.groups is None else data.groups[scored]
    return [*mean_and_error(means(cases), data.weights[scored], groups), spread, 0], own


@entry_point
def search(
    x: TableLike,
    y: TableLike,
    *,
    hidden: tuple[int, ...] | list[tuple[int, ...]] = (20,),
    penalty: object = None,
    step_size: object = None,
    method: str = "cross_validation",
    starts: int = 2,
    likelihood: Likelihood | str | None = None,
    activation: Activation = "tanh",
    scale: PerLayer = None,
    optimizer: OptimizerLike | Callable[[PerLayer], Optimizer] | None = None,
    steps: int | None = None,
    stopping: Stopping | None = Stopping(),
    batch_size: int | None = None,
    standardize: bool = True,
    folds: int | None = None,
    splits: Splits | None = None,
    groups: TableLike = None,
    validation: tuple[TableLike, TableLike] | None = None,
    sample_weight: TableLike = None,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    censored: TableLike = None,
    categorical: TableLike = None,
    min_count: int = MIN_COUNT,
    key: Key = 0,
    time_limit: float | None = None,
    progress: bool | None = None,
    checkpoint: FilePath | None = None,
) -> Search:
    """Choose widths, penalties and step sizes: every setting × start × fold is in one run.

    Args:
        hidden: units per hidden layer; or a list of such tuples to try, all of one length.
        penalty, step_size: a list of values that all layers share; or a tuple of one list per
            layer, whose every combination is tried. With neither, `penalty` is 0.001 to 100 by
            powers of ten for each layer (shared, with several hidden layers).
        method: one of the lecture's three ways to choose.
            "cross_validation": the best mean over 5 folds; then folds × starts networks are
            refitted on all cases, and averaged.
            "single_split": the network that ends best on a fifth of the cases, with no refit.
            "early_stopping": the same, but the best parameters at any check of any run.
        optimizer: `lbfgs()` by default. With `step_size`, the function `adam` (the default) or
            `gradient_descent` itself, uncalled.
        steps: 1,000 by default; with `step_size`, 10,000.
        stopping: for "early_stopping" only.

    The other arguments are those of `fit`. Settings of one width begin from the same starts.

    >>> x, y = jm.noisy_sine(0)
    >>> found = jm.search(x, y, hidden=(3,), penalty=[0.01, 100.0])
    >>> found.table["score"].shape, jm.predict(found, x).shape
    ((2,), (100,))
    """
    if method not in FOLDS:
        raise ValueError(f"method must be one of {', '.join(FOLDS)}, not {method!r}.")
    refit, stop_early = method == "cross_validation", method == "early_stopping"
    if not stop_early and stopping not in (None, Stopping()):
        raise ValueError('stopping is for method="early_stopping". The others train to the end.')
    if not refit and (folds is not None or (isinstance(splits, Splits) and len(splits) > 1)):
        raise ValueError(f"{method} uses one split. Leave out folds, or pass splits=holdout(...).")
    shapes = _shapes(hidden)
    layers = len(shapes[0]) + 1
    if penalty is None and step_size is None:
        penalty = (DEFAULT_PENALTIES,) * layers if layers == 2 else DEFAULT_PENALTIES
    axes = _axes("penalty", penalty, layers) | _axes("step_size", step_size, layers)
    if list(shapes[0]) != list(hidden):
        axes = {"hidden": np.array(shapes, int).reshape(len(shapes), -1)} | axes
    if optimizer is None:
        optimizer = lbfgs() if step_size is None else adam
    if (step_size is not None) != (optimizer in (adam, gradient_descent)):
        raise ValueError(
            "To search step sizes, pass step_size with optimizer=adam or gradient_descent, "
            "uncalled. Otherwise pass a finished optimizer, such as adam(0.01), and no step_size."
        )
    steps = (LBFGS_STEPS if step_size is None else Method.steps) if steps is None else steps
    plain = Method(
        shapes[0], starts, activation, scale, optimizer, steps,
        stopping if stop_early else None, batch_size, standardize, key,
    )  # fmt: skip
    options = TableOptions(
        likelihood, sample_weight, offset, exposure, trials, censored, categorical, min_count,
        groups, folds, splits, validation,
    )  # fmt: skip
    with Supervisor(time_limit, progress, checkpoint) as supervisor:
        data = options.read(read_table("x", x), y, plain)
        data, splits = split_rows(data, options, key, FOLDS[method])
        run, found = _run_grid(data, splits, plain, axes, method, supervisor)
    warn_of_scores(found.model)
    if supervisor.interrupted:
        raise Interrupted(run, found.model)
    return found


def _run_grid(
    data: TableData,
    splits: Splits,
    plain: Method,
    axes: dict[str, np.ndarray],
    method: str,
    supervisor: Supervisor,
) -> tuple[Run, Search]:
    settings = dict(zip(axes, sweep(*axes.values(), starts=plain.starts, folds=len(splits))))
    count = math.prod(map(len, axes.values()))
    starts = _starts_of_grid(data, plain, axes.get("hidden"), count, len(splits))
    grid = _with_settings(plain, settings)
    run = train_networks(starts, data, grid, splits, supervisor, "searching")
    undiverged_members(run)  # which raises if there are none
    nets = run.best if method == "early_stopping" else run.last
    members = np.arange(len(nets)).reshape(count, -1)

    rows, own = map(np.array, zip(*(_score(data, run, nets, mine) for mine in members)))
    table: dict[str, Any] = {name: member_values(v)[members[:, 0]] for name, v in settings.items()}
    if "hidden" in table:
        table["hidden"] = list(map(tuple, table["hidden"].astype(int).tolist()))
    table |= dict(zip(("score", "standard_error", "spread"), rows.T))
    table["diverged"] = rows[:, 3].astype(int)
    if not np.isfinite(table["score"]).any():
        raise FloatingPointError("Members diverged under every setting. Try smaller step sizes.")
    # Cross-validation chooses a setting, and the other methods one network.
    refits = method == "cross_validation"
    chosen = members[np.argmax(table["score"])] if refits else np.array([np.argmax(own)])
    model = average_of_run(data, run, nets, chosen)

    if refits and supervisor.seconds_left():
        # The arrays keep their shapes, so that this can reuse the compiled program.
        all_rows = Splits(np.ones_like(splits.estimation), np.zeros_like(splits.validation))
        best, starts = grid.of_members(chosen, members.size), trees.take(starts, chosen)
        final = train_networks(starts, data, best, all_rows, supervisor, "refitting")
        if not np.any(final.status == Status.UNFINISHED):
            model = refitted(model, final, undiverged_members(final))
    row = chosen[0] // members.shape[1]
    winner = {n: table[n][row] if n == "hidden" else float(table[n][row]) for n in axes}
    return run, Search(model, table, winner)


def _starts_of_grid(
    data: TableData, plain: Method, shapes: np.ndarray | None, settings: int, splits: int
) -> AnyModel:
    """The starts of every setting in turn. The `shapes` of the hidden layers vary slowest."""
    kinds = 1 if shapes is None else len(shapes)
    each = checks.count("starts", plain.starts) * splits
    if shapes is not None:
        hidden = tuple(per_member(np.repeat(units, each)) for units in shapes.T)
        plain = replace(plain, hidden=hidden, starts=plain.starts * kinds)
    starts = starting_networks(data, plain, splits)
    check_model(starts, data.x, data.likelihood)
    size = BYTES_PER_PARAMETER * settings // kinds * trees.size(starts)
    checks.fits_in_memory(size, "This grid", "Use fewer values or units.")
    of_kind = np.arange(len(starts)).reshape(kinds, each)
    return trees.take(starts, np.repeat(of_kind, settings // kinds, axis=0).ravel())

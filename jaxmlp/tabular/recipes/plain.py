"""The lecture's ensemble: networks of one shape, early-stopped, in a plain average."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from jaxmlp._util import checks
from jaxmlp.core import (
    SMALL_SCALE,
    AnyModel,
    Run,
    Splits,
    Status,
    as_optimizer,
    as_stack,
    build_problem,
    init,
)
from jaxmlp.ensemble import (
    Ensemble,
    Validation,
    average_of_run,
    origin_of,
    scored_by,
    undiverged_members,
    validation_of,
)
from jaxmlp.models import draw_models
from jaxmlp.optimizers import adam
from jaxmlp.runtime import (
    Supervisor,
    check_model,
    finished,
    padded_length,
    schedule,
    settings_of_stack,
    split_cases,
    start_run,
)
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.options import Method
from jaxmlp.tabular.recipes.pilot import pilot_fit

# Above so many cases, minibatches of this size reach a good fit sooner than the full batch does.
MINIBATCH_ABOVE, MINIBATCH = 4096, 256


def fit_plain(data: TableData, method: Method, splits: Splits, supervisor: Supervisor) -> Ensemble:
    """`fit` has read the table and split its rows. This starts, trains, averages and calibrates."""
    nets = starting_networks(data, method, len(splits))
    check_model(nets, data.x, data.likelihood)

    def train(trained: TableData) -> Run:
        stage = "training" if trained is data else "finding the scale"
        return train_networks(nets, trained, method, splits, supervisor, stage)

    def outputs(run: Run) -> Validation:
        members = undiverged_members(run)
        return validation_of(data, run.best[members], origin_of(data, splits, members))[1]

    run, estimated = pilot_fit(data, train, outputs)
    if estimated is not data and supervisor.seconds_left():
        # Go on from the pilot: at small weights, a narrow scale would make outliers of most rows.
        final = train_networks(run.best, estimated, method, splits, supervisor, "training")
        run = run if np.any(final.status == Status.UNFINISHED) else final
    return average_of_run(data, run, run.best)


def starting_networks(data: TableData, method: Method, splits: int) -> AnyModel:
    members, outputs = checks.count("starts", method.starts) * splits, data.encoder.outputs
    if method.model is not None:
        return draw_models(method.model, method.key, members, data.x, outputs)
    # From small weights and few inputs all units start nearly linear, and many stay alike. So
    # small weights are only for inputs of unknown size.
    usual_scale = "fan_in" if method.standardize else SMALL_SCALE
    nets = init(
        method.key,
        (data.x.shape[1], *cast(tuple, method.hidden), outputs),
        members=members,
        activation=method.activation,
        scale=usual_scale if method.scale is None else method.scale,
        output_bias=data.first_outputs(),
    )
    return as_stack(nets)


def train_networks(
    nets: AnyModel,
    data: TableData,
    method: Method,
    splits: Splits,
    supervisor: Supervisor,
    stage: str,
) -> Run:
    """`train`, on a table that has been read, and under the time limit of the whole fit."""
    likelihood = data.likelihood
    optimizer = as_optimizer(adam() if method.optimizer is None else method.optimizer)
    batch_size = method.batch_size
    if batch_size is None and len(data.x) > MINIBATCH_ABOVE and not optimizer.converges:
        batch_size = MINIBATCH
    length = padded_length(len(data.x), batch_size)
    # Held-out rows are weighed as in the scores, so that none chooses the best step alone.
    lowered = data.for_scoring().weights / data.weights
    weighed = Splits(splits.estimation, splits.validation * lowered)
    cases = split_cases(nets, data.cases(), likelihood, data.weights, weighed, length)
    options: dict[str, Any] = {"stopping": method.stopping, "batch_size": batch_size}
    problem = build_problem(
        nets,
        cases,
        likelihood,
        optimizer,
        steps=method.steps,
        penalty=method.penalty,
        key=method.key,
        **options,
    )
    settings = settings_of_stack(problem, nets, cases, options, bool(np.any(data.weights != 1)))
    run = schedule(problem, start_run(problem, nets), supervisor, stage)
    return finished(problem, run, settings, cases._replace(splits=splits))


def refitted(folds: Ensemble, run: Run, members: np.ndarray) -> Ensemble:
    """The plain average of `members` that trained on all rows. `folds` scores and calibrates it."""
    weights = np.full(len(members), 1 / len(members))
    final = replace(folds, _members=run.last[members], weights=weights, run=run, _origin=None)
    return scored_by(final, folds)

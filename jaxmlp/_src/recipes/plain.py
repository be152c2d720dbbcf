"""The lecture's ensemble: networks of one shape, early-stopped, in a plain average."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.members import PerMember
from jaxmlp._src.base.run import Run, Status
from jaxmlp._src.base.stacks import as_stack
from jaxmlp._src.base.types import Key
from jaxmlp._src.core.descent import as_optimizer
from jaxmlp._src.core.network import Activation, AnyModel
from jaxmlp._src.core.objective import PenaltyLike
from jaxmlp._src.core.problem import Stopping, build_problem
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.core.start import SMALL_SCALE, init
from jaxmlp._src.models.model import Maker, draw_models
from jaxmlp._src.optimizers.adam import adam
from jaxmlp._src.optimizers.from_optax import OptimizerLike
from jaxmlp._src.predictive.ensemble import Ensemble
from jaxmlp._src.recipes.plain_average import (
    average_of_run,
    origin_of,
    undiverged_members,
    validation_of,
)
from jaxmlp._src.recipes.splitting import for_stopping
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.tables.data import Data
from jaxmlp._src.training.cases import padded_length, split_cases
from jaxmlp._src.training.model_checks import check_model
from jaxmlp._src.training.train import train_problem

# Above so many cases, minibatches of this size reach a good fit sooner than the full batch does.
MINIBATCH_ABOVE, MINIBATCH = 4096, 256


@dataclass(frozen=True)
class Method:
    """The options of `fit` that need `hidden` or `model`, with their defaults."""

    hidden: tuple[int | PerMember, ...] | None
    starts: int = 1
    activation: Activation = "tanh"
    scale: float | str = SMALL_SCALE
    optimizer: OptimizerLike | None = None
    steps: int = 10_000
    penalty: PenaltyLike = 0.0
    stopping: Stopping | None = field(default_factory=Stopping)
    batch_size: int | None = None
    model: Maker | None = None


def starting_scale(scale: float | str | None, standardize: bool) -> float | str:
    """The user's; or one that suits inputs of sd 1; or, for inputs of unknown size, a small one.

    From small weights and few inputs all units start nearly linear, and many never part ways.
    """
    if scale is not None:
        return scale
    return "fan_in" if standardize else SMALL_SCALE


def fit_plain(
    data: Data, method: Method, splits: Splits, key: Key, supervisor: Supervisor
) -> Ensemble:
    """`fit` has read the table and split its rows. This starts, trains, averages and calibrates."""
    nets = starting_networks(data, method, len(splits), key)
    check_model(nets, data.x, data.schema.likelihood)
    if data.schema.family.needs_pilot:
        run = _train_after_pilot(nets, data, method, splits, key, supervisor)
    else:
        run = train_networks(nets, data, method, splits, key, supervisor)
    return average_of_run(data, run, run.best)


def starting_networks(data: Data, method: Method, splits: int, key: Key) -> AnyModel:
    members, outputs = checks.count("starts", method.starts) * splits, data.schema.outputs
    if method.model is not None:
        return draw_models(method.model, key, members, data.x, outputs)
    nets = init(
        key,
        (data.x.shape[1], *cast(tuple, method.hidden), outputs),
        members=members,
        activation=method.activation,
        scale=method.scale,
        output_bias=data.first_outputs(),
    )
    return as_stack(nets)


def train_networks(
    nets: AnyModel,
    data: Data,
    method: Method,
    splits: Splits,
    key: Key,
    supervisor: Supervisor,
    stage: str = "training",
) -> Run:
    """`train`, on a table that has been read, and under the clock of the whole fit."""
    likelihood = data.schema.likelihood
    optimizer = as_optimizer(adam() if method.optimizer is None else method.optimizer)
    batch_size = method.batch_size
    if batch_size is None and len(data.x) > MINIBATCH_ABOVE and not optimizer.converges:
        batch_size = MINIBATCH
    length = padded_length(len(data.x), batch_size)
    problem = build_problem(
        nets,
        split_cases(
            nets, data.cases(), likelihood, data.weights, for_stopping(data, splits), length
        ),
        likelihood,
        optimizer,
        steps=method.steps,
        penalty=method.penalty,
        stopping=method.stopping,
        batch_size=batch_size,
        key=key,
    )
    return train_problem(problem, nets, supervisor, stage, splits)


def _train_after_pilot(
    nets: AnyModel, data: Data, method: Method, splits: Splits, key: Key, supervisor: Supervisor
) -> Run:
    """The best outputs depend on the scale or the dispersion, so a first fit estimates that."""
    guessed = data.with_noise_parameter(np.ones(data.targets.shape[1]))
    pilot = train_networks(nets, guessed, method, splits, key, supervisor, "finding the scale")
    if not supervisor.seconds_left():
        return pilot
    members = undiverged_members(pilot)
    _, held = validation_of(data, pilot.best[members], origin_of(data, splits, members))
    estimated = data.with_noise_parameter(data.schema.family.parameter_after_pilot(held))
    # Go on from the pilot: at small weights, a narrow scale would make outliers of most rows.
    run = train_networks(pilot.best, estimated, method, splits, key, supervisor)
    return pilot if np.any(run.status == Status.UNFINISHED) else run

"""The two stages of training: a short trial of every configuration, and the main stage."""

import math
import time
from typing import NamedTuple

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.likelihoods.family import Validation
from jaxmlp._src.recipes.default import budget as budgets
from jaxmlp._src.recipes.default.bags import EARLY_BEST_STEP, Bags, Trainer
from jaxmlp._src.recipes.default.blend import apportion
from jaxmlp._src.recipes.default.budget import Budget
from jaxmlp._src.recipes.default.configurations import LINEAR, NONLINEAR, Configuration
from jaxmlp._src.runtime import hosts
from jaxmlp._src.tables.data import Data

TRIAL_NOISE_SCALE = 0.3  # a first guess at heavy-tailed noise, in units of the scaled target
EXTRA_DROPOUT = 0.2  # for a configuration whose last state earned a share
LOWEST_STEP_SIZE_FACTOR = 0.15  # for one that overfitted early; less would risk underfitting


class Blend(NamedTuple):
    bags: Bags
    shares: np.ndarray  # (bags,), summing to 1
    training_data: Data  # with the likelihood that the latest bags were trained on


def train_and_blend(data: Data, trainer: Trainer, budget: Budget) -> Blend:
    # With heavy tails, what counts as an outlier depends on the scale of the noise. If that is
    # unknown, the trial trains with a guess, and the main stage with the trial's estimate.
    estimate_scale = data.schema.family.needs_pilot
    training_data = data
    if estimate_scale:
        training_data = data.with_noise_parameter(np.full(data.y.shape[1], TRIAL_NOISE_SCALE))

    trial, seconds_per_step = _run_trial(training_data, trainer, budget)
    shares = trainer.shares(training_data, trial)
    seconds_left = trainer.supervisor.seconds_left()
    if not seconds_left:
        return Blend(trial, shares, training_data)

    if estimate_scale:
        training_data = data.with_noise_parameter(_noise_scale(data, trainer, trial, shares))
    if _is_large_classification(data):
        budget = budgets.cut_if_nearly_linear(budget, _loss_ratio_to_linear(trial))
    if trainer.supervisor.checkpoint is None:  # a resumed call must plan the same steps
        budget = budgets.cut_to_time(budget, seconds_left, seconds_per_step)
    configurations, steps = _plan_main_stage(trial, shares, budget)
    if not configurations:
        return Blend(trial, shares, training_data)

    main = trainer.train_bags(training_data, configurations, steps, "training")
    bags = trees.concatenate([trial, main])
    return Blend(bags, trainer.shares(training_data, bags), training_data)


def _run_trial(data: Data, trainer: Trainer, budget: Budget) -> tuple[Bags, float]:
    """One bag of each configuration; and the seconds that a step of one bag took."""
    supervisor = trainer.supervisor
    linear_steps = budgets.linear_trial_steps(budget)
    trained = [trainer.train_bags(data, LINEAR, linear_steps, "fitting lines")]

    # Under a time limit they train one by one, since a few finished bags are worth more than
    # many begun. A stage's name also seeds its random numbers.
    stages: dict[str, tuple[Configuration, ...]]
    if supervisor.time_limit < math.inf and supervisor.checkpoint is None:
        stages = {f"trying {one.name}": (one,) for one in NONLINEAR}
    else:
        stages = {"trying kinds": NONLINEAR}

    seconds_per_step = math.inf
    for stage, configurations in stages.items():
        if not supervisor.seconds_left():
            break
        began = time.monotonic()
        trained.append(trainer.train_bags(data, configurations, budget.trial_steps, stage))
        seconds = hosts.largest(time.monotonic() - began)[0]  # all hosts must plan alike
        seconds_per_step = seconds / (len(configurations) * budget.trial_steps)
    return trees.concatenate(trained), seconds_per_step


def _loss_ratio_to_linear(trial: Bags) -> float:
    """The best loss of any bag over that of a linear one. Near 1, hidden units gained little."""
    losses = -np.nan_to_num(trial.score, nan=-np.inf)
    is_linear = np.isin(trial.configurations, [one.name for one in LINEAR])
    return losses.min() / (losses[is_linear].min() + 1e-9)


def _plan_main_stage(
    trial: Bags, shares: np.ndarray, budget: Budget
) -> tuple[list[Configuration], int]:
    """A configuration for each new bag, in proportion to the shares; and the steps of each."""
    count = budgets.main_bag_count(budget, float(shares @ trial.best_step_fraction))
    steps = budget.main_steps // max(count, 1)
    nonlinear = {one.name: one for one in NONLINEAR}
    planned = []
    for bag in apportion(shares, count):
        configuration = nonlinear.get(str(trial.configurations[bag]))
        if configuration is None:  # a linear one, which is not trained again
            continue
        if trial.is_last_state[bag]:
            configuration = _with_more_dropout(configuration)
        elif trial.best_step_fraction[bag] < EARLY_BEST_STEP:
            earliness = trial.best_step_fraction[bag] / EARLY_BEST_STEP
            configuration = _with_smaller_steps(
                configuration, earliness * budget.trial_steps / steps
            )
        planned.append(configuration)
    return planned, steps


def _with_more_dropout(configuration: Configuration) -> Configuration:
    """Its last state earned a share, so it gains by fitting closely. Dropout makes that safer."""
    old = configuration.hyperparameters
    return configuration._replace(hyperparameters=old._replace(dropout=old.dropout + EXTRA_DROPOUT))


def _with_smaller_steps(configuration: Configuration, factor: float) -> Configuration:
    """It overfitted early. A lower step size moves its best score towards the end of the run."""
    old = configuration.hyperparameters
    step_size = max(factor, LOWEST_STEP_SIZE_FACTOR) * old.step_size
    return configuration._replace(hyperparameters=old._replace(step_size=step_size))


def _is_large_classification(data: Data) -> bool:
    is_large = len(data.x) > budgets.LARGE_CLASSIFICATION_ROWS
    return is_large and data.schema.target.classes is not None


def _noise_scale(data: Data, trainer: Trainer, bags: Bags, shares: np.ndarray) -> np.ndarray | None:
    """(targets,), estimated from the blend's out-of-fold residuals."""
    rows = trainer.scoring_rows
    held = Validation(bags.f, shares[:, None], data.y[rows], data.weights[rows])
    return data.schema.family.estimate(held).parameter()

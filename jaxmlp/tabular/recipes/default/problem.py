"""The training problem of bags, whose checks read the validation rows alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, trees
from jaxmlp.core import Likelihood, PerMember, Problem, Splits, build_problem
from jaxmlp.runtime import padded_length, split_cases
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.default.configurations import Entry
from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.default.settings import SETTINGS
from jaxmlp.tabular.recipes.default.soap import Soap

# Validation rows and per-member settings are padded, so that tables and stages share a program.
FEWEST_CHECKED_ROWS = 256
SETTINGS_MULTIPLE = 256
FEWEST_STEPS_PER_CHECK = 10  # a check costs about as much as a step


class Clipped(Likelihood):
    """For gradients: no case's is above a limit. For a Gaussian, they are those of Huber's loss."""

    likelihood: Likelihood
    steepest: Array  # the most that an output's derivative can be, for any one case

    def loss(self, f: Array, y: Array) -> Array:
        slopes = jax.grad(lambda f: jnp.sum(self.likelihood.loss(f, y)))(jax.lax.stop_gradient(f))
        factor = jnp.minimum(self.steepest / jnp.max(abs(slopes)), 1)
        return factor * self.likelihood.loss(f, y)

    def target_count(self, outputs: int) -> int:
        return self.likelihood.target_count(outputs)


def bag_problem(
    data: TableData,
    splits: Splits,
    members: FeatureNetwork,
    entries: Sequence[Entry],
    usual_steps: float,
    rng: np.random.Generator,
) -> Problem:
    """There is one entry for each member."""

    def per_member(values: Sequence[float]) -> Array:
        size = SETTINGS_MULTIPLE * math.ceil(len(values) / SETTINGS_MULTIPLE)
        padded = np.resize(values, size).astype(trees.float_type(members))
        return cast(Array, PerMember(padded, np.arange(len(values))))

    def setting(name: str) -> Array:
        return per_member([getattr(entry.configuration, name) for entry in entries])

    likelihood, batch_size = data.likelihood, SETTINGS.batch_size_for(len(data.x))
    length = max(padded_length(len(data.x), batch_size), SETTINGS.small_table_rows)
    one_each = members[np.zeros(len(splits), int)] if len(members) < len(splits) else members
    cases = split_cases(one_each, data.cases(), likelihood, data.weights, splits, length)
    split_of = np.array([entry.split for entry in entries])
    sides = cast(list[PerMember], [cases.estimation, cases.validation])
    estimation, validation = (replace(side, index=split_of) for side in sides)

    # A member can only end at a check.
    interval = max(round(usual_steps / SETTINGS.checks), FEWEST_STEPS_PER_CHECK)
    steps = [
        interval * max(round(e.configuration.length * usual_steps / interval), 1) for e in entries
    ]
    optimizer_settings = map(setting, ("step_size", "weight_decay", "scale_decay", "damping"))
    problem = build_problem(
        members,
        cases._replace(estimation=cast(Array, estimation), validation=cast(Array, validation)),
        likelihood,
        Soap(per_member(steps), *optimizer_settings),
        steps=max(steps),
        check_every=interval,
        key=int(rng.integers(2**32, dtype=np.uint32)),
    )
    most_held_out = int(np.count_nonzero(validation.values, axis=1).max())
    checked_rows = max(padded_length(most_held_out, batch_size=1), FEWEST_CHECKED_ROWS)
    return replace(
        problem,
        batch_size=batch_size,  # even for a tiny table
        record_steps=np.array([max(steps)], np.int32),
        member_steps=per_member(steps),
        surrogate=Clipped(problem.likelihood, setting("steepest")),
        estimation_rows=_listed(estimation, length),
        # Nobody sees a member's score on its estimation rows, which would be most of a check.
        validation_rows=_listed(validation, checked_rows),
    )


def _listed(weights: PerMember, length: int) -> Array:
    rows = np.argsort(weights.values == 0, axis=1, kind="stable")[:, :length]
    return cast(Array, replace(weights, values=rows.astype(np.int32)))

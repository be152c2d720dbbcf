"""Training bags, and their out-of-fold outputs. A bag is one configuration on every split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.members import PerMember
from jaxmlp._src.base.run import Status
from jaxmlp._src.base.state import State
from jaxmlp._src.base.surroundings import one_blas_thread
from jaxmlp._src.base.types import Key, Numeric
from jaxmlp._src.core.problem import build_problem
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.adjustments import fit_temperature
from jaxmlp._src.likelihoods.family import Validation
from jaxmlp._src.models.feature_network import FeatureNetwork, Hyperparameters
from jaxmlp._src.optimizers.soap import Soap
from jaxmlp._src.predictive.outputs import HeldOut, held_out_outputs
from jaxmlp._src.recipes.default.blend import blend_shares
from jaxmlp._src.recipes.default.budget import SMALL_TABLE_ROWS, check_interval
from jaxmlp._src.recipes.default.configurations import Configuration
from jaxmlp._src.recipes.default.starts import Starts
from jaxmlp._src.runtime.scheduler import fresh_state, schedule
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.tables.data import Data
from jaxmlp._src.training.cases import padded_length, split_cases
from jaxmlp._src.training.members import per_member

# A bag whose best step comes before this fraction of its steps has overfitted by the end.
EARLY_BEST_STEP = 0.5
# Per-member settings are padded to a multiple of this, so that stages share a compiled program.
SETTINGS_MULTIPLE = 256
# Training holds several numbers for each weight, so bags with more than these go one by one.
MOST_WEIGHTS_AT_A_TIME = 2**24


class Bags(NamedTuple):
    members: FeatureNetwork  # bag after bag, with splits varying fastest
    configurations: np.ndarray  # (bags,): their names
    diverged: np.ndarray  # (bags,): whether any member did
    best_step_fraction: np.ndarray  # (bags,): the members' mean best step, over the steps
    score: np.ndarray  # (bags,): the mean validation log probability at the best steps
    is_last_state: np.ndarray  # (bags,): whether the members are the last states, not the best
    f: np.ndarray  # (bags, scoring rows, outputs), out of fold

    def take(self, indices: np.ndarray) -> "Bags":
        members_of_bag = np.arange(len(self.members)).reshape(len(self.configurations), -1)
        members = trees.take(self.members, members_of_bag[indices].ravel())
        return Bags(members, *trees.take(self[1:], indices))


@dataclass(frozen=True)
class Trainer:
    """What all stages of one fit share."""

    splits: Splits
    starts: Starts
    scoring_rows: np.ndarray  # held-out rows, on which bags are blended and calibrated
    batch_size: int
    key: Key
    supervisor: Supervisor

    def train_bags(
        self, data: Data, configurations: Sequence[Configuration], steps: int, stage: str
    ) -> Bags:
        """A bag of best states for each configuration; then the last states of any that overfitted.

        Past its best score a classifier grows too sure, but may still rank cases better.
        """
        first_layers = len(configurations) * len(self.splits) * math.prod(self.starts.sizes[:2])
        if len(configurations) > 1 and first_layers > MOST_WEIGHTS_AT_A_TIME:
            stages = ((f"{stage} {i}", one) for i, one in enumerate(configurations, 1))
            return trees.concatenate(
                [self.train_bags(data, [one], steps, name) for name, one in stages]
            )
        members = self.starts.draw(generator(self.key, f"{stage} starts"), configurations)
        state = self.train_members(data, members, steps, stage)
        best = cast(FeatureNetwork, state.best)
        shape = (len(configurations), len(self.splits))
        progress = jax.tree.map(lambda values: values.reshape(shape), state.progress)
        bags = Bags(
            members=best,
            configurations=np.array([one.name for one in configurations]),
            diverged=(progress.status == Status.DIVERGED).any(axis=1),
            best_step_fraction=progress.best_step.mean(axis=1) / steps,
            score=progress.best_score.mean(axis=1),
            is_last_state=np.zeros(len(configurations), bool),
            f=self._out_of_fold(best, data),
        )

        overfitted = np.flatnonzero(~bags.diverged & (bags.best_step_fraction < EARLY_BEST_STEP))
        if len(overfitted) == 0 or not self.supervisor.seconds_left():
            return bags
        last = bags._replace(members=cast(FeatureNetwork, state.last)).take(overfitted)
        return trees.concatenate([bags, self._as_last_states(last, data)])

    def train_members(self, data: Data, members: FeatureNetwork, steps: int, stage: str) -> State:
        """Member `i` trains on split `i % splits`. The name of the stage seeds the minibatches."""
        likelihood = data.schema.likelihood
        length = max(padded_length(len(data.x), self.batch_size), SMALL_TABLE_ROWS)
        cases = split_cases(members, data.cases(), likelihood, data.weights, self.splits, length)
        problem = build_problem(
            members,
            cases,
            likelihood,
            _optimizer(members, steps),
            steps=steps,
            check_every=check_interval(steps, self.batch_size, len(data.x)),
            key=int(generator(self.key, stage).integers(2**32, dtype=np.uint32)),
        )
        # Use minibatches even for a tiny table, and record the last step only.
        problem = replace(
            problem, batch_size=self.batch_size, record_steps=np.array([steps], np.int32)
        )
        state = fresh_state(problem, members)
        if self.supervisor.will_not_train():
            return state  # not worth compiling for
        # After each eigendecomposition OpenBLAS's threads spin, which can halve the speed.
        with one_blas_thread:
            return schedule(problem, state, self.supervisor, stage)

    def shares(self, data: Data, bags: Bags) -> np.ndarray:
        """(bags,): the weight of each in the blend. A bag that diverged gets none."""
        if bags.diverged.all():
            raise FloatingPointError(
                "Every configuration of the default ensemble diverged. Check the likelihood, the "
                "offset and extreme targets; or pass hidden= with an optimizer of smaller step "
                "size."
            )
        usable = ~bags.diverged
        shares = np.zeros(len(usable))
        shares[usable] = blend_shares(
            generator(self.key, "blend"),
            data.schema.family,
            bags.f[usable],
            data.y[self.scoring_rows],
            data.weights[self.scoring_rows],
        )
        return shares

    def held_out(
        self, members: FeatureNetwork, data: Data, rows: np.ndarray | slice = slice(None)
    ) -> HeldOut:
        """For each of `rows`, the outputs of the members whose split holds it out."""
        split_of = np.arange(trees.length(members)) % len(self.splits)
        offset = None if data.offset is None else data.offset[rows]
        return held_out_outputs(
            members, split_of, self.splits.validation[:, rows] > 0, data.x[rows], offset
        )

    def _out_of_fold(self, members: FeatureNetwork, data: Data) -> np.ndarray:
        """(bags, scoring rows, outputs)."""
        equal_weights = np.ones(len(self.splits))
        f = []
        for bag in np.arange(len(members)).reshape(-1, len(self.splits)):
            outputs = self.held_out(trees.take(members, bag), data, self.scoring_rows)
            f.append(outputs.mean(equal_weights))
        return np.array(f)

    def _as_last_states(self, bags: Bags, data: Data) -> Bags:
        """With the out-of-fold outputs of their own members, after temperature scaling."""
        f = self._out_of_fold(bags.members, data)
        factors = 1 / _temperatures(data, self.scoring_rows, f)
        return bags._replace(
            members=bags.members.with_scaled_outputs(np.repeat(factors, len(self.splits))),
            is_last_state=np.ones_like(bags.is_last_state),
            f=f * factors[:, None, None],
        )


def _temperatures(data: Data, rows: np.ndarray, f: np.ndarray) -> np.ndarray:
    """(bags,): what each bag's logits are best divided by; or 1, if the outputs are no logits."""
    # An offset is part of `f`, but scaling a member's weights would leave it as it is.
    if data.schema.target.classes is None or data.offset is not None:
        return np.ones(len(f))
    weights, y, case_weights = np.ones((1, len(rows))), data.y[rows], data.weights[rows]
    bags = (Validation(one[None], weights, y, case_weights) for one in f)
    return np.array([fit_temperature(data.schema.likelihood, bag).value for bag in bags])


def _optimizer(members: FeatureNetwork, steps: int) -> Soap:
    hyperparameters = Hyperparameters(*members.hyperparameters.T)
    settings = (
        hyperparameters.step_size,
        hyperparameters.weight_decay,
        hyperparameters.scale_decay,
        hyperparameters.damping,
    )
    return Soap(steps, *map(_padded_per_member, settings))


def _padded_per_member(values: Numeric) -> PerMember:
    members = np.size(values)
    length = SETTINGS_MULTIPLE * math.ceil(members / SETTINGS_MULTIPLE)
    return per_member(np.resize(values, length), np.arange(members))

"""Training bags, and their out-of-fold outputs. A bag is one configuration on every split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from jaxmlp._util import Array, Key, generator, one_blas_thread, trees
from jaxmlp.core import PerMember, Problem, Run, Splits, Status, build_problem
from jaxmlp.ensemble import (
    HeldOut,
    Validation,
    compile_outputs_ahead,
    fit_temperature,
    held_out_outputs,
)
from jaxmlp.runtime import Supervisor, padded_length, schedule, split_cases, start_run
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.default.configurations import Configuration, Plan
from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.default.settings import (
    BATCH_SIZE,
    SMALL_TABLE_ROWS,
    usual_steps,
    widening,
)
from jaxmlp.tabular.recipes.default.soap import Soap
from jaxmlp.tabular.recipes.default.starts import Starts

# Training holds several numbers for each weight, so bags with more than these go one by one.
MOST_WEIGHTS_AT_A_TIME = 2**24
# Validation rows are padded, so that tables and stages share a program.
FEWEST_CHECKED_ROWS = 256
CHECKS = 12  # in the usual number of steps; they then take about a twentieth of the time
FEWEST_STEPS_PER_CHECK = 10  # a check costs about as much as a step


class Bag(NamedTuple):
    configuration: Configuration
    members: FeatureNetwork  # one for each of the first so many splits
    status: np.ndarray  # of each

    @property
    def diverged(self) -> bool:
        return bool(np.any(self.status == Status.DIVERGED))

    def joined(self, rest: "Bag") -> "Bag":
        members = trees.concatenate([self.members, rest.members])
        return Bag(self.configuration, members, np.r_[self.status, rest.status])


@dataclass(frozen=True)
class Trainer:
    """What all stages of one fit share."""

    splits: Splits
    starts: Starts
    usual_steps: float  # of a configuration whose length is 1
    key: Key
    supervisor: Supervisor

    def untrained(self, configuration: Configuration) -> Bag:
        plan, rng = [(configuration, range(len(self.splits)))], generator(self.key, "untrained")
        status = np.full(len(self.splits), Status.UNFINISHED)
        return Bag(configuration, self.starts.draw(rng, plan), status)

    def train_bags(
        self, data: TableData, plan: Plan, stage: str, starts: Sequence[FeatureNetwork] = ()
    ) -> list[Bag]:
        """`starts` may give each one's members. If time runs out, only the first few come back."""
        weights = len(self.splits) * math.prod(self.starts.sizes[:2])
        at_a_time, bags = max(MOST_WEIGHTS_AT_A_TIME // weights, 1), []
        for first in range(0, len(plan), at_a_time):
            if first and not self.supervisor.seconds_left():
                break
            chunk, name = slice(first, first + at_a_time), f"{stage} {first}" if first else stage
            members = trees.concatenate(list(starts[chunk])) if starts else None
            bags += bags_of(plan[chunk], self.train(data, plan[chunk], name, members))
        return bags

    def train(
        self, data: TableData, plan: Plan, stage: str, starts: FeatureNetwork | None = None
    ) -> Run:
        """The name of the stage seeds the minibatches, and the starts if none are given."""
        rng = generator(self.key, stage)
        members = starts or self.starts.draw(rng, plan)
        compile_outputs_ahead(members[:1], data.x)
        problem = self._problem(data, members, plan, int(rng.integers(2**32, dtype=np.uint32)))
        run = start_run(problem, members)
        if self.supervisor.will_not_train():
            return run  # not worth compiling for
        # After each eigendecomposition OpenBLAS's threads spin, which can halve the speed.
        with one_blas_thread:
            return schedule(problem, run, self.supervisor, stage)

    def _problem(self, data: TableData, members: FeatureNetwork, plan: Plan, key: int) -> Problem:
        def per_member(values: Sequence[float]) -> Array:
            """From one value for each configuration."""
            repeated = np.repeat(values, [len(splits) for _, splits in plan])
            # A setting must be finite, even one that is no limit.
            finite = np.nan_to_num(repeated.astype(trees.float_type(members)))
            return cast(Array, PerMember(finite, np.arange(len(members))))

        def setting(name: str) -> Array:
            return per_member([getattr(configuration, name) for configuration, _ in plan])

        likelihood, batch_size = data.likelihood, BATCH_SIZE * widening(len(data.x))
        length = max(padded_length(len(data.x), batch_size), SMALL_TABLE_ROWS)
        one_each = members[np.zeros(len(self.splits), int)]
        cases = split_cases(one_each, data.cases(), likelihood, data.weights, self.splits, length)
        split_of = np.concatenate([splits for _, splits in plan])
        sides = cast(list[PerMember], [cases.estimation, cases.validation])
        estimation, validation = (replace(side, index=split_of) for side in sides)

        # A member can only end at a check, and so can a fit whose time is up.
        every = min(self.usual_steps / CHECKS, usual_steps(len(data.x)))
        every = max(round(every), FEWEST_STEPS_PER_CHECK)
        steps = [every * max(round(one.length * self.usual_steps / every), 1) for one, _ in plan]
        names = "step_size", "weight_decay", "scale_decay", "damping", "steepest"
        most_held_out = int(np.count_nonzero(validation.values, axis=1).max())
        problem = build_problem(
            members,
            cases._replace(estimation=cast(Array, estimation), validation=cast(Array, validation)),
            likelihood,
            Soap(per_member(steps), *map(setting, names)),
            steps=per_member(steps),
            batch_size=batch_size,
            check_every=every,
            key=key,
            # Nobody sees a member's score on its estimation rows, which would be most of a check.
            checked_rows=max(padded_length(most_held_out, batch_size=1), FEWEST_CHECKED_ROWS),
        )
        # Even a tiny table gets minibatches, and so shares the program. No history is needed.
        return replace(problem, batch_size=batch_size, record_steps=np.array([max(steps)], "i4"))

    def held_out(
        self, members: FeatureNetwork, data: TableData, rows: np.ndarray | slice = slice(None)
    ) -> HeldOut:
        """For each of `rows`, the outputs of the members whose split holds it out."""
        split_of = np.arange(trees.length(members)) % len(self.splits)
        offset = None if data.offset is None else data.offset[rows]
        return held_out_outputs(
            members, split_of, self.splits.validation[:, rows] > 0, data.x[rows], offset
        )

    def scored(self, bag: Bag, data: TableData, rows: np.ndarray) -> tuple[Bag, np.ndarray]:
        """The bag with its own temperature, and its (rows, outputs) out of fold.

        A classifier that has overfitted is too sure, but may still rank cases well.
        """
        f = self.held_out(bag.members, data, rows).mean(np.ones(len(bag.members)))
        # An offset is part of `f`, but scaling a member's weights would leave it as it is.
        if data.encoder.target.classes is None or data.offset is not None or bag.diverged:
            return bag, f
        held = Validation(f[None], np.ones((1, len(rows))), data.y[rows], data.weights[rows])
        factor = 1 / fit_temperature(data.likelihood, held).value
        members = bag.members.with_scaled_outputs(np.full(len(bag.members), factor))
        return bag._replace(members=members), f * factor


def bags_of(plan: Plan, run: Run) -> list[Bag]:
    """From the run that `Trainer.train` returned for this plan."""
    bags, first = [], 0
    for configuration, splits in plan:
        own, first = np.arange(first, first + len(splits)), first + len(splits)
        kept = cast(FeatureNetwork, run.best if configuration.stops_early else run.last)
        bags.append(Bag(configuration, kept[own], np.asarray(run.status[own])))
    return bags

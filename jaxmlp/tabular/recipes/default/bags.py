"""Training bags, and their out-of-fold outputs. A bag is one configuration on every split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from jaxmlp._util import Key, generator, one_blas_thread, trees
from jaxmlp.core import Run, Splits, Status
from jaxmlp.ensemble import (
    HeldOut,
    Validation,
    compile_outputs_ahead,
    fit_temperature,
    held_out_outputs,
)
from jaxmlp.runtime import Supervisor, schedule, start_run
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.default.configurations import Configuration, Entry
from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.default.problem import bag_problem
from jaxmlp.tabular.recipes.default.starts import Starts

# Training holds several numbers for each weight, so bags with more than these go one by one.
MOST_WEIGHTS_AT_A_TIME = 2**24


class Bag(NamedTuple):
    configuration: Configuration
    members: FeatureNetwork  # one for each of the first so many splits
    diverged: bool  # whether any of them did

    def joined(self, rest: "Bag") -> "Bag":
        members = trees.concatenate([self.members, rest.members])
        return Bag(self.configuration, members, self.diverged or rest.diverged)


@dataclass(frozen=True)
class Trainer:
    """What all stages of one fit share."""

    splits: Splits
    starts: Starts
    usual_steps: float  # of a configuration whose length is 1
    key: Key
    supervisor: Supervisor

    def train_bags(
        self, data: TableData, wanted: Sequence[tuple[Configuration, range]], stage: str
    ) -> list[Bag]:
        """Each configuration on its splits. If time runs out, only the first few come back."""
        weights = len(self.splits) * math.prod(self.starts.sizes[:2])
        at_a_time, bags = max(MOST_WEIGHTS_AT_A_TIME // weights, 1), []
        for first in range(0, len(wanted), at_a_time):
            if first and not self.supervisor.seconds_left():
                break
            some = wanted[first : first + at_a_time]
            entries = [Entry(one, split) for one, splits in some for split in splits]
            bags += bags_of(some, self.train(data, entries, f"{stage} {first}" if first else stage))
        return bags

    def train(
        self,
        data: TableData,
        entries: Sequence[Entry],
        stage: str,
        starts: FeatureNetwork | None = None,
    ) -> Run:
        """The name of the stage seeds the minibatches, and the starts if none are given."""
        rng = generator(self.key, stage)
        members = starts or self.starts.draw(rng, entries)
        compile_outputs_ahead(members[:1], data.x)
        problem = bag_problem(data, self.splits, members, entries, self.usual_steps, rng)
        run = start_run(problem, members)
        if self.supervisor.will_not_train():
            return run  # not worth compiling for
        # After each eigendecomposition OpenBLAS's threads spin, which can halve the speed.
        with one_blas_thread:
            return schedule(problem, run, self.supervisor, stage)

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


def bags_of(wanted: Sequence[tuple[Configuration, range]], run: Run) -> list[Bag]:
    """From the run that `Trainer.train` returned for their entries."""
    bags, first = [], 0
    for configuration, splits in wanted:
        own, first = np.arange(first, first + len(splits)), first + len(splits)
        kept = cast(FeatureNetwork, run.best if configuration.stops_early else run.last)
        diverged = bool(np.any(run.status[own] == Status.DIVERGED))
        bags.append(Bag(configuration, kept[own], diverged))
    return bags

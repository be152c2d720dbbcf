"""Successive halving: try every candidate on a few splits, finish those that help, and blend."""

import functools
from typing import NamedTuple

import numpy as np

from jaxmlp._util import generator
from jaxmlp.ensemble import MOST_CALIBRATION_CASES, Validation
from jaxmlp.tabular.read import TableData
from jaxmlp.tabular.recipes.default.bags import Bag, Trainer
from jaxmlp.tabular.recipes.default.blend import blend_shares, finalists
from jaxmlp.tabular.recipes.default.configurations import Configuration
from jaxmlp.tabular.recipes.default.settings import FINISHED_SHARE, FIRST_ROUND_SHARE
from jaxmlp.tabular.recipes.pilot import pilot_fit

PILOT_NOISE_SCALE = 0.3  # a first guess at heavy-tailed noise, in units of the scaled target
# Of what is left of a time limit. A bag that has only been tried is of no use, so some must remain.
FIRST_ROUND_TIME = 0.5
MOST_SCORED_OUTPUTS = 2**20  # rows × outputs that are kept for each bag; it bounds the memory


class Blend(NamedTuple):
    bags: list[Bag]
    shares: np.ndarray  # (bags,), summing to 1
    rows: np.ndarray  # the held-out rows that chose them
    f: np.ndarray  # (bags, rows, outputs), out of fold
    data: TableData  # with the likelihood that the latest bags were trained on


def successive_halving(data: TableData, trainer: Trainer, candidates: list[Configuration]) -> Blend:
    """The names of the stages seed their random numbers."""
    every, few = range(len(trainer.splits)), first_splits(trainer)

    def outputs(bags: list[Bag]) -> Validation:
        _, _, rows, f, _ = blend_of(data, trainer, bags, every)
        return Validation(f, np.ones((1, len(rows))), data.y[rows], data.weights[rows])

    # The first trains on every split at once, so that a fit that is cut short has a whole bag.
    first = functools.partial(trainer.train_bags, plan=[(candidates[0], every)], stage="training")
    bags, data = pilot_fit(data, first, outputs, PILOT_NOISE_SCALE)
    if trainer.supervisor.seconds_left():
        with trainer.supervisor.within(1 if few == every else FIRST_ROUND_TIME):
            bags += trainer.train_bags(data, [(one, few) for one in candidates[1:]], "racing")

    if few != every and trainer.supervisor.seconds_left():
        shares = blend_of(data, trainer, bags, few).shares[1:]
        lengths = np.array([bag.configuration.length for bag in bags[1:]])
        chosen = [bags[1 + i] for i in finalists(shares, lengths, FINISHED_SHARE)]
        plan = [(bag.configuration, every[len(few) :]) for bag in chosen]
        rests = trainer.train_bags(data, plan, "finishing the best")
        bags += [bag.joined(rest) for bag, rest in zip(chosen, rests)]
    return blend_of(data, trainer, [bag for bag in bags if len(bag.members) == len(every)], every)


def first_splits(trainer: Trainer, least_rows: int = 0) -> range:
    """Those on which a bag is tried: enough to hold out `least_rows`, or all if they are few."""
    every = range(len(trainer.splits))
    usual = int(FIRST_ROUND_SHARE * len(every)) or len(every)
    held_out = np.count_nonzero(trainer.splits.validation, axis=1).cumsum()
    return every[: max(usual, 1 + int(np.searchsorted(held_out, least_rows)))]


def blend_of(data: TableData, trainer: Trainer, bags: list[Bag], splits: range) -> Blend:
    """On the rows that these `splits` hold out, or a sample. A bag that diverged gets no share."""
    usable = np.array([not bag.diverged for bag in bags])
    if not usable.any():
        raise FloatingPointError(
            "Every configuration of the default ensemble diverged. Check the likelihood, the "
            "offset and extreme targets; or pass hidden= with an optimizer of smaller step size."
        )
    rng = generator(trainer.key, "blend")
    held_out = np.flatnonzero(trainer.splits.validation[splits].any(axis=0))
    most = min(MOST_CALIBRATION_CASES, MOST_SCORED_OUTPUTS // data.encoder.outputs)
    rows = np.sort(rng.permutation(held_out)[:most])

    bags, outputs = map(list, zip(*(trainer.scored(bag, data, rows) for bag in bags)))
    f, shares = np.array(outputs), np.zeros(len(bags))
    shares[usable] = blend_shares(rng, data.likelihood, f[usable], data.y[rows], data.weights[rows])
    return Blend(bags, shares, rows, f, data)

"""The schedule: race the portfolio on a few splits, finish the bags that help, and blend those."""

from typing import NamedTuple

import numpy as np

from jaxmlp._src.base.keys import generator
from jaxmlp._src.likelihoods.adjustment import Validation
from jaxmlp._src.predictive.calibration import MOST_CALIBRATION_CASES
from jaxmlp._src.recipes.default.bags import Bag, Trainer
from jaxmlp._src.recipes.default.blend import blend_shares, finalists
from jaxmlp._src.recipes.default.configurations import Configuration
from jaxmlp._src.recipes.default.settings import SETTINGS
from jaxmlp._src.tables.data import Data

PILOT_NOISE_SCALE = 0.3  # a first guess at heavy-tailed noise, in units of the scaled target
MOST_SCORED_OUTPUTS = 2**20  # rows × outputs that are kept for each bag; it bounds the memory


class Blend(NamedTuple):
    bags: list[Bag]
    shares: np.ndarray  # (bags,), summing to 1
    rows: np.ndarray  # the held-out rows that chose them
    f: np.ndarray  # (bags, rows, outputs), out of fold
    data: Data  # with the likelihood that the latest bags were trained on


def race(data: Data, trainer: Trainer, entrants: list[Configuration]) -> Blend:
    every = range(len(trainer.splits))
    heat = every[: SETTINGS.heat_splits(len(every))]
    # The first trains on every split at once, so that a fit that is cut short has a whole bag.
    data, bags = _lead(data, trainer, entrants[0])
    if trainer.supervisor.seconds_left():
        bags += trainer.train_bags(data, [(one, heat) for one in entrants[1:]], "racing")

    if heat != every and trainer.supervisor.seconds_left():
        standings = _blend(data, trainer, bags, heat).shares[1:]
        lengths = np.array([bag.configuration.length for bag in bags[1:]])
        chosen = [bags[1 + i] for i in finalists(standings, lengths, SETTINGS.finished_share)]
        wanted = [(bag.configuration, every[len(heat) :]) for bag in chosen]
        rests = trainer.train_bags(data, wanted, "finishing the best")
        bags += [bag.joined(rest) for bag, rest in zip(chosen, rests)]
    return _blend(data, trainer, [bag for bag in bags if len(bag.members) == len(every)], every)


def _lead(data: Data, trainer: Trainer, first: Configuration) -> tuple[Data, list[Bag]]:
    """The first bag, and the data for the others.

    With heavy tails, what counts as an outlier depends on the scale of the noise. If that is
    unknown, this bag trains with a guess, and the others with its estimate.
    """
    every, family = range(len(trainer.splits)), data.schema.family
    if not family.needs_pilot:
        return data, trainer.train_bags(data, [(first, every)], "training")
    guess = family.parameter_for(np.full(data.targets.shape[1], PILOT_NOISE_SCALE))
    guessed = data.with_noise_parameter(guess)
    bags = trainer.train_bags(guessed, [(first, every)], "training")
    pilot = _blend(guessed, trainer, bags, every)
    held = Validation(
        pilot.f, np.ones((1, len(pilot.rows))), data.y[pilot.rows], data.weights[pilot.rows]
    )
    return data.with_noise_parameter(family.parameter_after_pilot(held)), bags


def _blend(data: Data, trainer: Trainer, bags: list[Bag], splits: range) -> Blend:
    """On the rows that these `splits` hold out, or a sample. A bag that diverged gets no share."""
    usable = np.array([not bag.diverged for bag in bags])
    if not usable.any():
        raise FloatingPointError(
            "Every configuration of the default ensemble diverged. Check the likelihood, the "
            "offset and extreme targets; or pass hidden= with an optimizer of smaller step size."
        )
    rng = generator(trainer.key, "blend")
    held_out = np.flatnonzero(trainer.splits.validation[splits].any(axis=0))
    most = min(MOST_CALIBRATION_CASES, MOST_SCORED_OUTPUTS // data.schema.outputs)
    rows = np.sort(rng.permutation(held_out)[:most])

    bags, outputs = map(list, zip(*(trainer.scored(bag, data, rows) for bag in bags)))
    f, family, shares = np.array(outputs), data.schema.family, np.zeros(len(bags))
    terms = family.blend_terms(f[usable], data.y[rows])
    shares[usable] = blend_shares(rng, terms, family.blend_losses, data.weights[rows])
    return Blend(bags, shares, rows, f, data)

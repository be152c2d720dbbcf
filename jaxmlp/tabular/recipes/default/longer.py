"""Training for as long as it pays: the best bag goes on, for twice as long each time.

Most tables are noisy, and more steps would only fit the noise. So this is tried only where the
blend gives a sign that it may pay, and first on a few splits.
"""

import numpy as np

from jaxmlp.core import Gaussian, Mixture
from jaxmlp.ensemble import TINY
from jaxmlp.likelihoods import StudentT
from jaxmlp.tabular.recipes.default.bags import Bag, Trainer
from jaxmlp.tabular.recipes.default.configurations import Configuration
from jaxmlp.tabular.recipes.default.halving import Blend, blend_of, first_splits

FIRST_LENGTH, LATER_LENGTHS = 4, (8, 16)  # all take about three times as long as the rest of a fit
# The signs: bags that never stop early have this share of the blend, or its error is at most this
# share of a constant's.
UNSTOPPED_SHARE, LITTLE_ERROR = 1 / 3, 0.25
MOST_GOING_ON, LEAST_PROMISE = 2, 0.1  # of those bags; the second is a share over a length
# Steps and ranks make a short training accurate, but leave kinks in a smooth function. So the
# portfolio lacks a configuration without them, which wins only when it trains for long.
SMOOTH = Configuration(
    step_size=0.02, weight_decay=0.07, sharpness=1, length=FIRST_LENGTH, stops_early=False,
    curve_amplitude=0.6, wave_frequency=0.25,
)  # fmt: skip
# The share of the error that must be saved: on the few splits to finish the round, and in a round
# to begin the next, which takes twice as long and gains about half as much.
WORTH_FINISHING, WORTH_DOUBLING = 0.015, 0.03
NEGLIGIBLE_LOSS = 0.05  # nats, added to a log loss: halving one that is nearly 0 is worth no time
TIME_SHARE = 0.7  # of what is left of a time limit; the rest is for the noise


def trained_longer(blend: Blend, trainer: Trainer) -> Blend:
    """The blend ends with no more bags than it began with, so that predicting is as quick."""
    every, places = range(len(trainer.splits)), np.count_nonzero(blend.shares)
    with trainer.supervisor.within(TIME_SHARE):
        new = _first_round(blend, trainer)
        for length in (*LATER_LENGTHS, None):
            if not new:
                break
            before, blend = blend, blend_of(blend.data, trainer, blend.bags + new, every)
            if length is None or _log_error(before) - _log_error(blend) < WORTH_DOUBLING:
                break
            best = new[np.argmax(blend.shares[-len(new) :])]
            new = _gone_on(blend, trainer, [_lengthened(best, length)], every)
    # One goes at a time, since the share of a bag that goes passes to those most like it.
    while (count := np.count_nonzero(blend.shares)) > places:
        kept = np.argsort(-blend.shares, kind="stable")[: count - 1]
        blend = blend_of(blend.data, trainer, [blend.bags[i] for i in kept], every)
    return blend


def _first_round(blend: Blend, trainer: Trainer) -> list[Bag]:
    every, few = range(len(trainer.splits)), first_splits(trainer)
    candidates = _candidates(blend, trainer)
    tried = _gone_on(blend, trainer, candidates, few)
    if few == every or not tried:
        return tried
    before, after = (blend_of(blend.data, trainer, blend.bags + new, few) for new in ([], tried))
    if _log_error(before) - _log_error(after) < WORTH_FINISHING:
        return []
    helped = np.flatnonzero(after.shares[len(blend.bags) :])
    rests = _gone_on(blend, trainer, [candidates[i] for i in helped], every[len(few) :])
    return [tried[i].joined(rest) for i, rest in zip(helped, rests)]


def _candidates(blend: Blend, trainer: Trainer) -> list[Bag]:
    """Each has the members to start from, and the configuration to go on with."""
    data, found = blend.data, []
    unstopped = blend.shares * [not bag.configuration.stops_early for bag in blend.bags]
    if unstopped.sum() >= UNSTOPPED_SHARE:
        # A short bag has more to gain than a long one with the same share.
        promise = unstopped / [bag.configuration.length for bag in blend.bags]
        best = [i for i in np.argsort(-promise)[:MOST_GOING_ON] if promise[i] >= LEAST_PROMISE]
        found += [_lengthened(blend.bags[i], FIRST_LENGTH) for i in best]
    if isinstance(data.likelihood, Gaussian | StudentT):
        constant = blend._replace(f=np.zeros_like(blend.f) + data.first_outputs())
        if _log_error(blend) - _log_error(constant) < np.log(LITTLE_ERROR):
            found.append(trainer.untrained(SMOOTH))
    return found


def _lengthened(bag: Bag, length: float) -> Bag:
    return bag._replace(configuration=bag.configuration._replace(length=length))


def _gone_on(blend: Blend, trainer: Trainer, bags: list[Bag], splits: range) -> list[Bag]:
    """From their weights, through a new rise and fall of the step size; unless time is up."""
    if not (bags and trainer.supervisor.seconds_left()):
        return []
    plan = [(bag.configuration, splits) for bag in bags]
    starts = [bag.members[splits.start : splits.stop] for bag in bags]
    stage = f"training {plan[0][0].length} times as long" + ", the rest" * bool(splits.start)
    return trainer.train_bags(blend.data, plan, stage, starts)


def _log_error(blend: Blend) -> float:
    """Out of fold: of the mean absolute error, or of the log loss. A density's is already a log."""
    data, kept = blend.data, np.flatnonzero(blend.shares)
    mixture = Mixture(data.likelihood, blend.f[kept], blend.shares[kept, None])
    y, weights = data.y[blend.rows], data.weights[blend.rows] / data.weights[blend.rows].sum()
    if isinstance(data.likelihood, Gaussian | StudentT):
        return float(np.log(weights @ np.nan_to_num(abs(y - mixture.mean())) + TINY).mean())
    loss = -float(weights @ mixture.log_prob(y))
    return loss if data.encoder.target.classes is None else float(np.log(loss + NEGLIGIBLE_LOSS))

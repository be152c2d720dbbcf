"""Two ways in which a blend's errors on new cases differ from its errors out of fold."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from jaxmlp.core import Splits
from jaxmlp.ensemble import (
    TINY,
    Data,
    Ensemble,
    OutOfFold,
    adjustment_of,
    choice_count,
    predictive_at,
    selection_bias,
    with_adjustment,
)
from jaxmlp.tabular.calibrate.learned_noise import LearnedNoise

# These constants were measured on tables of 20 to 600 rows: see docs/benchmarks.md.
HIDDEN_NATS, HIDDEN_CLASS_NATS = 0.155, 0.06  # by one unit of selection bias
MEASURED_CANDIDATES = 16  # more were not seen to hide more
AVERAGING_GAIN = 1.5  # see `_gain_from_averaging`
PROBED_ROWS = 2000
MEDIAN_SQUARE = 0.455  # of a standard Gaussian


def for_new_cases(ensemble: Ensemble, data: Data, splits: Splits, candidates: int) -> Ensemble:
    """With the optimism taken off its scores, and its noise narrowed by what averaging gains.

    A plain average needs neither, since it gains about as much as its few choices flatter.
    """
    data, held_out, adjustment = data.for_scoring(), splits.validation > 0, adjustment_of(ensemble)
    if isinstance(adjustment, LearnedNoise):
        narrower = adjustment.scaled(
            data.likelihood, 1 / _gain_from_averaging(ensemble, data, splits)
        )
        ensemble = with_adjustment(ensemble, narrower)
    bias = selection_bias(data, held_out.any(axis=0), choice_count(held_out, blended=True))
    nats = HIDDEN_NATS if ensemble.classes is None else HIDDEN_CLASS_NATS
    # The best of n candidates is too good by an amount that grows as √log n.
    nats *= min(math.log(candidates, MEASURED_CANDIDATES), 1) ** 0.5
    optimism = nats * float(np.linalg.norm(bias))  # targets share the choices, and their bias
    return replace(
        ensemble, out_of_fold=less_optimism(cast(OutOfFold, ensemble.out_of_fold), optimism)
    )


def less_optimism(scores: OutOfFold, optimism: float) -> OutOfFold:
    log_prob, score = scores.log_prob - optimism, scores.score - optimism
    return replace(scores, optimism=optimism, log_prob=log_prob, score=score)


def _gain_from_averaging(ensemble: Ensemble, data: Data, splits: Splits) -> np.ndarray:
    """(targets,): one fold's members err so many times as much as all folds together do.

    It grows with the share of the squared error by which the folds differ. That is measured
    between the folds that trained on each row, so that its own target treats them all alike.
    """
    rows = np.flatnonzero(splits.validation.any(axis=0))
    rows = rows[:: -(-len(rows) // PROBED_ROWS)]
    offset = None if data.offset is None else data.offset[rows]
    predictive = predictive_at(ensemble, data.x[rows], offset, means_only=True)
    weighted = predictive.weights[..., None] * predictive.member_means() * len(splits)
    by_fold = weighted.reshape(-1, len(splits), *weighted.shape[1:]).sum(axis=0)
    unseen = (splits.estimation[:, rows, None] == 0) | np.isnan(data.y[rows])
    errors = np.ma.array(by_fold - np.nan_to_num(data.y[rows]), mask=unseen)
    ratios = np.ma.median(errors.var(axis=0) / (errors.mean(axis=0) ** 2 + TINY), axis=0)
    return np.sqrt(1 + AVERAGING_GAIN * np.minimum(MEDIAN_SQUARE * ratios.filled(0), 1))

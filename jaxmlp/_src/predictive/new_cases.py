"""Two ways in which errors on new cases differ from the out-of-fold errors that set the noise."""

from typing import cast

import numpy as np

from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.rescaled import Rescaled
from jaxmlp._src.predictive.ensemble import Ensemble, mixture_at
from jaxmlp._src.tables.data import Data

# How many fitted numbers the choices amount to, measured on 20 to 600 rows of several tables.
PLAIN, BLENDED = (1, 0.5), (6, 2.5)  # in all, and for each fold
FEW_CASES, MANY_CASES = 15, 500  # outside this range, the optimism was not seen to change
PROBED_ROWS = 2000
AVERAGING_GAIN, MOST_SHARE = 0.7, 0.5  # see `gain_from_averaging`


def fitted_numbers(held_out: np.ndarray, blended: bool) -> float:
    """Held-out rows also choose the best steps, and any blend. That is like fitting so many."""
    held_out = held_out[:, held_out.any(axis=0)]
    # Splits that overlap count as fewer.
    folds = min(1 / held_out.mean(), max(held_out.shape[1], FEW_CASES) / 2)
    in_all, per_fold = BLENDED if blended else PLAIN
    return in_all + per_fold * folds


def optimism(data: Data, held_out: np.ndarray, fitted: float) -> np.ndarray:
    """(targets,): the share by which the errors on the `held_out` rows are too small.

    As in Akaike's final prediction error, fitting k numbers to n cases hides about k / n of the
    scale.
    """
    effective = [data.effective_rows(held_out & ~np.isnan(y)) for y in data.y.T]
    cases = np.clip(effective, FEW_CASES, MANY_CASES)
    return fitted * (1 / cases - 1 / MANY_CASES)


def gain_from_averaging(ensemble: Ensemble, data: Data, splits: Splits) -> np.ndarray:
    """(targets,): the share by which all folds together err less than one fold's members do.

    If folds differ by a share B of the variance, averaging them takes B off, while their
    disagreement adds a part of B again: the scale should shrink by about 0.7 B. B is measured
    between the folds that trained on each row, so that its own target plays no part.
    """
    rows = np.flatnonzero(splits.validation.any(axis=0))
    rows = rows[:: -(-len(rows) // PROBED_ROWS)]
    mixture = mixture_at(ensemble, data.x[rows], None)
    noise = cast(Rescaled, mixture.likelihood)
    means = noise.base.mean(mixture.f).reshape(-1, len(splits), len(rows), data.y.shape[1])
    shares = ensemble.weights.reshape(-1, len(splits), 1, 1) * len(splits)
    by_fold = np.sum(shares * means, axis=0)
    unseen = np.broadcast_to(splits.estimation[:, rows, None] == 0, by_fold.shape)
    between = np.ma.array(by_fold, mask=unseen).var(axis=0).filled(0)
    share = np.mean(between / (noise.scale[0] ** 2 + mixture.disagreement()), axis=0)
    return AVERAGING_GAIN * np.minimum(share, MOST_SHARE)

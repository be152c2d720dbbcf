"""Two ways in which errors on new cases differ from the out-of-fold errors that set the noise."""

import numpy as np

from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.family import TINY
from jaxmlp._src.predictive.ensemble import Ensemble, mixture_at
from jaxmlp._src.tables.data import Data

# These constants were measured on tables of 20 to 600 rows: see docs/benchmarks.md.
PLAIN, BLENDED = (1, 0.5), (6, 2.5)  # the choices of a fit: in all, and for each fold
FEW_CASES, MANY_CASES = 15, 500  # outside this range, the luck was not seen to change
# What one unit of luck hides: a share of the noise's size, and nats for numbers and for classes.
HIDDEN_SIZE, HIDDEN_NATS, HIDDEN_CLASS_NATS = 0.23, 0.155, 0.06

PROBED_ROWS = 2000
MEDIAN_SQUARE = 0.455  # of a standard Gaussian
AVERAGING_GAIN = 1.5  # see `gain_from_averaging`


def choices(held_out: np.ndarray, blended: bool) -> float:
    """Held-out rows also choose the best steps, and any blend. That is like fitting so many."""
    held_out = held_out[:, held_out.any(axis=0)]
    # Splits that overlap count as fewer.
    folds = min(1 / held_out.mean(), max(held_out.shape[1], FEW_CASES) / 2)
    in_all, per_fold = BLENDED if blended else PLAIN
    return in_all + per_fold * folds


def luck(data: Data, held_out: np.ndarray, choices: float) -> np.ndarray:
    """(targets,). The best of several scores on n `held_out` rows is too good by about 1 / √n."""
    effective = [data.effective_rows(held_out & ~np.isnan(y)) for y in data.targets.T]
    return choices * (np.clip(effective, FEW_CASES, MANY_CASES) ** -0.5 - MANY_CASES**-0.5)


def optimism(data: Data, luck: np.ndarray) -> float:
    """The nats by which a blend's score is too high. Targets share the choices, and their luck."""
    nats = HIDDEN_NATS if data.schema.target.classes is None else HIDDEN_CLASS_NATS
    return nats * float(np.linalg.norm(luck))


def gain_from_averaging(ensemble: Ensemble, data: Data, splits: Splits) -> np.ndarray:
    """(targets,): one fold's members err so many times as much as all folds together do.

    It grows with the share of the squared error by which the folds differ. That is measured
    between the folds that trained on each row, so that its own target treats them all alike.
    """
    rows = np.flatnonzero(splits.validation.any(axis=0))
    rows = rows[:: -(-len(rows) // PROBED_ROWS)]
    offset = None if data.offset is None else data.offset[rows]
    mixture = mixture_at(ensemble, data.x[rows], offset, means_only=True)
    weighted = mixture.weights[..., None] * mixture.member_means() * len(splits)
    by_fold = weighted.reshape(-1, len(splits), *weighted.shape[1:]).sum(axis=0)
    unseen = (splits.estimation[:, rows, None] == 0) | np.isnan(data.y[rows])
    errors = np.ma.array(by_fold - np.nan_to_num(data.y[rows]), mask=unseen)
    ratios = np.ma.median(errors.var(axis=0) / (errors.mean(axis=0) ** 2 + TINY), axis=0)
    return np.sqrt(1 + AVERAGING_GAIN * np.minimum(MEDIAN_SQUARE * ratios.filled(0), 1))

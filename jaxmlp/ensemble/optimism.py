"""How much an out-of-fold score flatters, since the same cases also stopped and chose members."""

import numpy as np

from jaxmlp.ensemble.data import Data

# These constants were measured on tables of 20 to 600 rows: see docs/benchmarks.md.
PLAIN, BLENDED = (1, 0.5), (6, 2.5)  # the choices of a fit: in all, and for each fold
FEW_CASES, MANY_CASES = 15, 500  # outside this range, the bias was not seen to change
HIDDEN_SIZE = 0.23  # the share of the noise's size that one unit of selection bias hides
FLATTERING = 0.3  # the bias from which the summary mentions it


def choice_count(held_out: np.ndarray, blended: bool) -> float:
    """Held-out rows also choose the best steps, and any blend. That is like fitting so many."""
    held_out = held_out[:, held_out.any(axis=0)]
    # Splits that overlap count as fewer.
    folds = min(1 / held_out.mean(), max(held_out.shape[1], FEW_CASES) / 2)
    in_all, per_fold = BLENDED if blended else PLAIN
    return in_all + per_fold * folds


def selection_bias(data: Data, held_out: np.ndarray, choices: float) -> np.ndarray:
    """(targets,). The best of several scores on n `held_out` rows is too good by about 1 / √n."""
    effective = [data.effective_rows(held_out & ~np.isnan(y)) for y in data.targets.T]
    return choices * (np.clip(effective, FEW_CASES, MANY_CASES) ** -0.5 - MANY_CASES**-0.5)

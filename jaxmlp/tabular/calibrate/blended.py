"""Two ways in which a blend's errors on new cases differ from its errors out of fold."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from jaxmlp._util import trees
from jaxmlp.core import Splits
from jaxmlp.ensemble import (
    TINY,
    Ensemble,
    OutOfFold,
    Predictive,
    adjustment_of,
    choice_count,
    member_outputs,
    selection_bias,
    with_adjustment,
)
from jaxmlp.tabular.calibrate.learned_noise import LearnedNoise
from jaxmlp.tabular.read import TableData

# These constants were measured on tables of 20 to 600 rows: see docs/benchmarks.md.
HIDDEN_NATS, HIDDEN_CLASS_NATS = 0.155, 0.06  # by one unit of selection bias
MEASURED_CANDIDATES = 16  # more were not seen to hide more
AVERAGING_GAIN = 1.5  # see `_narrowed`
# Members that nearly interpolate their rows have a larger share there than they do on new rows.
LARGEST_SHARE = 0.4
SIZE_GROUPS = 4
LEAST_SPREAD = 0.2  # of their log sizes; where they differ less, the gain's slope fades out
PROBED_ROWS = 2000
MEDIAN_SQUARE = 0.455  # of a standard Gaussian


def for_new_cases(ensemble: Ensemble, data: TableData, splits: Splits, candidates: int) -> Ensemble:
    """With the optimism taken off its scores, and its noise narrowed by what averaging gains.

    A plain average needs neither, since it gains about as much as its few choices flatter.
    """
    data, held_out, adjustment = data.for_scoring(), splits.validation > 0, adjustment_of(ensemble)
    if isinstance(adjustment, LearnedNoise):
        ensemble = with_adjustment(ensemble, _narrowed(adjustment, ensemble, data, splits))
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


def _narrowed(
    noise: LearnedNoise, ensemble: Ensemble, data: TableData, splits: Splits
) -> LearnedNoise:
    """One fold's members err more than all folds together do, and most where the noise is least.

    That gain grows with the share of the squared error by which the folds differ. It is measured
    between the folds that trained on each row, so that its own target treats them all alike.
    """
    rows = np.flatnonzero(splits.validation.any(axis=0))
    rows = rows[:: -(-len(rows) // PROBED_ROWS)]
    x, y, offset = trees.take((data.x, data.warped(data.y), data.offset), rows)
    f = member_outputs(ensemble._members, x, offset)
    members = noise.means(Predictive(data.likelihood, f, ensemble.weights[:, None]), x)
    weighted = members.weights[..., None] * members.member_means() * len(splits)
    by_fold = weighted.reshape(-1, len(splits), *weighted.shape[1:]).sum(axis=0)
    unseen = (splits.estimation[:, rows, None] == 0) | np.isnan(y)
    errors = np.ma.array(by_fold - np.nan_to_num(y), mask=unseen)
    ratios = errors.var(axis=0) / (errors.mean(axis=0) ** 2 + TINY)

    coefficients = noise.coefficients.copy()
    parameters = noise.parameters(members, lambda nets: member_outputs(nets, x).mean(axis=0))
    for t, (log_sizes, *_) in enumerate(parameters):
        if noise.warps and noise.warps[t]:  # there a narrower tail would lower the mean
            continue
        # The log gain is taken to be linear in the log size, through its values in a few groups.
        groups = np.array_split(np.argsort(log_sizes, kind="stable"), min(SIZE_GROUPS, len(rows)))
        shares = [MEDIAN_SQUARE * np.ma.filled(np.ma.median(ratios[one, t]), 0) for one in groups]
        log_gains = np.log(1 + AVERAGING_GAIN * np.minimum(shares, LARGEST_SHARE)) / 2
        sizes = np.array([log_sizes[one].mean() for one in groups])
        slope = (sizes - sizes.mean()) @ log_gains / (len(sizes) * (sizes.var() + LEAST_SPREAD**2))
        coefficients[t, 0] *= 1 - slope
        coefficients[t, 0, 0] -= log_gains.mean() - slope * sizes.mean()
    return replace(noise, coefficients=coefficients)

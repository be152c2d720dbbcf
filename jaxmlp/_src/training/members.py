"""Giving each member its own value."""

import math

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.members import PerMember
from jaxmlp._src.base.types import ArrayLike


def per_member(values: ArrayLike, index: ArrayLike | None = None) -> PerMember:
    """Give member i the value `values[i]`, or `values[index[i]]`.

    It serves for step sizes and penalties, also inside a per-layer tuple; for hidden sizes and
    `scale` in `init`; and for x, y, `offset` and `sample_weight`, whose values then have a leading
    axis of data sets. Values are traced, so a sweep compiles once.

    >>> x, y = jm.noisy_sine(0)
    >>> optimizer = jm.gradient_descent(jm.per_member([0.1, 300.0]))
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=2), x, y, "gaussian", optimizer, steps=100)
    >>> [jm.Status(code).name for code in run.status]
    ['OUT_OF_STEPS', 'DIVERGED']
    """
    values = checks.numbers("values", values)
    if values.ndim == 0 or len(values) == 0:
        raise ValueError("per_member needs a list or array of values, one per member.")
    index = np.arange(len(values)) if index is None else np.asarray(index)
    are_ints = index.ndim == 1 and index.dtype.kind in "iu"
    if not (are_ints and np.isin(index, range(len(values))).all()):
        raise ValueError(f"index must hold one int from 0 to {len(values) - 1} for each member.")
    return PerMember(values, index.astype(np.int32))


def sweep(*settings: ArrayLike, starts: int = 1, folds: int = 1) -> tuple[PerMember, ...]:
    """Lay out a grid of settings × starts × folds, so that each setting meets every fold.

    Returns one `per_member` for each list of values. Folds vary fastest, then starts, then the
    last list. The number of members is the length of any result's `index`.

    >>> penalty, step_size = jm.sweep([0.1, 1.0], [0.01, 0.03], folds=2)
    >>> penalty.values[penalty.index].tolist()
    [0.1, 0.1, 0.1, 0.1, 1.0, 1.0, 1.0, 1.0]
    """
    lists = [per_member(values).values for values in settings]
    shape = (*map(len, lists), checks.count("starts", starts), checks.count("folds", folds))
    checks.fits_in_memory(16 * len(shape) * math.prod(shape), "This sweep", "Use fewer values.")
    return tuple(per_member(values, i.ravel()) for values, i in zip(lists, np.indices(shape)))

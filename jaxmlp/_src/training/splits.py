"""Splits that are made on the host, and the check of the user's own."""

import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.groups import check_splits_fit, read_groups
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Key, TableLike
from jaxmlp._src.core.splits import Splits


def checked_splits(splits: Splits, cases: int) -> Splits:
    """`splits` as (S, cases) NumPy weights."""
    if not isinstance(splits, Splits):
        raise TypeError("splits must be a Splits, such as folds(key, cases, 4) returns.")
    parts = []
    for name in ("estimation", "validation"):
        part = np.atleast_2d(checks.numbers(f"splits.{name}", getattr(splits, name)))
        if part.shape != (len(splits), cases):
            raise ValueError(
                f"splits.{name} must hold a weight for every case, shape {(len(splits), cases)}, "
                f"not {part.shape}. Make the splits for {cases} cases."
            )
        for number, weights in enumerate(part):
            checks.case_weights(f"splits.{name}[{number}]", weights, cases)
        parts.append(part)
    return Splits(*parts)


def bootstrap(key: Key, cases: int, count: int, *, groups: TableLike = None) -> Splits:
    """Resamples of the cases or groups, (count, cases). Those not drawn validate.

    >>> jm.bootstrap(0, 100, 2).estimation.sum(axis=1).tolist()
    [100.0, 100.0]
    """
    cases, count = checks.count("cases", cases), checks.count("count", count)
    check_splits_fit(count, cases)
    grouped = read_groups(cases, None, groups)
    if len(grouped) < 2:
        raise ValueError("bootstrap needs at least two cases, or two groups.")
    rng = generator(key, "splits")
    resamples: list[np.ndarray] = []
    while len(resamples) < count:
        drawn = np.bincount(rng.integers(len(grouped), size=len(grouped)), minlength=len(grouped))
        if not drawn.all():  # or nothing would be left to validate on
            resamples.append(drawn[grouped.of_case])
    estimation = np.array(resamples, np.float32)
    return Splits(estimation, (estimation == 0).astype(np.float32))


def time_folds(cases: int, count: int, *, gap: int = 0) -> Splits:
    """Splits, (count, cases), for cases in time order: each validates on the stretch after its own.

    The cases are cut into count + 1 stretches. The last `gap` cases before each validation
    stretch are left out.

    >>> jm.time_folds(6, 2).validation.astype(int).tolist()
    [[0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]]
    """
    cases, count = checks.count("cases", cases), checks.count("count", count)
    check_splits_fit(count, cases)
    edges = (np.arange(1, count + 2) * cases // (count + 1))[:, None]
    if edges[0, 0] <= checks.count("gap", gap, 0):
        raise ValueError(f"{cases} cases are too few for {count} folds with a gap of {gap}.")
    time = np.arange(cases)
    estimation = time < edges[:-1] - gap
    validation = (edges[:-1] <= time) & (time < edges[1:])
    return Splits(estimation.astype(np.float32), validation.astype(np.float32))

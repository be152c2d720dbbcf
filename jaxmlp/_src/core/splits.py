"""Dividing the cases: those for estimation give the gradient, and those for validation stop it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.groups import Groups, balanced_folds, read_groups
from jaxmlp._src.base.keys import random_bits
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array, Key, Numeric, TableLike


@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class Splits:
    """S divisions of the cases, as weights. Member i uses split i % S. A pytree.

    Attributes:
        estimation: (S, cases), each case's weight in the gradient.
        validation: (S, cases), each case's weight in the score that stops training.

    Booleans will do, and so will shape (cases,) for a single split. `splits[i]` is split i.

    >>> late = np.arange(10) >= 7
    >>> jm.Splits(~late, late)
    Splits(1 of 10 cases)
    """

    estimation: Array
    validation: Array

    def __len__(self) -> int:
        return len(self.estimation) if np.ndim(self.estimation) > 1 else 1

    def __getitem__(self, index: Numeric | slice) -> "Splits":
        xp, sides = numpy_for(self.estimation, index), (self.estimation, self.validation)
        return Splits(*(xp.atleast_2d(side)[index] for side in sides))

    def __iter__(self) -> Iterator["Splits"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Splits({len(self)} of {np.shape(self.estimation)[-1]} cases)"


def folds(
    key: Key, cases: int, count: int, *, stratify: TableLike = None, groups: TableLike = None
) -> Splits:
    """S-fold splits, of shape (count, cases): each case validates exactly once. Pure.

    Args:
        stratify: (cases,) class labels, spread evenly over the folds.
        groups: (cases,) labels. A group stays in one fold, so folds may differ in size.

    >>> jm.folds(0, 10, 4).validation.sum(axis=1).tolist()
    [3.0, 3.0, 2.0, 2.0]
    """
    cases, count = checks.count("cases", cases), checks.count("The number of folds", count, 2)
    grouped = read_groups(cases, stratify, groups, count)
    if grouped.counts is None:
        fold_of_place = np.arange(cases) % count  # dealt in turn, like cards
    else:
        fold_of_place = balanced_folds(grouped.counts, count)
    return _shuffled(key, grouped, fold_of_place == np.arange(count)[:, None])


def holdout(
    key: Key,
    cases: int,
    fraction: float = 0.2,
    *,
    stratify: TableLike = None,
    groups: TableLike = None,
) -> Splits:
    """One split, (1, cases), that validates on `fraction` of the cases or groups. See `folds`.

    >>> int(jm.holdout(0, 100, 0.25).validation.sum())
    25
    """
    grouped = read_groups(checks.count("cases", cases), stratify, groups)
    held = round(checks.fraction("fraction", fraction) * len(grouped))
    if not 0 < held < len(grouped):
        raise ValueError(f"fraction={fraction} of {len(grouped)} leaves one of the two sets empty.")
    evenly_spaced = ((np.arange(held) + 0.5) * len(grouped) / held).astype(int)
    return _shuffled(key, grouped, np.isin(np.arange(len(grouped)), evenly_spaced)[None])


def _shuffled(key: Key, groups: Groups, validates: np.ndarray) -> Splits:
    """Line the groups up by stratum, at random within each. `validates` is (S, places in line)."""
    bits = random_bits(key, "splits", len(groups))
    xp = numpy_for(bits, groups.strata)
    place = xp.argsort(xp.lexsort((bits, groups.strata)))
    validation = xp.asarray(validates, np.float32)[:, place[groups.of_case]]
    return Splits(1 - validation, validation)

"""Dividing the cases: those for estimation give the gradient, and those for validation stop it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxmlp._util import (
    Array,
    Key,
    Numeric,
    TableLike,
    as_record,
    checks,
    generator,
    numpy_for,
    random_bits,
    trees,
)

MANY_CLASSES = 20  # with more, labels that are mostly unique are taken for a mistake
BYTES_PER_WEIGHT = 24  # for both sides of a split, and their copies


@as_record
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


@dataclass(frozen=True)
class Groups:
    """Cases that go to a fold together. Unless the user gives groups, each case is one."""

    of_case: np.ndarray  # (cases,)
    strata: Array  # (groups,): equal for groups that can swap folds and leave each as balanced
    counts: np.ndarray | None  # (groups, classes) of cases, in the order of the strata; or None

    def __len__(self) -> int:
        return len(self.strata)


def read_groups(cases: int, stratify: TableLike, groups: TableLike, folds: int = 1) -> Groups:
    """Warns if a class is too rare for so many `folds`."""
    check_splits_fit(folds, cases)
    if trees.is_traced(stratify) and groups is None:
        return Groups(np.arange(cases), _one_per_case("stratify", stratify, cases), None)
    if trees.is_traced(stratify, groups):
        raise TypeError("With groups, the labels cannot be traced. Close over them instead.")

    classes = np.zeros(cases, int) if stratify is None else label_codes("stratify", stratify, cases)
    if classes.max() >= max(cases / 2, MANY_CLASSES):
        raise ValueError("Most labels in stratify are unique. Pass classes, or bins of a number.")
    of_case = np.arange(cases) if groups is None else label_codes("groups", groups, cases)
    if (found := of_case.max() + 1) < folds:
        kind = "cases" if groups is None else "groups"
        raise ValueError(f"{folds} folds need {folds} {kind}, not {found}. Use fewer folds.")
    if np.bincount(classes).min() == 1:
        checks.warn(
            "The rarest class has 1 case, so one fold's members never see it. If its label is a "
            "slip, correct it."
        )
    if groups is None:
        return Groups(of_case, classes, None)

    counts = np.zeros((found, classes.max() + 1), np.int32)
    np.add.at(counts, (of_case, classes), 1)
    # Groups with the same commonest class lie together, so that a holdout can space them evenly.
    strata = np.unique(np.c_[counts.argmax(axis=1), counts], axis=0, return_inverse=True)[1].ravel()
    return Groups(of_case, strata, counts[np.argsort(strata)])


def check_splits_fit(splits: int, cases: int) -> None:
    size = BYTES_PER_WEIGHT * splits * cases
    checks.fits_in_memory(size, f"{splits:,} splits of {cases:,} cases", "Use fewer.")


def label_codes(name: str, labels: TableLike, cases: int) -> np.ndarray:
    labels = np.asarray(_one_per_case(name, np.asarray(labels), cases))
    labels = labels.astype(str) if labels.dtype == object else labels
    return np.unique(labels, return_inverse=True)[1]


def _one_per_case(name: str, labels: TableLike, cases: int) -> Array:
    shape = np.shape(labels)  # type: ignore[call-overload, arg-type]
    if shape not in ((cases,), (cases, 1)):
        raise ValueError(f"{name} must have one label per case, ({cases},), not {shape}.")
    return labels.ravel()  # type: ignore[attr-defined]


def balanced_folds(counts: np.ndarray, folds: int) -> np.ndarray:
    """The fold of each group: largest first, each joins the fold that has least of its classes."""
    shares = counts / counts.sum(axis=0)
    filled, fold = np.zeros((folds, counts.shape[1])), np.empty(len(counts), int)
    for group in np.argsort(-counts.sum(axis=1), kind="stable"):
        fold[group] = np.lexsort((filled.sum(axis=1), filled @ shares[group]))[0]
        filled[fold[group]] += shares[group]
    return fold


def _shuffled(key: Key, groups: Groups, validates: np.ndarray) -> Splits:
    """Line the groups up by stratum, at random within each. `validates` is (S, places in line)."""
    bits = random_bits(key, "splits", len(groups))
    xp = numpy_for(bits, groups.strata)
    place = xp.argsort(xp.lexsort((bits, groups.strata)))
    validation = xp.asarray(validates, np.float32)[:, place[groups.of_case]]
    return Splits(1 - validation, validation)

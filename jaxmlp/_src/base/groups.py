"""Labels that tie cases together, or that folds must share evenly."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array, TableLike

MANY_CLASSES = 20  # with more, labels that are mostly unique are taken for a mistake
BYTES_PER_WEIGHT = 24  # for both sides of a split, and their copies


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
    shape = np.shape(labels)  # type: ignore[call-overload]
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

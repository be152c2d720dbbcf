"""From probabilities to decisions, and how well the probabilities rank two classes."""

from typing import Any

import numpy as np

from jaxmlp._util import Array, checks, listing


def read_costs(costs: Any, classes: np.ndarray | None) -> np.ndarray:
    """(true class, predicted class). A dataframe that has the labels is read by them."""
    if classes is None:
        raise ValueError("costs is for classes. For numbers, unequal costs call for a quantile.")
    labels = classes.tolist()
    if hasattr(costs, "loc") and set(costs.index) == set(labels) == set(costs.columns):
        costs = costs.reindex(index=labels, columns=labels)
    matrix = checks.numbers("costs", costs)
    if matrix.shape != (len(labels), len(labels)):
        raise ValueError(
            f"costs must have shape {(len(labels), len(labels))}, not {matrix.shape}: a row for "
            f"each true class, and a column for each predicted one, in the order {listing(labels)}."
        )
    checks.finite("costs", matrix, "Use a large finite cost.")
    return matrix


def cheapest(costs: np.ndarray, probabilities: Array, targets: int) -> Array:
    """(cases, targets): the codes of the classes with the least expected cost."""
    if targets == 1:
        return (probabilities @ costs).argmin(axis=1)[:, None]
    extra_if_false, extra_if_true = costs[:, 1] - costs[:, 0]
    return (probabilities * extra_if_true + (1 - probabilities) * extra_if_false < 0).astype(int)


def ranking_scores(
    chances: np.ndarray, happened: np.ndarray, weights: np.ndarray
) -> tuple[float, float] | tuple[None, None]:
    """The area under the ROC curve, and the average precision. Equal chances share a threshold."""
    _, threshold = np.unique(-chances, return_inverse=True)
    hits, misses = (np.bincount(threshold, weights * (happened == code)) for code in (1, 0))
    if not (hits.any() and misses.any()):
        return None, None
    hits_so_far = np.cumsum(hits)
    auc = misses @ (hits_so_far - hits / 2) / (hits.sum() * misses.sum())
    return float(auc), float(hits @ (hits_so_far / np.cumsum(hits + misses)) / hits.sum())

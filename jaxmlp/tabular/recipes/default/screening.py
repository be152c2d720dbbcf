"""Screening: which inputs a sparse linear model of the target finds useful."""

import numpy as np
from scipy import special

from jaxmlp._util import spaced_rows
from jaxmlp.ensemble import effective_rows
from jaxmlp.tabular.read import TableData

# These bound the time that screening takes, and the first also the columns of target encoding.
MOST_RESPONSES = 4  # targets or classes
MOST_SELECTED = 48  # inputs
MOST_VALUES = 2**21  # of x that one selection reads; a larger table is thinned
THINNED_ROWS = 1000  # however wide the table, thinning aims at no fewer
FALSE_SELECTIONS = 0.01  # the chance that `sparse_slopes` chooses any of the useless inputs

# An input with less than this fraction of its sum of squares left is nearly collinear with those
# chosen. Dividing by less would magnify rounding errors.
COLLINEARITY_FLOOR = 1e-4
UNEXPLAINED_FLOOR = 1e-6  # the same, for a response that is fitted almost exactly


def responses_of(data: TableData) -> np.ndarray:
    """(cases, responses): the target as a few centred real columns, for linear methods.

    For classes these are indicators of the commonest. What the offset predicts is subtracted.
    """
    y, columns = data.responses(MOST_RESPONSES)
    if data.offset is not None:
        f = data.first_outputs() + data.offset
        y = y - data.likelihood.mean(f[None])[0][:, columns]
    return np.nan_to_num(y - np.nanmean(y, axis=0))


def screened(
    data: TableData, estimation: np.ndarray, columns: np.ndarray, responses: np.ndarray
) -> np.ndarray:
    """The inclusion probabilities of these `columns`, from one split's `estimation` rows."""
    x, y, weights = thinned(data, estimation * data.weights, columns, responses)
    return inclusion_probabilities(x, y, weights, data.encoder.encoding.measured)


def thinned(
    data: TableData, weights: np.ndarray, columns: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These `columns` of x, y and the `weights`, in as many rows with any weight as time allows."""
    rows = np.flatnonzero(weights)
    rows = rows[spaced_rows(len(rows), len(columns), MOST_VALUES, THINNED_ROWS)]
    return data.x[rows][:, columns], y[rows], weights[rows]


def inclusion_probabilities(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, measurements: int
) -> np.ndarray:
    """(inputs,): roughly the chance that each input belongs in a sparse linear model of y.

    The first `measurements` inputs may also enter by their absolute value, so that an effect in
    the shape of a U counts.
    """
    inputs = x.shape[1]
    candidates = _centred_and_weighted(np.c_[x, abs(x[:, :measurements])], weights)
    y = _centred_and_weighted(y, weights)
    y = y / (np.linalg.norm(y, axis=0) + 1e-12)

    # A useless candidate's score is about χ², with one degree of freedom for each response.
    # This is roughly the largest of so many such scores.
    threshold = y.shape[1] + 2 * np.log(candidates.shape[1] + 1)
    chosen, scores = _forward_selection(candidates, y, threshold, effective_rows(weights))
    # A score is about twice a log likelihood ratio, so half its excess serves as log odds.
    probabilities = special.expit((scores - threshold) / 2)
    probabilities[chosen] = 1

    by_value = probabilities[:inputs]
    by_absolute_value = np.pad(probabilities[inputs:], (0, inputs - measurements))
    return np.maximum(by_value, by_absolute_value)


def sparse_slopes(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(inputs,): least squares for one response, on those inputs that are more than chance."""
    x, y = _centred_and_weighted(x, weights), _centred_and_weighted(y[:, None], weights)
    threshold = special.chdtri(1, FALSE_SELECTIONS / x.shape[1])
    rows, slopes = effective_rows(weights), np.zeros(x.shape[1])
    chosen, _ = _forward_selection(x, y / (np.linalg.norm(y) + 1e-12), threshold, rows)
    slopes[chosen] = np.linalg.lstsq(x[:, chosen], y[:, 0])[0]
    return slopes


def _centred_and_weighted(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Ordinary least squares on the result is weighted least squares with an intercept."""
    columns = columns.astype(float)
    columns -= weights @ columns / weights.sum()
    columns *= np.sqrt(weights / weights.mean())[:, None]
    return columns


def _forward_selection(
    x: np.ndarray, y: np.ndarray, threshold: float, rows: float
) -> tuple[list[int], np.ndarray]:
    """The columns of x that are chosen, and the score of each column given those.

    A score is the degrees of freedom times the squared partial correlation, summed over the
    columns of y, which have length 1. The best column is added until it scores below `threshold`.
    """
    # These three describe what is left of x and y once the chosen columns are projected out.
    x_dot_y = x.T @ y
    x_squares = np.einsum("ci,ci->i", x, x)
    y_squares = np.ones(y.shape[1])
    floor = COLLINEARITY_FLOOR * x_squares + 1e-12
    # The coordinates of every column along the orthonormal directions so far (Gram-Schmidt).
    coordinates = np.zeros((0, x.shape[1]))
    chosen: list[int] = []
    while True:
        explained = x_dot_y**2 / np.maximum(x_squares, floor)[:, None]
        squared_correlations = explained / np.maximum(y_squares, UNEXPLAINED_FLOOR)
        scores = (rows - len(chosen)) * squared_correlations.sum(axis=1)
        best = int(np.argmax(scores))
        if scores[best] < threshold or len(chosen) == MOST_SELECTED:
            return chosen, scores
        chosen.append(best)

        # What is left of the best column is the next direction. Project it out of x and y.
        length = np.sqrt(max(x_squares[best], floor[best]))
        x_along = (x[:, best] @ x - coordinates[:, best] @ coordinates) / length
        y_along = x_dot_y[best] / length
        x_dot_y = x_dot_y - np.outer(x_along, y_along)
        x_squares = x_squares - x_along**2
        y_squares = y_squares - y_along**2
        coordinates = np.vstack([coordinates, x_along])

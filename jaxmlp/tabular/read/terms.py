"""The terms of a linear model of a table: what each of its coefficients is for."""

import numpy as np

from jaxmlp.ensemble import privacy
from jaxmlp.tabular.read.columns import Column
from jaxmlp.tabular.read.encoding import Encoding, columns_of_inputs, to_inputs
from jaxmlp.tabular.read.packed import Inputs

DAYS = 146_097  # 400 years: whole weeks too, so that a date's cycles cancel, and its trend remains
VANISHING = 1e-30  # and not 0, since every row may have such a gap


def _level_names(column: Column) -> list[str]:
    are_text = column.levels.dtype.kind == "U"
    return [
        f"{column.name} = {v if are_text else str(v).removesuffix('.0')}" for v in column.levels
    ]


def reference_levels(encoding: Encoding) -> list[str]:
    """Those that have no term, since the other levels of their column are measured against them."""
    return [_level_names(column)[0] for column in encoding.columns if column.kind == "category"]


def rare_gap_inputs(encoding: Encoding, x: Inputs) -> dict[str, int]:
    """For each column with fewer gaps than the minimum count, the input that marks them."""
    last_input = {column: i for i, column in enumerate(columns_of_inputs(encoding).tolist())}
    marks = {column.name: last_input[i] for i, column in enumerate(encoding.columns) if column.gaps}
    counts = np.sum(x[:, np.array(list(marks.values()), int)] > 0, axis=0)
    return {name: marks[name] for name, count in zip(marks, counts) if count < privacy.MIN_COUNT}


def without_rare_gaps(weights: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Weights for the means and sds of a linear model, in which rows with a rare gap vanish.

    Its coefficients hardly depend on those rows. Means that did would show them by the difference.
    """
    gaps = np.isnan(numbers)
    is_rare = gaps[:, gaps.sum(axis=0) < privacy.MIN_COUNT].any(axis=1)
    return np.where(is_rare, VANISHING * weights, weights)


def _terms(column: Column, step: float) -> tuple[float, list[tuple[str, float, float]]]:
    """A column's baseline; and for each term a name, a value, and how many units away that is."""
    name, baseline, terms = column.name, 0.0, []
    if column.kind == "category":
        baseline = column.codes[0]
        terms = [(level, code, 1.0) for level, code in zip(_level_names(column), column.codes)][1:]
    elif column.kind == "date":
        terms = [(f"{name}, per day", DAYS * 86_400.0, DAYS)]
    elif column.kind == "number":
        terms = [(name, step, step)]
    if column.gaps:
        terms.append((f"{name} is missing", np.nan, 1.0))
    return baseline, terms


def terms_of(encoding: Encoding) -> tuple[list[str], np.ndarray]:
    """See `Encoder.terms`. Each column is moved from its baseline, so that any encoding serves."""
    # A number moves by about its own size, since a step of 1 may be lost in rounding.
    steps, own = np.ones(len(encoding.columns)), encoding.measurement_inputs
    sds = 1 / np.where(encoding.gain[own], encoding.gain[own], 1)
    steps[encoding.measurement_columns] = abs(encoding.centre[own]) + sds
    baselines, by_column = zip(*map(_terms, encoding.columns, steps))
    terms = [(i, *term) for i, terms in enumerate(by_column) for term in terms]
    numbers, units = np.tile(np.array(baselines, float), (len(terms) + 1, 1)), np.ones(len(terms))
    for row, (column, _, value, distance) in enumerate(terms):
        numbers[row + 1, column], units[row] = value, distance
    inputs = np.c_[to_inputs(encoding, numbers), np.ones(len(numbers))]
    inputs[1:] = (inputs[1:] - inputs[0]) / units[:, None]
    return ["(intercept)", *(str(name) for _, name, _, _ in terms)], inputs

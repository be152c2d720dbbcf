"""The terms of a linear model of a table: what each of its coefficients is for."""

import numpy as np

from jaxmlp.tabular.read.columns import Column
from jaxmlp.tabular.read.encoding import Encoding, to_inputs

DAYS = 146_097  # 400 years: whole weeks too, so that a date's cycles cancel, and its trend remains


def _terms(column: Column) -> tuple[float, list[tuple[str, float, float]]]:
    """A column's baseline; and for each term a name, a value, and how many units away that is."""
    name, baseline, terms = column.name, 0.0, []
    if column.kind == "category":
        labels = [str(v).removesuffix(".0") for v in column.levels]
        labels = column.levels.tolist() if column.levels.dtype.kind == "U" else labels
        baseline = column.codes[0]
        terms = [(f"{name} = {a}", code, 1.0) for a, code in zip(labels[1:], column.codes[1:])]
    elif column.kind == "date":
        terms = [(f"{name}, per day", DAYS * 86_400.0, DAYS)]
    elif column.kind == "number":
        terms = [(name, 1.0, 1.0)]
    if column.gaps:
        terms.append((f"{name} is missing", np.nan, 1.0))
    return baseline, terms


def terms_of(encoding: Encoding) -> tuple[list[str], np.ndarray]:
    """See `Encoder.terms`. Each column is moved from its baseline, so that any encoding serves."""
    baselines, by_column = zip(*map(_terms, encoding.columns))
    terms = [(i, *term) for i, terms in enumerate(by_column) for term in terms]
    numbers, units = np.tile(np.array(baselines, float), (len(terms) + 1, 1)), np.ones(len(terms))
    for row, (column, _, value, distance) in enumerate(terms):
        numbers[row + 1, column], units[row] = value, distance
    inputs = np.c_[to_inputs(encoding, numbers), np.ones(len(numbers))]
    inputs[1:] = (inputs[1:] - inputs[0]) / units[:, None]
    return ["(intercept)", *(str(name) for _, name, _, _ in terms)], inputs

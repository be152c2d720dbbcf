"""The coefficients of an average of linear models, in the user's units."""

from dataclasses import dataclass

import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array
from jaxmlp._src.base.varied import sum_over_inputs
from jaxmlp._src.core.network import Network
from jaxmlp._src.predictive.extrapolation import FARTHEST
from jaxmlp._src.tables.columns import Column
from jaxmlp._src.tables.encoding import to_inputs
from jaxmlp._src.tables.schema import Schema

DAYS = 146_097  # 400 years: whole weeks too, so that a date's cycles cancel, and its trend remains


def output_names(schema: Schema) -> list[str]:
    """What the coefficients add up to, for each output that is shown."""
    target = schema.target
    if target.classes is not None and len(target.names) == 1 and not schema.family.is_ordered:
        return [f"coefficient (log odds of {label})" for label in target.classes[1:]]
    scale = schema.family.link_name
    if len(target.names) == 1:
        return [f"coefficient ({scale})" if scale else "coefficient"]
    return [f"coefficient ({scale or 'mean'} of {name})" for name in target.names]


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


def term_names(schema: Schema) -> list[str]:
    terms = (term for column in schema.encoding.columns for term in _terms(column)[1])
    return ["(intercept)", *(name for name, _, _ in terms)]


def term_inputs(schema: Schema) -> np.ndarray:
    """(terms, inputs + 1): the matrix that turns weights and a bias into coefficients.

    It is found by moving one column at a time from its baseline, so that any encoding serves.
    """
    baselines, by_column = zip(*map(_terms, schema.encoding.columns))
    terms = [(i, *term) for i, terms in enumerate(by_column) for term in terms]
    numbers, units = np.tile(np.array(baselines, float), (len(terms) + 1, 1)), np.ones(len(terms))
    for row, (column, _, value, distance) in enumerate(terms):
        numbers[row + 1, column], units[row] = value, distance
    inputs = np.c_[to_inputs(schema.encoding, numbers), np.ones(len(numbers))]
    inputs[1:] = (inputs[1:] - inputs[0]) / units[:, None]
    return inputs


def coefficients(schema: Schema, nets: Network, weights: Array) -> dict[str, Array]:
    inputs = term_inputs(schema)
    slopes, bias = (
        np.tensordot(weights, np.asarray(p[0], float), 1) for p in (nets.weights, nets.biases)
    )
    f = schema.family.contrasts(inputs @ np.vstack([slopes, bias])) * schema.output_scale
    f[0] += schema.output_centre
    return by_term(term_names(schema), f)


def by_term(names: list[str], values: np.ndarray) -> dict[str, Array]:
    """From (terms, outputs): a number for each term, or an array if there are several outputs."""
    return dict(zip(names, values[:, 0].tolist() if values.shape[1] == 1 else values))


@trees.register
@dataclass(frozen=True, eq=False)
class Leverage:
    """How much the errors of a linear model's coefficients move its outputs."""

    roots: np.ndarray  # (targets, inputs + 1, directions), of each target's covariance

    def variance(self, x: Array) -> Array:
        """(cases, targets)."""
        slopes, intercepts = self.roots[:, :-1], self.roots[None, :, -1]

        def errors(x: Array, inputs: np.ndarray | slice) -> Array:
            """(cases, targets, directions)."""
            x = numpy_for(x).clip(x, -FARTHEST, FARTHEST)
            return (x[None] @ slopes[:, inputs]).swapaxes(0, 1)

        return ((sum_over_inputs(self, errors, x, slopes.shape[1]) + intercepts) ** 2).sum(axis=-1)

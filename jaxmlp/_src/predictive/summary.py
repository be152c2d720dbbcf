"""The lines that an ensemble prints."""

from typing import Any

import numpy as np

from jaxmlp._src.base.summary import listing
from jaxmlp._src.base.types import Array
from jaxmlp._src.base.weights import capped, effective_rows
from jaxmlp._src.predictive.coefficients import output_names
from jaxmlp._src.predictive.out_of_fold import OutOfFold
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.schema import Schema

MOST_OUTPUTS = 6  # whose coefficients are shown side by side


def table_facts(data: Data) -> dict[str, str]:
    """What the summary says of the training table, which an ensemble does not keep."""
    facts = {"rows": f"{data.rows.sum():,}"}
    if not data.rows.all():
        facts["rows"] += f" of {len(data.rows):,}"
        facts["left out"] = f"{np.sum(~data.rows):,} row(s) with no target, or a weight of 0"
    if data.copied and data.groups is not None:
        facts["rows"] += f", which are {len(np.unique(data.groups)):,} and their copies"
    weights = data.user_weights()
    if (weights != 1).any():
        facts["weights"] = f"from {weights.min():.4g} to {weights.max():.4g}"
    if data.schema.counted:
        facts["weights"] += f", read as counts of {weights.sum():,.0f} rows"
    return facts


def scoring_facts(data: Data) -> dict[str, str]:
    """How many rows the scores rest on, where unequal weights make them fewer."""
    weights = data.user_weights()
    if data.schema.counted or not np.ptp(weights):
        return {}
    limited = capped(weights)
    fact = f"{effective_rows(limited):,.0f}"
    if limited.max() < weights.max():
        fact += f", with weights capped at {limited.max():.4g}"
    return {"effective rows": fact}


def schema_facts(schema: Schema) -> dict[str, str]:
    target, columns, facts = schema.target, schema.encoding.columns, {}
    if target.names != tuple(map(str, range(len(target.names)))):
        facts["target"] = listing(target.names)
    facts["likelihood"] = schema.family.name
    if target.classes is not None:
        labels = list(map(str, target.classes.tolist()))
        facts["classes"] = " < ".join(labels) if schema.family.is_ordered else listing(labels)
    if schema.marks:
        facts[schema.family.marks] = "given" if schema.marks is True else schema.marks
    for role in ("offset", "exposure"):
        if source := getattr(schema, role):
            facts[role] = "an array" if source is True else source
    facts["inputs"] = f"{sum(c.kind != 'dropped' for c in columns):,} of {len(columns):,} columns"
    for note in sorted({column.note for column in columns} - {""}):
        noted = [column for column in columns if column.note == note]
        label = f"dropped ({note})" if noted[0].kind == "dropped" else note
        facts[label] = listing([column.name for column in noted])
    return facts


def score_facts(scores: OutOfFold, classes: bool) -> dict[str, str]:
    def beside(value: float, constant: float | None) -> str:
        return f"{value:.4g}" + ("" if constant is None else f" (a constant: {constant:.4g})")

    error = "error rate" if classes else "RMSE"
    facts = {"out-of-fold log probability": beside(scores.score, scores.constant_score)}
    if not np.isnan(scores.error):
        facts[f"out-of-fold {error}"] = beside(scores.error, scores.constant_error)
    if scores.auc is not None:
        facts["out-of-fold AUC"] = f"{scores.auc:.4f}"
        facts["out-of-fold average precision"] = f"{scores.average_precision:.4f}"
    if scores.coverage is not None and not classes:
        facts["out-of-fold coverage"] = f"{scores.coverage:.1%}, by 90% intervals"
    if scores.below is not None:
        shares = ", ".join(f"{share:.1%}" for share in scores.below)
        facts["out-of-fold quantiles"] = f"{shares} lie below the 5%, 50%, 95%"
    if scores.total is not None:
        facts["out-of-fold total"] = f"{scores.total:.1%} of the true one"
    if scores.flatters and not np.isnan(scores.error):
        facts["caution"] = f"the {error} flatters, since the same few rows chose the members"
    for number, warning in enumerate(scores.warnings, 1):
        facts["warning" if number == 1 else f"warning {number}"] = warning
    return facts


def coefficient_table(
    schema: Schema, terms: dict[str, Array] | None, errors: dict[str, Array] | None
) -> dict[str, Any] | None:
    names = output_names(schema)
    if not terms or len(names) > MOST_OUTPUTS:
        return None
    table: dict[str, Any] = {"term": list(terms)}
    for output, name in enumerate(names):
        table[name] = [np.ravel(value)[output] for value in terms.values()]
        if errors is not None:
            heading = "standard error" + (name.removeprefix("coefficient") if names[1:] else "")
            table[heading] = [np.ravel(error)[output] for error in errors.values()]
    return table

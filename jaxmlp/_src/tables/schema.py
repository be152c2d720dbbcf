"""What a model knows of its table, and how it reads later tables by that."""

from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_series

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.cases import as_offset
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array, TableLike
from jaxmlp._src.core.likelihood import Likelihood
from jaxmlp._src.likelihoods.family import Family, family_of
from jaxmlp._src.tables import target as targets
from jaxmlp._src.tables.distribution_shift import check_like_training
from jaxmlp._src.tables.encoding import (
    Encoding,
    flattened,
    match_columns,
    to_numbers,
)
from jaxmlp._src.tables.marks import read_marks
from jaxmlp._src.tables.offsets import check_exposure, per_case
from jaxmlp._src.tables.schema_tree import register_schema
from jaxmlp._src.tables.table import Table, read_table
from jaxmlp._src.tables.target import Target


@register_schema
@dataclass(frozen=True, eq=False)
class Schema:
    """How to read a table for a model."""

    encoding: Encoding
    target: Target
    likelihood: Likelihood  # on the network's scale
    offset: str | bool  # the offset's column; or whether there was one
    exposure: str | bool = False  # likewise
    sample_weight: str | bool = False  # likewise
    counted: bool = False  # whether those weights said how often each row was observed
    marks: str | bool = False  # the column of trials or censoring; or whether there were any

    @property
    def family(self) -> Family:
        return family_of(self.likelihood)

    @property
    def outputs(self) -> int:
        return self.family.output_count(len(self.target.names), self.target.classes)

    @property
    def output_scale(self) -> np.ndarray:
        """(targets,): from outputs on the network's scale to the user's, before `output_centre`."""
        return self.target.scale**0 if self.family.has_log_scale else self.target.scale

    @property
    def output_centre(self) -> np.ndarray:
        return np.log(self.target.scale) if self.family.has_log_scale else self.target.centre


def read_weights(argument: str, weights: TableLike, table: Table) -> np.ndarray:
    weights = None if weights is None else per_case(argument, weights, table)
    return checks.case_weights(argument, weights, table.cases)


def read_weights_again(schema: Schema, table: Table, weights: TableLike) -> np.ndarray:
    """If they are left out, from the column that `fit` took them from. A number means none."""
    fitted = schema.sample_weight
    if weights is None and fitted:
        if fitted not in table.columns:
            lacks = "" if fitted is True else f" from the column {fitted!r}, which x lacks"
            raise ValueError(
                f"The model was fitted with weights{lacks}, so pass sample_weight= here too "
                "(1 for none)."
            )
        weights = fitted
    if isinstance(weights, int | float):
        weights = np.full(table.cases, weights)
    return read_weights("sample_weight", weights, table)


def read_offset(
    schema: Schema,
    table: Table,
    offset: TableLike,
    exposure: TableLike,
    rows: np.ndarray | slice = slice(None),
) -> Array | None:
    """The offset plus the log of the exposure, on the network's scale: (cases, outputs).

    Either may be traced. One that is left out is read from the column that `fit` took it from.
    """
    if offset is None and exposure is None and not (schema.offset or schema.exposure):
        return None
    scale, plain = schema.output_scale, schema.family.plain.likelihood
    scale = numpy_for(scale).pad(scale, (0, schema.outputs - len(scale)), constant_values=1)[None]
    parts = []
    for argument, given, neutral in (("offset", offset, 0), ("exposure", exposure, 1)):
        fitted = getattr(schema, argument)
        if given is None and not fitted:
            continue
        if given is None and fitted not in table.columns:
            lacks = "" if fitted is True else f" from the column {fitted!r}, which x lacks"
            raise ValueError(
                f"The model was fitted with an {argument}{lacks}, so pass {argument}= here too "
                f"({neutral} for none)."
            )
        values: Array
        traced = trees.is_traced(given)
        if traced:
            values = jnp.asarray(given, float)
        else:
            values = per_case(argument, fitted if given is None else given, table)
        if argument == "exposure":
            values = _logged(schema.family, values, table.cases, rows)
        # Under jax.export the number of rows is a symbol, to which NumPy cannot broadcast.
        cases = table.cases if values.ndim or isinstance(table.cases, int) else 1
        parts.append(as_offset(cast(np.ndarray, values), cases, schema.outputs, plain)[rows])
        if not traced:
            checks.finite(argument, parts[-1])
    return sum(parts) / scale


def _logged(family: Family, exposure: Array, cases: int, rows: np.ndarray | slice) -> Array:
    logs = family.log_exposure(exposure)
    if exposure.shape not in ((), (cases,), (cases, 1)):
        raise ValueError(f"exposure must have shape ({cases},), not {exposure.shape}.")
    if isinstance(exposure, np.ndarray):
        check_exposure(exposure[rows] if exposure.ndim else exposure)
    return logs


def _is_row(encoding: Encoding, x: Any) -> bool:
    """Whether `x` is a pandas series that holds one case, by the names of the columns."""
    if not (encoding.named and is_pandas_series(x)):
        return False
    return len(encoding.columns) > 1 or encoding.columns[0].name in x.index


def read_inputs(schema: Schema, x: TableLike) -> tuple[Table, np.ndarray]:
    encoding = schema.encoding
    if encoding.shape:
        x = flattened(encoding, checks.numbers("x", x))
    elif _is_row(encoding, x):
        x = [dict(cast(Any, x).items())]
    table = match_columns(encoding, read_table("x", x, dtypes=False))
    numbers = to_numbers(encoding.columns, table)
    check_like_training(encoding.columns, table, numbers)
    return table, numbers


def read_y(
    schema: Schema, y: TableLike, table: Table, trials: TableLike = None, censored: TableLike = None
) -> np.ndarray:
    columns = targets.target_columns(schema.target, table.beside("y", y))
    marks = read_marks(schema, table, trials=trials, censored=censored)
    return targets.to_targets(schema.target, columns, schema.likelihood, marks)

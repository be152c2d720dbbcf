"""What a model knows of its table, and how it reads later tables by that."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from narwhals.stable.v2.dependencies import is_pandas_series

from jaxmlp._util import Array, TableLike, as_record, checks, listing
from jaxmlp.core import Likelihood
from jaxmlp.ensemble import ArrayEncoder, Encoder, Ensemble, Rows, Target, or_column
from jaxmlp.tabular.read.columns import Column
from jaxmlp.tabular.read.distribution_shift import check_like_training, check_precision
from jaxmlp.tabular.read.encoding import Encoding, match_columns, regenerated, to_inputs, to_numbers
from jaxmlp.tabular.read.schema_tree import register_schema
from jaxmlp.tabular.read.table import Table, read_table
from jaxmlp.tabular.read.target import target_columns, target_values
from jaxmlp.tabular.read.terms import terms_of
from jaxmlp.tabular.read.values import as_numbers


@as_record
@register_schema
@dataclass(frozen=True, eq=False)
class Schema(Encoder):
    """The encoder of a table."""

    encoding: Encoding
    target: Target
    likelihood: Likelihood
    offset: str | bool
    exposure: str | bool = False
    sample_weight: str | bool = False  # its column; or whether there was one
    counted: bool = False
    auxiliary: str | bool = False

    @property
    def case_shape(self) -> tuple[int, ...]:
        return self.encoding.shape or (len(self.encoding.columns),)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.encoding.columns)

    @property
    def codes(self) -> dict[str, dict[str, float]]:
        columns = (c for c in self.encoding.columns if c.levels.dtype.kind == "U")
        return {c.name: dict(zip(c.levels.tolist(), c.codes.tolist())) for c in columns}

    @property
    def width(self) -> int:
        return len(self.encoding.centre)

    @property
    def has_distances(self) -> bool:
        return not (self.encoding.shape or self.encoding.integers)

    def read(self, x: TableLike) -> tuple[Table, np.ndarray]:
        encoding = self.encoding
        if encoding.shape:
            x = self.flattened(checks.numbers("x", x))
        elif _is_row(encoding, x):
            x = [dict(cast(Any, x).items())]
        table = match_columns(encoding, read_table("x", x, dtypes=False))
        numbers = to_numbers(encoding.columns, table)
        check_like_training(encoding.columns, table, numbers)
        return table, numbers

    def read_numbers(self, argument: str, values: TableLike, rows: Rows) -> np.ndarray:
        return per_case(argument, values, _as_table(rows))

    def read_targets(self, y: TableLike, rows: Rows) -> np.ndarray:
        columns = target_columns(self.target, _as_table(rows).beside("y", y))
        return target_values(self.target, columns)

    def check_precision(self) -> None:
        check_precision(self.encoding)

    def inputs(self, numbers: Array) -> Array:
        return to_inputs(self.encoding, numbers)

    def regenerated(self, x: np.ndarray) -> np.ndarray:
        return regenerated(self.encoding, x)

    def terms(self) -> tuple[list[str], np.ndarray]:
        return terms_of(self.encoding)

    def summary_rows(self) -> dict[str, str]:
        columns = self.encoding.columns
        rows = {
            "inputs": f"{sum(c.kind != 'dropped' for c in columns):,} of {len(columns):,} columns"
        }
        for note in sorted({column.note for column in columns} - {""}):
            noted = [column for column in columns if column.note == note]
            label = f"dropped ({note})" if noted[0].kind == "dropped" else note
            rows[label] = listing([column.name for column in noted])
        return rows


def schema_of(ensemble: Ensemble) -> Schema:
    """Its encoder. One of arrays is described as a table whose columns are numbers."""
    encoder = ensemble._encoder
    if not isinstance(encoder, ArrayEncoder):
        return cast(Schema, encoder)
    names, shape = encoder.columns, encoder.x_shape if len(encoder.x_shape) > 1 else ()
    columns, ones = tuple(Column(name, "number") for name in names), np.ones(len(names))
    encoding = Encoding(
        columns, names, False, 0 * ones, ones, shape=shape, integers=encoder.integers
    )
    return Schema(encoding, encoder.target, encoder.likelihood, encoder.offset)


def _as_table(rows: Rows) -> Table:
    return rows if isinstance(rows, Table) else Table({}, rows.cases, named=False, flat=False)


def per_case(argument: str, value: TableLike, table: Table) -> np.ndarray:
    """Floats, from one number for all cases, a row for each, or the name of a column."""
    is_scalar = np.isscalar(value) or getattr(value, "ndim", None) == 0
    if is_scalar and not isinstance(value, str):
        return checks.numbers(argument, value)
    given = table.beside(argument, value)
    label = f"Column {value!r}" if isinstance(value, str) else argument
    columns = [as_numbers(label, given.column(name)) for name in given.columns]
    return columns[0] if given.flat else np.stack(columns, axis=1)


def read_weights(argument: str, weights: TableLike, table: Table) -> np.ndarray:
    weights = None if weights is None else per_case(argument, weights, table)
    return checks.case_weights(argument, weights, table.cases)


def read_weights_again(schema: Schema, table: Table, weights: TableLike) -> np.ndarray:
    """If they are left out, from the column that `fit` took them from. A number means none."""
    weights = or_column("sample_weight", weights, schema.sample_weight, table)
    if isinstance(weights, int | float):
        weights = np.full(table.cases, weights)
    return read_weights("sample_weight", weights, table)


def _is_row(encoding: Encoding, x: Any) -> bool:
    """Whether `x` is a pandas series that holds one case, by the names of the columns."""
    if not (encoding.named and is_pandas_series(x)):
        return False
    return len(encoding.columns) > 1 or encoding.columns[0].name in x.index

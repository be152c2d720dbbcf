"""Reading arrays, dataframes and records as named columns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.stable.v2.dependencies import is_pandas_dataframe

from jaxmlp._util import check_order, checks, listing
from jaxmlp.tabular.read.values import MAX_EXACT_INTEGER, Values, read_values

SEPARATORS = frozenset(";\t|,")  # of the columns in a file
FEW_ROWS = 8  # up to this many are quicker to read as Python objects than column by column
MAX_LISTED = 12  # column names in a message


class Table(NamedTuple):
    columns: dict[str, Any]  # not read until they are needed, since extra ones are ignored
    cases: int
    named: bool = True  # otherwise the names are "0", "1", ...
    flat: bool = False  # whether it came with one axis
    source: object = None  # the frame or series, whose rows may have labels
    bare: bool = False  # whether it is an array of numbers, such as JAX could trace
    shape: tuple[int, ...] = ()  # of one case, if it has several axes; its values are the columns

    def column(self, name: object) -> Values:
        return read_values(str(name), self.raw_column(name))

    def raw_column(self, name: object, purpose: str = "the model") -> Any:
        """The column as it came; or an error that says for what `purpose` it is needed."""
        if str(name) not in self.columns:
            names = listing(list(map(repr, self.columns)), MAX_LISTED)
            raise ValueError(
                f"x has no column {str(name)!r}, which {purpose} needs. "
                f"Its columns are {names}.{self.misread_hint()}"
            )
        return self.columns[str(name)]

    def misread_hint(self) -> str:
        """A sentence on how its file seems to have been read wrongly; or nothing."""
        names = list(self.columns)
        unnamed = sum(name.startswith(("Unnamed: ", "_duplicated_")) for name in names)
        mostly_unnamed = unnamed >= max(len(names) / 2, 2)
        if mostly_unnamed or (names and names[0].startswith("sep=")):
            return (
                " Its file seems to have lines above the header: skip them with skiprows= in "
                "pandas, or skip_rows= in polars."
            )
        if len(names) == 1 and SEPARATORS & set(names[0]):
            mark = max(sorted(SEPARATORS, reverse=True), key=names[0].count)
            return (
                f" Its file seems to be separated by {mark!r}: read it with sep={mark!r} in "
                f"pandas, or separator={mark!r} in polars."
            )
        return ""

    def beside(self, argument: str, data: object) -> "Table":
        """An argument with one row per case: values of its own, or the name of a column."""
        if isinstance(data, str):
            column = self.raw_column(data, argument)
            return Table({data: column}, self.cases, named=False, flat=True)
        other = read_table(argument, data)
        if other.cases != self.cases or not other.columns:
            raise ValueError(
                f"{argument} must have one row per row of x, {self.cases:,}, not {other.cases:,}."
            )
        check_order(x=self.source, **{argument: data})
        name = getattr(data, "name", None)
        if other.flat and isinstance(name, str) and name:
            return other._replace(columns={name: other.columns["0"]})
        return other


def has_names(data: Any) -> bool:
    """Whether `data` is something other than a dataframe that has named columns."""
    records = isinstance(data, list | tuple) and bool(data) and _is_record(data[0])
    fields = isinstance(data, np.ndarray | np.void) and bool(data.dtype.names)
    return records or fields or _is_record(data) or _is_arrow(data)


def _is_arrow(data: object) -> bool:
    """Such as a record batch, which narwhals reads only when asked to."""
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(data, arrow.RecordBatch | arrow.RecordBatchReader)


def read_table(argument: str, data: Any, *, dtypes: bool = True) -> Table:
    """Without `dtypes`, the result need not tell which columns are categoricals."""
    if is_pandas_dataframe(data):
        names = _names(argument, data.columns.tolist())
        if not dtypes and 0 < len(data) <= FEW_ROWS:
            rows = [data.iloc[0].tolist()] if len(data) == 1 else data.to_numpy(object).tolist()
            if _are_exact(rows):
                return Table(dict(zip(names, map(list, zip(*rows)))), len(data), source=data)
    if scipy.sparse.issparse(data):
        raise TypeError(f"{argument} is sparse. Pass {argument}.toarray().")
    frame = nw.from_native(_as_series(data), pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"{argument} is a lazy frame. Pass {argument}.collect(), or DuckDB's {argument}.df()."
        )
    if isinstance(frame, nw.Series):
        return Table({"0": frame}, len(frame), named=False, flat=True, source=data)
    if _is_arrow(data):
        frame = nw.from_arrow(data, backend="pyarrow")
    if isinstance(frame, nw.DataFrame):
        if not dtypes and 0 < len(frame) <= FEW_ROWS:
            records = frame.rows(named=True)
            if _are_exact(record.values() for record in records):
                return _from_records(argument, records)
        columns = dict(zip(_names(argument, frame.columns), frame.iter_columns()))
        return Table(columns, len(frame), source=data)
    if _is_record(data):
        return _from_mapping(argument, _as_mapping(data))
    if isinstance(data, list | tuple) and data and all(map(_is_record, data)):
        return _from_records(argument, list(map(_as_mapping, data)))
    return _from_array(argument, data)


def read_for_model(argument: str, data: Any) -> Table:
    """The user's own model also takes cases with several axes, such as images."""
    if len(getattr(data, "shape", ())) < 3:
        return read_table(argument, data)
    array = checks.numbers(argument, data)
    rows = array.reshape(len(array), math.prod(array.shape[1:]))
    return _from_array(argument, rows)._replace(shape=array.shape[1:])


def _as_series(data: Any) -> Any:
    """A categorical array, such as `pandas.cut` makes of an array, as a series with its order."""
    pandas, arrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas is not None and isinstance(data, pandas.Categorical | pandas.CategoricalIndex):
        return pandas.Series(data)
    is_dictionary = arrow is not None and isinstance(data, arrow.DictionaryArray)
    return arrow.chunked_array([data]) if is_dictionary else data


def _are_exact(rows: Iterable[Iterable[Any]]) -> bool:
    """As Python objects, large integers may have become floats, and durations lost nanoseconds."""
    return not any(
        abs(cell) >= MAX_EXACT_INTEGER if type(cell) is float else type(cell) is timedelta
        for row in rows
        for cell in row
    )


def _names(argument: str, labels: Sequence[object]) -> list[str]:
    names = list(map(str, labels))
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        raise ValueError(f"{argument} has two columns {repeated!r}. Rename one.")
    return names


def _is_record(row: object) -> bool:
    return isinstance(row, Mapping) or hasattr(row, "_asdict")


def _as_mapping(row: Any) -> Mapping[Any, Any]:
    return row if isinstance(row, Mapping) else row._asdict()


def _from_records(argument: str, rows: Sequence[Mapping[Any, Any]]) -> Table:
    """A name that only some rows have is missing in the others."""
    keys = list({key: None for row in rows for key in row})
    columns = ([row.get(key) for row in rows] for key in keys)
    return Table(dict(zip(_names(argument, keys), columns)), len(rows))


def _from_mapping(argument: str, data: Mapping[Any, Any]) -> Table:
    """One row; or whole columns, by name."""
    if not data or any(np.isscalar(v) or not hasattr(v, "__len__") for v in data.values()):
        return _from_records(argument, [data])
    parts = [read_table(f"Column {key!r}", column) for key, column in data.items()]
    for key, part in zip(data, parts):
        if not part.flat or part.cases != parts[0].cases:
            raise ValueError(f"Column {key!r} of {argument} must have shape ({parts[0].cases},).")
    check_order(**{f"{argument}[{key!r}]": column for key, column in data.items()})
    columns = dict(zip(_names(argument, list(data)), (part.columns["0"] for part in parts)))
    return Table(columns, parts[0].cases)


def _from_array(argument: str, data: Any) -> Table:
    # As objects, a list's numbers are not turned into text by the words beside them.
    listed = isinstance(data, list | tuple)
    array = data if np.ma.isMaskedArray(data) else np.asarray(data, object if listed else None)
    fields = array.dtype.names
    if fields and array.ndim < 2:
        array = array.reshape(-1)
        return Table({name: array[name] for name in fields}, len(array))
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{argument} must be a dataframe, or an array of shape (cases,) or (cases, columns); "
            f"not a {type(data).__name__} of shape {array.shape}."
        )
    flat = array.ndim == 1
    columns = {str(i): column for i, column in enumerate([array] if flat else array.T.copy())}
    return Table(columns, len(array), named=False, flat=flat, bare=array.dtype.kind in "fiu")

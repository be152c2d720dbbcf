"""From a table to a network's inputs, in two steps: to numbers, and then to scaled features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType

import numpy as np
from scipy import special

from jaxmlp._util import Array, Arrays, as_record, numpy_for
from jaxmlp.ensemble import MIN_COUNT
from jaxmlp.tabular.read.columns import Column, column_numbers, plain_numbers, quantile_of
from jaxmlp.tabular.read.generated import generated_features
from jaxmlp.tabular.read.levels import folded, grouped, index_in
from jaxmlp.tabular.read.lookups import Expansion, expanded
from jaxmlp.tabular.read.microaggregation import microaggregated
from jaxmlp.tabular.read.rounding import is_constant, rounding_error
from jaxmlp.tabular.read.table import Table

# Every indicator is divided by the sd of one that is on half of the time. Divided by its own sd,
# that of a rare level would be huge.
INDICATOR_SCALE = 0.5
# Decimals kept of sines and cosines, so that one which is always 0 but for rounding is constant.
CYCLE_DECIMALS = 8


@as_record
@dataclass(frozen=True, eq=False)
class Encoding:
    """Features are the measurements (numbers and dates), in order, and then the indicators."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]  # of all columns of the training table, those that are no inputs too
    named: bool
    centre: np.ndarray  # (features,); also what a missing or unknown value becomes
    gain: np.ndarray
    # (2, measurements): a second centre and gain, after asinh has drawn in the tails
    tails: np.ndarray | None = None
    # Columns whose level numbers follow the features, -1 if unknown. Whatever a model makes of
    # them with the help of y is its own, and so is learned inside its fold.
    coded: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()  # of one case, where a model takes more than one axis
    integers: bool = False  # whether the model takes them in place of floats
    expansion: Expansion | None = None
    predates_min_count: bool = False  # whether it was fitted by a release that had none
    min_count: int = MIN_COUNT  # the fewest rows of a level, or a pair of levels, that is learned

    @property
    def measured(self) -> int:
        """How many of the features are measurements."""
        return sum(map(_measurement_count, self.columns))

    @property
    def width(self) -> int:
        """How many inputs a member gets."""
        return len(self.centre) if self.expansion is None else self.expansion.width

    @property
    def used_columns(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if column.kind != "dropped"]

    @cached_property
    def measurement_columns(self) -> np.ndarray:
        return np.flatnonzero([column.is_measurement for column in self.columns]).astype(np.int32)

    @property
    def measurement_inputs(self) -> np.ndarray:
        """For each of those columns, the feature that is its own value."""
        return np.searchsorted(columns_of_inputs(self)[: self.measured], self.measurement_columns)

    @cached_property
    def learned_from(self) -> frozenset[int]:
        """The columns that the expansion reads."""
        if self.expansion is None or self.expansion.generated is None:
            return frozenset(self.coded)
        operands = self.expansion.generated.formulas[1:].ravel()
        return frozenset([*self.coded, *self.measurement_columns[operands].tolist()])


def _measurement_count(column: Column) -> int:
    """A column's own value, and the sine and cosine of each of its cycles."""
    return 1 + 2 * len(column.periods) if column.is_measurement else 0


def columns_of_inputs(encoding: Encoding) -> np.ndarray:
    """(features,): the number of the column that each comes from. Measurements come first."""
    counts = [(_measurement_count(c), len(shown_codes(c)) + c.gaps) for c in encoding.columns]
    columns = np.repeat(np.tile(np.arange(len(counts)), 2), np.transpose(counts).ravel())
    return columns if len(columns) else np.zeros(1, int)


def flattened(encoding: Encoding, x: Arrays) -> Arrays:
    if x.shape[1:] not in (encoding.shape, (len(encoding.columns),)):
        raise ValueError(f"Each case of x must have shape {encoding.shape}, not {x.shape[1:]}.")
    return x.reshape(x.shape[0], len(encoding.columns))


def match_columns(encoding: Encoding, table: Table) -> Table:
    """Dataframes match by name. Anything else matches by position."""
    if encoding.named and table.named:
        return _respelled(encoding.names, table)
    for names in (encoding.names, [column.name for column in encoding.columns]):
        if len(names) == len(table.columns):
            return table._replace(columns=dict(zip(names, table.columns.values())))
    fitted = len(encoding.columns)
    raise ValueError(
        f"x has {len(table.columns)} column(s), but the model was fitted on {fitted}. "
        f"It must have shape (cases, {fitted}), even for one case.{table.misread_hint()}"
    )


def _respelled(names: Sequence[str], table: Table) -> Table:
    """A column that is missing is taken from the only one that differs in case or spaces alone."""
    lacking = grouped(set(names) - set(table.columns), folded)
    if not lacking:
        return table
    spare = grouped(set(table.columns) - set(names), folded)
    found = {
        wanted[0]: table.columns[spare[key][0]]
        for key, wanted in lacking.items()
        if len(wanted) == len(spare.get(key, ())) == 1
    }
    return table._replace(columns=table.columns | found)


def to_numbers(columns: Sequence[Column], table: Table) -> np.ndarray:
    """(cases, columns) floats, with NaN for the missing, and 0 for dropped columns."""
    numbers = np.zeros((table.cases, len(columns)), order="F")
    for i, column in enumerate(columns):
        if column.kind == "dropped":
            continue
        cells = table.columns.get(column.name)
        if isinstance(cells, list) and (plain := plain_numbers(column, cells)):
            numbers[:, i] = plain
        else:
            numbers[:, i] = column_numbers(column, table.column(column.name), table.bare)
    return numbers


def shown_codes(column: Column) -> np.ndarray:
    """Those of a category's levels that have an indicator, in rising order."""
    return column.codes[slice(None) if column.shown is None else column.shown]


def _cycles(column: Column, values: Array, xp: ModuleType) -> list[Array]:
    """The sines and then the cosines of a date's cycles."""
    # Whole periods are subtracted first, or float32 would lose the phase.
    angles = [(values - p * xp.floor(values / p)) * (2 * np.pi / p) for p in column.periods]
    return [*map(xp.sin, angles), *map(xp.cos, angles)]


def _raw_features(columns: Sequence[Column], numbers: Array) -> Array:
    """The features before scaling, with NaN for the unknown."""
    xp = numpy_for(numbers)
    if columns and all(column.kind == "number" and not column.gaps for column in columns):
        return xp.array(numbers)  # a shortcut, for tables with thousands of them
    measurements, indicators = [], []
    for i, column in enumerate(columns):
        values = numbers[:, i : i + 1]
        if column.is_measurement:
            measurements += [values, *_cycles(column, values, xp)]
        if column.kind == "category":
            hot = values == xp.asarray(shown_codes(column)[None], values.dtype)
            known = hot.any(axis=1, keepdims=True)
            indicators.append(xp.where(known, hot.astype(values.dtype), np.nan))
        if column.gaps:
            indicators.append(xp.isnan(values).astype(values.dtype))
    # With nothing to learn from, a network still needs one input.
    return xp.concatenate(measurements + indicators or [xp.zeros_like(numbers[:, :1])], axis=1)


def to_inputs(encoding: Encoding, numbers: Array) -> Array:
    """(cases, features). NumPy stays in float64; anything else goes through JAX."""
    xp = numpy_for(numbers, encoding.centre)
    z = xp.asarray(_raw_features(encoding.columns, numbers))
    # In place, since allocating a copy of a large table takes longer than the arithmetic.
    z -= encoding.centre[None].astype(z.dtype)
    z *= encoding.gain[None].astype(z.dtype)
    z = xp.where(xp.isnan(z), 0.0, z)
    if encoding.tails is not None:
        centre, gain = encoding.tails[:, None].astype(z.dtype)
        tamed = (xp.arcsinh(z[:, : centre.size]) - centre) * gain
        z = xp.concatenate([tamed, z[:, centre.size :]], axis=1)
    if encoding.coded:
        levels = (index_in(encoding.columns[i].codes, numbers[:, i]) for i in encoding.coded)
        z = xp.concatenate([z, *(own.astype(z.dtype)[:, None] for own in levels)], axis=1)
    if encoding.expansion is not None:
        z = expanded(encoding.expansion, z, numbers[:, encoding.measurement_columns])
    z = z.reshape(z.shape[0], *encoding.shape) if encoding.shape else z
    return z.astype(np.int32) if encoding.integers else z


def regenerated(encoding: Encoding, x: np.ndarray) -> np.ndarray:
    """Inputs whose measurements were changed, with generated features that agree with them."""
    expansion = encoding.expansion
    if expansion is None or expansion.generated is None or encoding.tails is None:
        return x
    inputs = encoding.measurement_inputs
    (tamed_centre, tamed_gain), gain = encoding.tails[:, inputs], encoding.gain[inputs]
    z = np.sinh(x[:, inputs] / np.where(tamed_gain, tamed_gain, 1) + tamed_centre)
    measurements = z / np.where(gain, gain, 1) + encoding.centre[inputs]
    features = generated_features(expansion.generated, measurements)
    first = expansion.first_generated
    return np.hstack([x[:, :first], features, x[:, first + features.shape[1] :]])


def for_held_out_rows(encoding: Encoding) -> Encoding:
    """The encoding under which a split's members see nothing of the targets that it held out."""
    if encoding.expansion is None:
        return encoding
    lookups = tuple(
        lookup if lookup.by_split is None else replace(lookup, values=lookup.by_split)
        for lookup in encoding.expansion.lookups
    )
    return replace(encoding, expansion=replace(encoding.expansion, lookups=lookups))


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The weighted mean and sd of the values that are not NaN. A constant's sd is exactly 0."""
    seen = ~np.isnan(values)
    values, weights = values[seen], weights[seen]
    if is_constant(values):
        return values[0], 0.0
    total = weights.sum()
    mean = (values * weights).sum() / total
    unit = 2 ** np.floor(np.log2(np.ptp(values)))  # so that no square overflows or vanishes
    return mean, unit * np.sqrt((((values - mean) / unit) ** 2 * weights).sum() / total)


def robust_sd(values: np.ndarray) -> np.ndarray:
    """Of each column, from its median absolute deviation. `scipy.stats` is slow to import."""
    return np.nanmedian(abs(values - np.nanmedian(values, axis=0)), axis=0) / special.ndtri(0.75)


def _robust_moments(values: np.ndarray) -> tuple[float, float]:
    """About the median and the interquartile range. Neither is read off a single row.

    Where many values equal the median, as with mostly-zero counts, the scale comes from the
    smaller of the others, so that "none" and "a little" stay apart.
    """
    values = values[~np.isnan(values)]
    median = quantile_of(values, 0.5)
    distances = np.abs(values - median)
    off = distances[distances > rounding_error(values, abs(median))]
    if not len(off):
        return median, 0.0
    # With no ties this is twice the median distance. The more ties, the lower the quantile.
    half_range = quantile_of(microaggregated(off), 0.5 * len(off) / len(distances))
    return quantile_of(microaggregated(values), 0.5), 2 * half_range


def _centre_and_gain(pairs: list[tuple[float, float]]) -> np.ndarray:
    """(2, features), from each one's centre and scale. A constant gets the gain 0."""
    centre, scale = np.reshape(pairs, (-1, 2)).T
    return np.array([centre, np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)])


def learn_encoding(
    table: Table,
    columns: tuple[Column, ...],
    numbers: np.ndarray,
    weights: np.ndarray,
    scaling: str,
) -> Encoding:
    """How to scale the `numbers` of these `columns` of the training table.

    `scaling` is "none", "standard" or "robust", which also codes the categories of many levels.
    """
    if scaling == "none" and any(column.gaps and column.is_measurement for column in columns):
        raise ValueError("With standardize=False, x can have no missing numbers. Fill them in.")
    # A column at a time: together, the indicators may take a hundred times the table's memory.
    pairs, tails, shares = [], [], []
    for column, values in zip(columns, numbers.T):
        cycles = [cycle.round(CYCLE_DECIMALS) for cycle in _cycles(column, values, np)]
        for feature in [values, *cycles] if column.is_measurement else []:
            if scaling == "robust":
                pairs.append(_robust_moments(feature))
                tails.append(moments(_tamed(feature, *pairs[-1]), weights))
            else:
                pairs.append((0.0, 1.0) if scaling == "none" else moments(feature, weights))
        shares += _indicator_means(column, values, weights)
    # A lone level's indicator is always on. Off its centre, it differs from an unknown level's.
    pairs += [(share if share < 1 else 0.5, INDICATOR_SCALE) for share in shares]
    centre, gain = _centre_and_gain(pairs or [(0.0, INDICATOR_SCALE)])
    encoding = Encoding(columns, tuple(table.columns), table.named, centre, gain)
    if scaling != "robust":
        return encoding
    coded = tuple(i for i, column in enumerate(columns) if column.shown is not None)
    return replace(encoding, tails=_centre_and_gain(tails), coded=coded)


def _tamed(feature: np.ndarray, centre: float, scale: float) -> np.ndarray:
    z = (feature - centre) * (1 / scale if scale > 0 else 0)
    return np.arcsinh(np.where(np.isnan(z), 0, z))


def _indicator_means(column: Column, values: np.ndarray, weights: np.ndarray) -> list[float]:
    """A level's is its share of the rows whose level has an indicator."""
    means = []
    if column.kind == "category":
        shown = shown_codes(column)
        totals = np.bincount(index_in(shown, values) + 1, weights, len(shown) + 1)[1:]
        means += list(totals / totals.sum())
    if column.gaps:
        means.append(np.average(np.isnan(values), weights=weights))
    return means

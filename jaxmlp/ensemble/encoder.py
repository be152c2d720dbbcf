"""How an ensemble reads what users pass it. For arrays, that is the identity."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxmlp._util import (
    Array,
    Arrays,
    TableLike,
    as_record,
    check_order,
    checks,
    listing,
    numpy_for,
    trees,
)
from jaxmlp.core import Likelihood, as_inputs, as_targets
from jaxmlp.ensemble.target import Target, unscaled_target
from jaxmlp.likelihoods import LogScale, link_of


class Rows(Protocol):
    """A user's x, as far as the other arguments of a call depend on it."""

    @property
    def cases(self) -> int: ...

    @property
    def columns(self) -> Collection[str]:
        """Those that an argument may name."""

    @property
    def source(self) -> object:
        """What was passed, whose rows may have labels."""


class ArrayRows(NamedTuple):
    cases: int
    source: object = None
    columns: tuple[str, ...] = ()


class Encoder:
    """A pytree. It takes x to numbers, one for each column, and those to the members' inputs.

    These methods take arrays as they are. The encoder of a table overrides them.
    """

    target: Target
    likelihood: Likelihood  # on the model's scale
    # Each of these is the column that an argument was read from; or whether it was given.
    offset: str | bool
    exposure: str | bool = False
    auxiliary: str | bool = False  # trials or censoring
    counted: bool = False  # whether the weights said how often each row was observed

    @property
    def case_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(map(str, range(math.prod(self.case_shape))))

    @property
    def codes(self) -> dict[str, dict[str, float]]:
        return {}

    @property
    def width(self) -> int:
        """How many inputs the columns become, before any are derived from others."""
        return math.prod(self.case_shape)

    @property
    def has_distances(self) -> bool:
        """Whether those inputs are measurements. Images and integers are not."""
        raise NotImplementedError

    @property
    def outputs(self) -> int:
        classes = 0 if self.target.classes is None else len(self.target.classes)
        return link_of(self.likelihood).output_count(len(self.target.names), classes)

    @property
    def output_units(self) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the centre, (targets,), that take outputs to the user's units."""
        if isinstance(link_of(self.likelihood), LogScale):
            return self.target.scale**0, numpy_for(self.target.scale).log(self.target.scale)
        return self.target.scale, self.target.centre

    def read(self, x: TableLike) -> tuple[Rows, np.ndarray]:
        """Its (cases, columns) numbers have NaN for the missing."""
        numbers = self.flattened(_by_position("x", x))
        gaps = np.isnan(numbers)
        checks.finite("x", np.where(gaps, 0, numbers), "Replace it with a number, or with NaN.")
        if len(empty := np.flatnonzero(gaps.sum(axis=0) > len(gaps) / 2)):
            checks.warn(
                f"Most values are unlike training's. x is mostly missing in these columns: "
                f"{listing(empty.tolist())}. A gap is taken for 0, so fill the gaps in, or "
                "distrust these predictions."
            )
        return ArrayRows(len(numbers), x), numbers

    def read_numbers(self, argument: str, values: TableLike, rows: Rows) -> np.ndarray:
        """One for all cases, or a row for each."""
        check_order(x=rows.source, **{argument: values})
        numbers = _by_position(argument, values)
        if numbers.ndim and len(numbers) != rows.cases:
            raise ValueError(
                f"{argument} must have one row per row of x, {rows.cases:,}, not {len(numbers):,}."
            )
        return numbers

    def read_targets(self, y: TableLike, rows: Rows) -> np.ndarray:
        """(cases, targets): numbers in the user's units, or class codes. NaN for the missing."""
        values = as_targets(self.read_numbers("y", y, rows), rows.cases, len(self.target.names))
        classes = self.target.classes
        if classes is not None and len(odd := np.setdiff1d(values[~np.isnan(values)], classes)):
            raise ValueError(f"y holds {odd[0]:g}, which is not among {listing(classes.tolist())}.")
        return values

    def flattened(self, x: Arrays) -> Arrays:
        """(cases, columns), from numbers that may be traced."""
        shape = self.case_shape
        if len(shape) == 1:
            return as_inputs(x, *shape)
        if x.shape[1:] not in (shape, (math.prod(shape),)):
            raise ValueError(f"Each case of x must have shape {shape}, not {x.shape[1:]}.")
        return x.reshape(x.shape[0], math.prod(shape))

    def check_precision(self) -> None:
        """Warn if JAX's float type is too coarse for the numbers of a traced x."""

    def inputs(self, numbers: Array) -> Array:
        """What the members take. NumPy stays in float64."""
        raise NotImplementedError

    def regenerated(self, x: np.ndarray) -> np.ndarray:
        """Inputs that were changed, with the derived ones made to agree with the others again."""
        return x

    def terms(self) -> tuple[list[str], np.ndarray]:
        """Of a linear model: names, and the matrix from weights and a bias to coefficients."""
        return ["(intercept)", *self.columns], np.roll(np.eye(self.width + 1), 1, axis=0)

    def summary_rows(self) -> dict[str, str]:
        return {"inputs": f"{self.width:,} of {self.width:,} columns"}


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class ArrayEncoder(Encoder):
    """For members that were trained on arrays: nothing is coded or scaled."""

    likelihood: Likelihood
    offset: bool = field(metadata=trees.STATIC)
    x_shape: tuple[int, ...] = field(metadata=trees.STATIC)  # of one case
    y_shape: tuple[int, ...] = field(metadata=trees.STATIC)
    integers: bool = field(metadata=trees.STATIC)  # whether the members take them, and not floats
    classes: int = field(metadata=trees.STATIC)  # 0 for numbers

    @cached_property
    def target(self) -> Target:  # type: ignore[override]
        names = [str(i) for i in range(math.prod(self.y_shape))]
        labels = np.arange(self.classes) if self.classes else None
        return unscaled_target(labels, names, flat=not self.y_shape)

    @property
    def case_shape(self) -> tuple[int, ...]:
        return self.x_shape

    @property
    def has_distances(self) -> bool:
        return len(self.x_shape) == 1 and not self.integers

    def inputs(self, numbers: Array) -> Array:
        xp = numpy_for(numbers)
        x = xp.where(xp.isnan(numbers), 0.0, numbers).reshape(numbers.shape[0], *self.x_shape)
        return x.astype(np.int32) if self.integers else x


def _by_position(argument: str, values: Any) -> np.ndarray:
    """The numbers of rows or columns that may come with names. An array's columns have none."""
    if isinstance(values, Mapping):
        values = np.column_stack(list(values.values()))
    elif isinstance(values, list | tuple) and values and isinstance(values[0], Mapping):
        names = {name: None for row in values for name in row}
        values = [[row.get(name) for name in names] for row in values]
    elif hasattr(values, "notna") and not np.all(values.notna()):  # NumPy cannot read pandas.NA
        values = values.astype(object).where(values.notna(), np.nan)
    array = np.asanyarray(values)
    if array.dtype.names:
        values = np.column_stack([array[name] for name in array.dtype.names])
    if array.dtype.kind == "M":
        raise ValueError(f"{argument} holds dates. Pass numbers, as in training.")
    return checks.numbers(argument, values).astype(float)

"""A table, read for one model: the one way from a user's x to predictive distributions."""

import copy
from collections.abc import Callable
from typing import Protocol, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array, TableLike
from jaxmlp._src.models.network import as_inputs
from jaxmlp._src.models.protocol import Inputs
from jaxmlp._src.objective.cases import as_targets
from jaxmlp._src.objective.mixture import Mixture
from jaxmlp._src.predictive.ensemble import Ensemble, means_from, mixture_at, user_log_prob
from jaxmlp._src.predictive.one_row import one_row_mean
from jaxmlp._src.predictive.outputs import member_outputs
from jaxmlp._src.tables.data import read_inputs, read_offset, read_y
from jaxmlp._src.tables.distribution_shift import check_precision
from jaxmlp._src.tables.encoding import flattened, to_inputs
from jaxmlp._src.tables.table import Table

AT_A_TIME = 2**22  # members × cases × outputs
Question: TypeAlias = Callable[[Mixture, slice], Array]  # of the mixture at some rows


class HoldsEnsemble(Protocol):
    @property
    def model(self) -> Ensemble: ...


Fitted: TypeAlias = Ensemble | HoldsEnsemble


def ensemble_of(model: Fitted) -> Ensemble:
    ensemble = model if isinstance(model, Ensemble) else getattr(model, "model", None)
    if not isinstance(ensemble, Ensemble):
        raise TypeError(
            f"Expected what fit or search returns, not a {type(model).__name__}. "
            "For a Run or a stack use as_ensemble first, and for one network use apply."
        )
    return ensemble


def _means_at(ensemble: Ensemble, x: Array, offset: Array | None) -> Mixture:
    return means_from(ensemble, member_outputs(ensemble._members, x, offset))


class Query:
    """If anything is traced, it computes in JAX; and otherwise in NumPy, in float64.

    A traced `x`, or an `encoded` one, holds the numbers that `Ensemble.encode` gives.
    """

    def __init__(
        self,
        model: Fitted,
        x: TableLike,
        offset: TableLike,
        exposure: TableLike = None,
        *,
        traced: bool = False,
        encoded: bool = False,
    ) -> None:
        self.ensemble = ensemble_of(model)
        self.schema, self.target = self.ensemble._schema, self.ensemble._schema.target
        encoded = encoded or trees.is_traced(x)
        leaves = None if self.ensemble._in_numpy else self.ensemble
        self.traced = traced or encoded or trees.is_traced(leaves, offset, exposure)
        self.numbers: Array
        if encoded:
            self.numbers = self._encoded(cast(Array, x))
            self.table = Table({}, self.numbers.shape[0], named=False, flat=False)
        else:
            self.table, self.numbers = read_inputs(self.schema, x)
        self.offset = read_offset(self.schema, self.table, offset, exposure)

    def _encoded(self, x: Array) -> Array:
        # NumPy's float64 lasts until the inputs are centred.
        if not trees.is_traced(x):
            return self._shaped(checks.numbers("x", x).astype(float))
        check_precision(self.schema.encoding)
        return self._shaped(jnp.asarray(x, float))

    def _shaped(self, x: Inputs) -> Inputs:
        encoding = self.schema.encoding
        return flattened(encoding, x) if encoding.shape else as_inputs(x, len(encoding.columns))

    def on_host(self, what: str) -> Self:
        if self.traced:
            raise TypeError(
                f"{what} cannot run under jit, grad or vmap. There, use predict, log_prob or "
                "uncertainty."
            )
        return self

    def targets(self, y: TableLike) -> Array:
        """(cases, targets) on the model's scale, with NaN for the missing."""
        target = self.target
        if not trees.is_traced(y):
            return read_y(self.schema, y, self.table)
        values = as_targets(jnp.asarray(y), self.table.cases, len(target.names))
        if target.classes is None:
            return (values - target.centre[None]) / target.scale[None]
        if target.classes.dtype.kind not in "biuf":
            raise TypeError("This model's labels are text, which JAX cannot trace. Close over y.")
        matches = values[..., None] == target.classes[None, None]
        return jnp.where(matches.any(axis=-1), matches.argmax(axis=-1), np.nan)

    def take(self, rows: np.ndarray) -> Self:
        """A query of these rows, with its own copy of their numbers."""
        other = copy.copy(self)
        other.numbers, other.offset = trees.take((self.numbers, self.offset), rows)
        other.table = Table({}, len(other.numbers), named=False, flat=False)
        return other

    def map(self, function: Question, axis: int = 0, *, means_only: bool = False) -> Array:
        """Join `function` of the mixtures on pieces of the rows, along its axis of cases."""
        at = _means_at if means_only else mixture_at
        if self.traced:
            x = jnp.asarray(to_inputs(self.schema.encoding, self.numbers))
            return function(at(self.ensemble, x, self.offset), slice(None))
        width = max(len(self.ensemble) * self.schema.outputs, len(self.schema.encoding.centre))
        size, parts = max(AT_A_TIME // width, 128), []
        ensemble = self.ensemble
        ensemble = ensemble if ensemble._in_numpy else jax.tree.map(np.asarray, ensemble)
        for first in range(0, max(len(self.numbers), 1), size):
            rows = slice(first, first + size)
            inputs = to_inputs(self.schema.encoding, self.numbers[rows])
            offset = None if self.offset is None else self.offset[rows]
            parts.append(function(at(ensemble, inputs, offset), rows))
        return np.concatenate(parts, axis)

    def mean(self) -> Array:
        alone = not self.traced and len(self.numbers) == 1
        if alone and (mean := one_row_mean(self.ensemble, self.numbers, self.offset)) is not None:
            return mean
        return self.map(lambda mixture, _: mixture.mean(), means_only=True)

    def log_prob(self, y: Array) -> Array:
        return self.map(lambda mixture, rows: user_log_prob(self.schema, mixture, y[rows]))

"""A table, read for one model: the one way from a user's x to predictive distributions."""

import copy
from collections.abc import Callable, Iterator
from typing import Protocol, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.cases import as_inputs, as_targets
from jaxmlp._src.base.packed import joined, row_pieces
from jaxmlp._src.base.surroundings import host_settings
from jaxmlp._src.base.types import Array, Arrays, TableLike
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.likelihoods.marked import check_trials
from jaxmlp._src.predictive.ensemble import Ensemble, mixture_at
from jaxmlp._src.predictive.one_row import predict_one_row
from jaxmlp._src.predictive.units import predictions, user_log_prob
from jaxmlp._src.tables.distribution_shift import check_precision
from jaxmlp._src.tables.encoding import flattened, to_inputs
from jaxmlp._src.tables.marks import read_marks
from jaxmlp._src.tables.schema import read_inputs, read_offset, read_y
from jaxmlp._src.tables.table import Table

AT_A_TIME = 2**22  # members × cases × outputs
FEWEST_AT_A_TIME = 128  # cases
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
        encoded = encoded or trees.is_traced(x)
        leaves = None if self.ensemble._in_numpy else self.ensemble
        self.traced = traced or encoded or trees.is_traced(leaves, offset, exposure)
        if leaves is not None and not self.traced:
            self.ensemble = jax.tree.map(np.asarray, self.ensemble)
        self.schema, self.target = self.ensemble._schema, self.ensemble._schema.target
        self.numbers: Array
        if encoded:
            self.numbers = self._encoded(cast(Array, x))
            self.table = Table({}, self.numbers.shape[0], named=False, flat=False)
        else:
            self.table, self.numbers = read_inputs(self.schema, x)
        self.offset = read_offset(self.schema, self.table, offset, exposure)
        self.trials: Array | None = None

    def with_trials(self, trials: TableLike, *, means_only: bool = False) -> Self:
        """Without this, a binomial model speaks of one trial. That is the mean of a share too."""
        if means_only and trials is None and self.schema.family.is_share:
            return self
        self.trials = read_marks(self.schema, self.table, trials=trials)
        self.traced = self.traced or trees.is_traced(trials)
        if isinstance(self.trials, np.ndarray):
            check_trials(self.trials)
        return self

    def _encoded(self, x: Array) -> Array:
        # NumPy's float64 lasts until the inputs are centred.
        if not trees.is_traced(x):
            return self._shaped(checks.numbers("x", x).astype(float))
        check_precision(self.schema.encoding)
        return self._shaped(jnp.asarray(x, float))

    def _shaped(self, x: Arrays) -> Arrays:
        encoding = self.schema.encoding
        return flattened(encoding, x) if encoding.shape else as_inputs(x, len(encoding.columns))

    def on_host(self, what: str) -> Self:
        if self.traced:
            raise TypeError(
                f"{what} cannot run under jit, grad or vmap. There, use predict, log_prob or "
                "uncertainty."
            )
        return self

    def targets(self, y: TableLike, trials: TableLike = None, censored: TableLike = None) -> Array:
        """(cases, targets) on the model's scale, and then any marks; with NaN for the missing."""
        target = self.target
        if not trees.is_traced(y, trials, censored):
            return read_y(self.schema, y, self.table, trials, censored)
        marks = read_marks(self.schema, self.table, trials=trials, censored=censored)
        values = as_targets(jnp.asarray(y), self.table.cases, len(target.names))
        if target.classes is None:
            values = (values - target.centre[None]) / target.scale[None]
            return values if marks is None else jnp.c_[values, marks + 0 * values]
        if target.classes.dtype.kind not in "biuf":
            raise TypeError("This model's labels are text, which JAX cannot trace. Close over y.")
        matches = values[..., None] == target.classes[None, None]
        return jnp.where(matches.any(axis=-1), matches.argmax(axis=-1), np.nan)

    def take(self, rows: np.ndarray) -> Self:
        """A query of these rows, with its own copy of their numbers."""
        other = copy.copy(self)
        own = self.numbers, self.offset, self.trials
        other.numbers, other.offset, other.trials = trees.take(own, rows)
        other.table = Table({}, len(other.numbers), named=False, flat=False)
        return other

    def of(self, ensemble: Ensemble) -> Self:
        """The same rows, for another ensemble that reads tables in the same way."""
        other = copy.copy(self)
        other.ensemble, other.schema = ensemble, ensemble._schema
        return other

    def pieces(self) -> list[slice]:
        """Of the rows, such that the inputs and outputs of each take little memory."""
        width = max(len(self.ensemble) * self.schema.outputs, len(self.schema.encoding.centre))
        return row_pieces(len(self.numbers), width, max(AT_A_TIME, FEWEST_AT_A_TIME * width))

    def answers(self, function: Question, *, means_only: bool = False) -> Iterator[Array]:
        """`function` of the mixture on each piece of the rows. Traced rows are one piece."""
        for rows in [slice(None)] if self.traced else self.pieces():
            inputs = to_inputs(self.schema.encoding, self.numbers[rows])
            inputs = jnp.asarray(inputs) if self.traced else inputs
            offset = None if self.offset is None else self.offset[rows]
            mixture = mixture_at(self.ensemble, inputs, offset, means_only=means_only)
            if self.trials is not None:
                mixture = self.schema.family.with_marks(mixture, self.trials[rows])
            yield function(mixture, rows)

    def map(self, function: Question, axis: int = 0, *, means_only: bool = False) -> Array:
        """Join the `answers` along their axis of cases."""
        answers = self.answers(function, means_only=means_only)
        if self.traced:
            return next(answers)
        with host_settings():
            return joined(answers, len(self.numbers), axis)

    def predictions(self, then: Callable[[Array], Array] = lambda found: found) -> Array:
        """(cases, columns) on the model's scale: means, or the probabilities of classes.

        `then` is applied to each piece, so that what it reduces is never held for all rows.
        """
        if not self.traced and len(self.numbers) == 1 and self.trials is None:
            found = predict_one_row(self.ensemble, self.numbers, self.offset)
            if found is not None:
                return then(found)
        return self.map(lambda mixture, _: then(predictions(self.schema, mixture)), means_only=True)

    def log_prob(self, y: Array) -> Array:
        return self.map(lambda mixture, rows: user_log_prob(self.schema, mixture, y[rows]))

"""Rows, read for one model: the one way from a user's x to predictive distributions."""

import copy
from collections.abc import Callable, Iterator
from typing import Protocol, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, TableLike, checks, host_settings, join_chunks, row_chunks, trees
from jaxmlp.ensemble.arguments import read_auxiliary, read_offset, read_y
from jaxmlp.ensemble.distribution import Predictive
from jaxmlp.ensemble.encoder import ArrayRows, Encoder, Rows
from jaxmlp.ensemble.ensemble import Ensemble, predictive_at
from jaxmlp.ensemble.one_row import predict_one_row
from jaxmlp.ensemble.target import Target
from jaxmlp.likelihoods import BinomialShare, check_trials, plain_of

AT_A_TIME = 2**22  # members × cases × outputs
FEWEST_AT_A_TIME = 128  # cases
Question: TypeAlias = Callable[[Predictive, slice], Array]  # of the distribution at some rows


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
        self.rows: Rows
        self.numbers: Array
        if encoded:
            self.numbers = self._encoded(cast(Array, x))
            self.rows = ArrayRows(self.numbers.shape[0])
        else:
            self.rows, self.numbers = self.encoder.read(x)
        self.offset = read_offset(self.encoder, self.rows, offset, exposure)
        has_offset = self.offset is not None and not (np.isscalar(offset) and offset == 0)
        if has_offset and any(step.noise_moves_means for step in self.ensemble._steps):
            raise ValueError(
                "This model was fitted without an offset, and on a log-like scale, so it takes "
                "none. Add it to the results, or fit with offset= too."
            )
        self.trials: Array | None = None

    @property
    def encoder(self) -> Encoder:
        return self.ensemble._encoder

    @property
    def target(self) -> Target:
        return self.encoder.target

    def with_trials(self, trials: TableLike, *, means_only: bool = False) -> Self:
        """Without this, a binomial model speaks of one trial. That is the mean of a share too."""
        is_share = isinstance(plain_of(self.encoder.likelihood), BinomialShare)
        if means_only and trials is None and is_share:
            return self
        self.trials = read_auxiliary(self.encoder, self.rows, trials=trials)
        self.traced = self.traced or trees.is_traced(trials)
        if isinstance(self.trials, np.ndarray):
            check_trials(self.trials)
        return self

    def _encoded(self, x: Array) -> Array:
        # NumPy's float64 lasts until the inputs are centred.
        if not trees.is_traced(x):
            return self.encoder.flattened(checks.numbers("x", x).astype(float))
        self.encoder.check_precision()
        return self.encoder.flattened(jnp.asarray(x, float))

    def on_host(self, what: str) -> Self:
        if self.traced:
            raise TypeError(
                f"{what} cannot run under jit, grad or vmap. There, use predict, log_prob or "
                "uncertainty."
            )
        return self

    def targets(self, y: TableLike, trials: TableLike = None, censored: TableLike = None) -> Array:
        return read_y(self.encoder, y, self.rows, trials, censored)

    def take(self, rows: np.ndarray) -> Self:
        """A query of these rows, with its own copy of their numbers."""
        other = copy.copy(self)
        own = self.numbers, self.offset, self.trials
        other.numbers, other.offset, other.trials = trees.take(own, rows)
        other.rows = ArrayRows(len(other.numbers))
        return other

    def chunks(self) -> list[slice]:
        """Of the rows, such that the inputs and outputs of each take little memory."""
        width = max(len(self.ensemble) * self.encoder.outputs, self.encoder.width)
        return row_chunks(len(self.numbers), width, max(AT_A_TIME, FEWEST_AT_A_TIME * width))

    def answers(self, function: Question, *, means_only: bool = False) -> Iterator[Array]:
        """`function` of the distribution on each chunk of the rows. Traced rows are one chunk."""
        for rows in [slice(None)] if self.traced else self.chunks():
            inputs = self.encoder.inputs(self.numbers[rows])
            inputs = jnp.asarray(inputs) if self.traced else inputs
            offset = None if self.offset is None else self.offset[rows]
            predictive = predictive_at(self.ensemble, inputs, offset, means_only=means_only)
            if self.trials is not None:
                predictive = predictive.with_trials(self.trials[rows])
            yield function(predictive, rows)

    def map(self, function: Question, axis: int = 0, *, means_only: bool = False) -> Array:
        """Join the `answers` along their axis of cases."""
        answers = self.answers(function, means_only=means_only)
        if self.traced:
            return next(answers)
        with host_settings():
            return join_chunks(answers, len(self.numbers), axis)

    def predictions(self, then: Callable[[Array], Array] = lambda found: found) -> Array:
        """(cases, columns) on the model's scale: means, or the probabilities of classes.

        `then` is applied to each chunk, so that what it reduces is never held for all rows.
        """
        if not self.traced and len(self.numbers) == 1 and self.trials is None:
            found = predict_one_row(self.ensemble, self.numbers, self.offset)
            if found is not None:
                return then(found)
        return self.map(lambda predictive, _: then(predictive.predictions()), means_only=True)

    def log_prob(self, y: Array) -> Array:
        return self.map(lambda predictive, rows: self.target.log_prob(predictive, y[rows]))

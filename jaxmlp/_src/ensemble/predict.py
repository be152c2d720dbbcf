"""Predictions, in the user's own units, labels and shape of y."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Array, Key
from jaxmlp._src.ensemble.data import read_inputs, read_offset, read_y
from jaxmlp._src.ensemble.encoding import to_inputs
from jaxmlp._src.ensemble.ensemble import Ensemble, likeliest, mixture_at, user_log_prob, user_means
from jaxmlp._src.ensemble.mixture import Mixture
from jaxmlp._src.ensemble.outputs import stack_outputs
from jaxmlp._src.ensemble.search import Search
from jaxmlp._src.ensemble.table import Table
from jaxmlp._src.model.cases import as_offset
from jaxmlp._src.model.network import as_inputs

AT_A_TIME = 2**22  # members × cases × outputs


class Uncertainty(NamedTuple):
    noise: Array
    disagreement: Array


def ensemble_of(model: Ensemble | Search) -> Ensemble:
    if not isinstance(model, Ensemble | Search):
        raise TypeError(
            f"Expected what fit or search returns, not a {type(model).__name__}. "
            "For a Run use as_ensemble first, and for a Network use apply."
        )
    return model.model if isinstance(model, Search) else model


class Query:
    """A table, read for one model."""

    def __init__(self, model: Ensemble | Search, x: Any, offset: Any) -> None:
        self.ensemble = ensemble_of(model)
        self.schema, self.target = self.ensemble._schema, self.ensemble._schema.target
        self.table: Table
        self.table, self.numbers = read_inputs(self.schema, x)
        self.offset = read_offset(self.schema, self.table, offset)

    def map(self, function: Callable[[Mixture, slice], np.ndarray], axis: int = 0) -> np.ndarray:
        """Join `function` of the mixtures on pieces of the rows, along its axis of cases."""
        width = max(len(self.ensemble) * self.schema.outputs, len(self.schema.encoding.centre))
        size, parts = max(AT_A_TIME // width, 128), []
        for first in range(0, max(len(self.numbers), 1), size):
            rows = slice(first, first + size)
            x = to_inputs(self.schema.encoding, self.numbers[rows])
            offset = None if self.offset is None else self.offset[rows]
            parts.append(function(mixture_at(self.ensemble, x, offset), rows))
        return np.concatenate(parts, axis)

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        return self.map(lambda mixture, rows: user_log_prob(self.schema, mixture, y[rows]))


def predict(model: Ensemble | Search, x: Any, *, offset: Any = None) -> Array:
    """The predictive mean, or the likeliest label: (cases,) or (cases, targets), as y was.

    A dataframe's columns are matched by name, and extra ones ignored. Gaps are filled, and unseen
    categories count as unknown. A model fitted with an `offset` array needs one here too.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.predict(jm.fit(x, y, hidden=(3,)), x).shape
    (100,)
    """
    query = Query(model, x, offset)
    mean = query.map(lambda mixture, _: mixture.mean())
    if query.target.classes is None:
        return query.target.in_units(mean)
    return query.target.shaped(query.target.classes[likeliest(query.schema, mean)])


def predict_proba(model: Ensemble | Search, x: Any, *, offset: Any = None) -> Array:
    """Probabilities: (cases, classes), in the order of `classes`; multilabel, (cases, labels).

    >>> x, y = jm.noisy_sine(0)
    >>> jm.predict_proba(jm.fit(x, y > 0.7, hidden=(3,)), x).shape
    (100, 2)
    """
    if ensemble_of(model).classes is None:
        raise ValueError("This model predicts numbers, not classes. Use predict or interval.")
    return Query(model, x, offset).map(lambda mixture, _: mixture.mean())


def predict_members(model: Ensemble | Search, x: Any, *, offset: Any = None) -> Array:
    """Each member's `predict`, or for classes its `predict_proba`: (members, cases, ...).

    Their average under the ensemble's `weights` is its prediction.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.predict_members(jm.fit(x, y, hidden=(3,)), x).shape
    (5, 100)
    """
    query = Query(model, x, offset)
    size = 24 * len(query.ensemble) * len(query.numbers) * query.schema.outputs
    checks.fits_in_memory(size, "Every member's predictions", "Pass fewer rows at a time.")
    return user_means(query.schema, query.map(lambda mixture, _: mixture.member_means(), axis=1))


def log_prob(model: Ensemble | Search, x: Any, y: Any, *, offset: Any = None) -> Array:
    """The log predictive probability, or density in y's units: (cases,). NaN where y is missing.

    >>> x, y = jm.noisy_sine(0)
    >>> bool(jm.log_prob(jm.fit(x, y, hidden=(3,)), *jm.noisy_sine(1)).mean() > 0.5)
    True
    """
    query = Query(model, x, offset)
    return query.log_prob(read_y(query.schema, y, query.table))


def quantile(model: Ensemble | Search, x: Any, probability: Any, *, offset: Any = None) -> Array:
    """Predictive quantiles, shaped like `predict`. A list of probabilities adds a leading axis.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.quantile(jm.fit(x, y, hidden=(3,)), x, [0.1, 0.5, 0.9]).shape
    (3, 100)
    """
    levels = [checks.fraction("probability", p) for p in np.ravel(probability).tolist()]
    query = Query(model, x, offset)
    found = query.map(lambda mixture, _: np.stack([mixture.quantile(p) for p in levels]), axis=1)
    return query.target.in_units(found if np.ndim(probability) else found[0])


def interval(
    model: Ensemble | Search, x: Any, coverage: float = 0.9, *, offset: Any = None
) -> tuple[Array, Array]:
    """The central interval for a new y: its lower and upper ends, each shaped like `predict`.

    >>> x, y = jm.noisy_sine(0)
    >>> lower, upper = jm.interval(jm.fit(x, y, hidden=(3,)), x, 0.9)
    >>> bool(np.mean((lower < y) & (y < upper)) > 0.8)
    True
    """
    tail = (1 - checks.fraction("coverage", coverage)) / 2
    lower, upper = quantile(model, x, [tail, 1 - tail], offset=offset)
    return lower, upper


def sample(
    model: Ensemble | Search, x: Any, draws: int, *, key: Key = 0, offset: Any = None
) -> Array:
    """Draws of y from the predictive distribution, independent between cases: (draws, cases, ...).

    >>> x, y = jm.noisy_sine(0)
    >>> jm.sample(jm.fit(x, y, hidden=(3,)), x, 7).shape
    (7, 100)
    """
    query, draws, rng = (
        Query(model, x, offset),
        checks.count("draws", draws),
        generator(key, "sample"),
    )
    size = 48 * draws * len(query.numbers) * query.schema.outputs
    checks.fits_in_memory(size, f"{draws:,} draws", "Ask for fewer, or pass fewer rows at a time.")

    def draw(mixture: Mixture, rows: slice) -> np.ndarray:
        members, cases = mixture.f.shape[:2]
        chosen = rng.choice(members, (draws, cases), p=query.ensemble.weights)
        return mixture.draw(rng, (chosen, np.arange(cases)))

    drawn, target = query.map(draw, axis=1), query.target
    return (
        target.in_units(drawn) if target.classes is None else target.shaped(target.classes[drawn])
    )


def uncertainty(model: Ensemble | Search, x: Any, *, offset: Any = None) -> Uncertainty:
    """Predictive uncertainty as the sum of `noise` and the members' `disagreement`.

    Each is shaped like `predict`: a variance for numbers, and an entropy in nats for classes.

    >>> x, y = jm.noisy_sine(0)
    >>> noise, disagreement = jm.uncertainty(jm.fit(x, y, hidden=(3,)), x)
    >>> round(float(np.sqrt(noise.mean())), 1)
    0.1
    """
    query = Query(model, x, offset)
    parts = query.map(lambda mixture, _: np.stack(mixture.uncertainty()), axis=1)
    return Uncertainty(*query.target.shaped(parts * query.target.scale**2))


def as_function(model: Ensemble | Search) -> Callable[..., Array]:
    """`predict`, or for classes `predict_proba`, as a pure JAX function `f(x, offset=None)`.

    It takes (cases, columns) numbers in your own units, and is differentiable in them. For a
    table with text or dates, `ensemble.encode(table)` gives those numbers. It computes in JAX's
    default float type, which may be too coarse for an input with a huge mean.

    >>> x, y = jm.noisy_sine(0)
    >>> f = jm.as_function(jm.fit(x, y, hidden=(3,)))
    >>> bool(jax.grad(lambda x: f(x)[0])(jnp.array([[0.8]]))[0, 0] < -3)  # 4 cos(3.2) = -4
    True
    """
    ensemble = ensemble_of(model)
    schema, target = ensemble._schema, ensemble._schema.target

    def function(x: Array, offset: Array | None = None) -> Array:
        x = np.asarray(x, float) if isinstance(x, np.ndarray | list) else jnp.asarray(x, float)
        inputs = to_inputs(schema.encoding, as_inputs(x, len(schema.encoding.columns)))
        members = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), ensemble._members)
        f = stack_outputs(members, jnp.asarray(inputs, float))
        if offset is not None:
            offset = as_offset(
                jnp.asarray(offset, float), len(x), schema.outputs, schema.likelihood
            )
            f += (offset / np.resize(target.scale, (1, schema.outputs)))[None]
        elif schema.offset:
            raise ValueError("The model was fitted with an offset, so pass one here too.")
        means = jax.vmap(jax.vmap(schema.likelihood.mean))(f / ensemble._calibration.temperature)
        mean = jnp.sum(ensemble.weights[:, None, None] * means, axis=0)
        if target.classes is not None and schema.outputs == 1:
            mean = jnp.concatenate([1 - mean, mean], axis=1)
        return user_means(schema, mean)

    return function

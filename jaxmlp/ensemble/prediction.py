"""Predictions, in the user's own units, labels and shape of y.

All but quantiles and draws work under `jit`, `grad` and `vmap`, with an array of numbers for x.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxmlp._util import (
    Array,
    ArrayLike,
    Key,
    TableLike,
    as_record,
    checks,
    generator,
    join_chunks,
    numpy_for,
    row_chunks,
    trees,
)
from jaxmlp.ensemble.copula import Copula
from jaxmlp.ensemble.decisions import cheapest, read_costs
from jaxmlp.ensemble.distribution import Predictive
from jaxmlp.ensemble.ensemble import step_of
from jaxmlp.ensemble.query import AT_A_TIME, Fitted, Query, ensemble_of

BYTES_PER_ANSWER = 24  # a float64, in its chunk, in the whole, and in the user's units
COPIES_PER_DRAW = 4  # of the outputs, while it is made


@as_record
class Uncertainty(NamedTuple):
    noise: Array
    disagreement: Array


def predict(
    model: Fitted,
    x: TableLike,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    costs: TableLike = None,
) -> Array:
    """The predictive mean, or the likeliest label: (cases,) or (cases, targets), as y was.

    A dataframe's columns are matched by name, and extra ones ignored; so are those of a dict or a
    series that holds one row. Gaps are filled, and unseen categories count as unknown. A model
    fitted with an array for `offset` or `exposure` needs one here too: `exposure=1` gives rates.
    So it is with `trials`, where 1 gives the chance of success.

    Given `costs[true class][predicted class]`, in the order of `classes`, it predicts the label
    with the least expected cost.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.predict(jm.fit(x, y, hidden=(3,)), x).shape
    (100,)
    """
    query = Query(model, x, offset, exposure).with_trials(trials, means_only=True)
    choose: Callable[[Array], Array] = query.target.likeliest
    if costs is not None:
        matrix = read_costs(costs, query.target.classes)
        choose = partial(cheapest, matrix, targets=len(query.target.names))
    if query.target.classes is None:
        return query.target.in_units(query.predictions())
    if query.traced and query.target.classes.dtype.kind not in "biuf":
        raise TypeError("JAX cannot hold labels that are text. Under jit, use predict_proba.")
    codes = query.predictions(choose)
    return query.target.shaped(numpy_for(codes).asarray(query.target.classes)[codes])


def predict_proba(
    model: Fitted, x: TableLike, *, offset: TableLike = None, exposure: TableLike = None
) -> Array:
    """Probabilities: (cases, classes), in the order of `classes`; multilabel, (cases, labels).

    >>> x, y = jm.noisy_sine(0)
    >>> jm.predict_proba(jm.fit(x, y > 0.7, hidden=(3,)), x).shape
    (100, 2)
    """
    if ensemble_of(model).classes is None:
        raise ValueError("This model predicts numbers, not classes. Use predict or interval.")
    return Query(model, x, offset, exposure).predictions()


def predict_members(
    model: Fitted,
    x: TableLike,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
) -> Array:
    """Each member's `predict`, or for classes its `predict_proba`: (members, cases, ...).

    Their average under the ensemble's `weights` is its prediction.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.predict_members(jm.fit(x, y, hidden=(3,)), x).shape
    (5, 100)
    """
    query = Query(model, x, offset, exposure).with_trials(trials, means_only=True)
    if not query.traced:
        size = BYTES_PER_ANSWER * len(query.ensemble) * query.rows.cases * query.encoder.outputs
        checks.fits_in_memory(size, "Every member's predictions", "Pass fewer rows at a time.")
    found = query.map(lambda part, _: part.predictions(part.member_means()), 1, means_only=True)
    return query.target.in_units(found)


def log_prob(
    model: Fitted,
    x: TableLike,
    y: TableLike,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
    censored: TableLike = None,
) -> Array:
    """The log predictive probability, or density in y's units: (cases,). NaN where y is missing.

    It is a probability for classes and counts. Where `fit` learned the shape of the noise, it is
    one for whole numbers too, and for a y on a bound, such as no rain. Beyond a bound it is -20.
    For a `censored` row it is the probability of at least y.

    >>> x, y = jm.noisy_sine(0)
    >>> bool(jm.log_prob(jm.fit(x, y, hidden=(3,)), *jm.noisy_sine(1)).mean() > 0.5)
    True
    """
    query = Query(model, x, offset, exposure, traced=trees.is_traced(y, trials, censored))
    return query.log_prob(query.targets(y, trials, censored))


def quantile(
    model: Fitted,
    x: TableLike,
    probability: ArrayLike,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
) -> Array:
    """Predictive quantiles, shaped like `predict`. A list of probabilities adds a leading axis.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.quantile(jm.fit(x, y, hidden=(3,)), x, [0.1, 0.5, 0.9]).shape
    (3, 100)
    """
    levels = [checks.fraction("probability", p) for p in np.ravel(probability).tolist()]
    if ensemble_of(model).classes is not None:
        raise ValueError("Classes have no quantiles or intervals. Use predict_proba.")
    query = Query(model, x, offset, exposure).with_trials(trials).on_host("quantile and interval")
    found = query.map(
        lambda predictive, _: np.stack([predictive.quantile(p) for p in levels]), axis=1
    )
    return query.target.exact_in_units(found if np.ndim(probability) else found[0])


def interval(
    model: Fitted,
    x: TableLike,
    coverage: float = 0.9,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
) -> tuple[Array, Array]:
    """The central interval for a new y: its lower and upper ends, each shaped like `predict`.

    >>> x, y = jm.noisy_sine(0)
    >>> lower, upper = jm.interval(jm.fit(x, y, hidden=(3,)), x, 0.9)
    >>> bool(np.mean((lower < y) & (y < upper)) > 0.8)
    True
    """
    tail = (1 - checks.fraction("coverage", coverage)) / 2
    of_rows = {"offset": offset, "exposure": exposure, "trials": trials}
    lower, upper = quantile(model, x, [tail, 1 - tail], **of_rows)
    return lower, upper


def sample(
    model: Fitted,
    x: TableLike,
    draws: int,
    *,
    key: Key = 0,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
) -> Array:
    """Draws of y from the predictive distribution, independent between cases: (draws, cases, ...).

    The targets of one case go together as their out-of-fold errors did.

    >>> x, y = jm.noisy_sine(0)
    >>> jm.sample(jm.fit(x, y, hidden=(3,)), x, 7).shape
    (7, 100)
    """
    query = Query(model, x, offset, exposure).with_trials(trials).on_host("sample")
    draws, rng, target = checks.count("draws", draws), generator(key, "sample"), query.target
    size = BYTES_PER_ANSWER * draws * query.rows.cases * len(target.names)
    checks.fits_in_memory(size, f"{draws:,} draws", "Ask for fewer, or pass fewer rows at a time.")

    def draw(predictive: Predictive, rows: slice) -> Array:
        # Each draw takes a copy of its members' outputs, so only so many are made at a time.
        make, copied = predictive.draw, predictive.f[0].size
        if (copula := step_of(query.ensemble, Copula)) and copula.root is not None:
            make, copied = partial(copula.draw, predictive), predictive.f.size
        batches = row_chunks(draws, copied * COPIES_PER_DRAW, AT_A_TIME)
        return join_chunks((make(rng, len(range(draws)[batch])) for batch in batches), draws)

    drawn = query.map(draw, axis=1)
    if target.classes is None:
        return target.exact_in_units(drawn)
    return target.shaped(target.classes[drawn.astype(int)])


def uncertainty(
    model: Fitted,
    x: TableLike,
    *,
    offset: TableLike = None,
    exposure: TableLike = None,
    trials: TableLike = None,
) -> Uncertainty:
    """Predictive uncertainty as the sum of `noise` and the members' `disagreement`.

    Each is shaped like `predict`: a variance for numbers, and an entropy in nats for classes.

    >>> x, y = jm.noisy_sine(0)
    >>> noise, disagreement = jm.uncertainty(jm.fit(x, y, hidden=(3,)), x)
    >>> round(float(np.sqrt(noise.mean())), 1)
    0.1
    """
    query = Query(model, x, offset, exposure).with_trials(trials)

    def both(predictive: Predictive, rows: slice) -> Array:
        return numpy_for(predictive.f).stack(predictive.uncertainty())

    parts = query.map(both, axis=1)
    return Uncertainty(*query.target.shaped(parts * query.target.scale**2))


def as_function(model: Fitted) -> Callable[..., Array]:
    """`predict`, or for classes `predict_proba`, as a pure JAX function `f(x, offset, exposure)`.

    It takes (cases, columns) numbers in your own units, and is differentiable in them. For a
    table with text or dates, `ensemble.encode(table)` gives those numbers. It computes in JAX's
    default float type, which may be too coarse for an input with a huge mean. A model with
    `trials` gives the chance of success.

    >>> x, y = jm.noisy_sine(0)
    >>> f = jm.as_function(jm.fit(x, y, hidden=(3,)))
    >>> bool(jax.grad(lambda x: f(x)[0])(jnp.array([[0.8]]))[0, 0] < -3)  # 4 cos(3.2) = -4
    True
    """
    ensemble = ensemble_of(model)

    def function(
        x: ArrayLike, offset: ArrayLike | None = None, exposure: ArrayLike | None = None
    ) -> Array:
        query = Query(ensemble, x, offset, exposure, encoded=True)
        return query.target.in_units(query.predictions())

    return function

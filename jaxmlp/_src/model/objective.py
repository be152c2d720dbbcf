"""What training minimises: minus the log likelihood, plus a penalty."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks
from jaxmlp._src.base.types import Array
from jaxmlp._src.model.cases import (
    Cases,
    as_cases,
    as_weights,
    blank_unused,
    case_constants,
    case_losses,
    cases_last,
    with_offset,
)
from jaxmlp._src.model.likelihoods import Likelihood, as_likelihood
from jaxmlp._src.model.network import Network, forward, over_members


def per_layer(name: str, value: Any, layers: int) -> tuple[Any, ...]:
    """One number, or a tuple with one per layer, as that tuple."""
    values = value if isinstance(value, tuple) else (value,) * layers
    for item in values:
        if isinstance(item, list | tuple) or (
            isinstance(item, np.ndarray | jax.Array) and item.ndim
        ):
            raise ValueError(
                f"{name} got a list or array, which could mean layers or members. "
                "Use a tuple for one per layer, or per_member(values) for one per member."
            )
        checks.positive(name, item, or_zero=True)
    if len(values) != layers:
        raise ValueError(
            f"{name} has {len(values)} values, but the network has {layers} layers of weights."
        )
    return values


def weighted_cases(
    net: Network, x: Array, y: Array, likelihood: Likelihood, sample_weight: Any, offset: Any
) -> tuple[Cases, Array]:
    """Cases-last arrays, and their weights."""
    cases = as_cases(net, x, y, likelihood, offset)
    weights = as_weights(sample_weight, cases)
    return cases_last(blank_unused(cases, weights)), weights


def weighted_loss(likelihood: Likelihood, f: Array, cases: Cases, weights: Array) -> Array:
    # An output that overflows on a case of weight 0 must not reach the gradient either.
    f = jnp.where(weights[None] != 0, with_offset(f, cases), 0)
    return jnp.sum(weights * case_losses(likelihood, f, cases))


@over_members
def nll(
    net: Network,
    x: Array,
    y: Array,
    likelihood: Likelihood | str,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
) -> Array:
    """Minus the log likelihood, summed over cases, with its constants: -Σ wᵢ log p(yᵢ | f(xᵢ)).

    Args:
        net: one network, or a stack, which gives one value per member.
        x: (cases, inputs).
        y: (cases, targets); with one target, (cases,) too.
        likelihood: a `Likelihood`, or the lower-case name of a built-in one.
        sample_weight: (cases,). A case of weight 0 is as good as deleted.
        offset: (cases,) or (cases, outputs), added to the outputs.

    >>> net = jm.init(0, (1, 3, 1), scale=0.0)
    >>> round(float(jm.nll(net, [[0.0]], [1], jm.Bernoulli())), 4)  # log 2
    0.6931
    """
    likelihood = as_likelihood(likelihood)
    cases, weights = weighted_cases(net, x, y, likelihood, sample_weight, offset)
    constants = jnp.sum(weights * case_constants(likelihood, cases))
    return weighted_loss(likelihood, forward(net, cases.x), cases, weights) + constants


@over_members
def l2_penalty(net: Network, penalty: Any) -> Array:
    """Σ λ × weight², with one λ, or a tuple of one per layer. Biases are free. A scalar per member.

    >>> net = jm.Network(([[1.0, 2.0]], [[3.0], [0.0]]), ([9.0, 9.0], [9.0]))
    >>> float(jm.l2_penalty(net, (1.0, 10.0)))
    95.0
    """
    strengths = per_layer("penalty", penalty, len(net.weights))
    return sum(strength * jnp.sum(w**2) for strength, w in zip(strengths, net.weights))


@over_members
def objective(
    net: Network,
    x: Array,
    y: Array,
    likelihood: Likelihood | str,
    penalty: Any = 0.0,
    *,
    sample_weight: Array | None = None,
    offset: Array | None = None,
) -> Array:
    """`nll` + `l2_penalty`, less the terms that no parameter affects. Shapes are those of `nll`.

    With `Gaussian(sd=1)` this is ½Σ(y - f)² + Σ λ × weight².

    >>> net = jm.init(0, (1, 3, 1), scale=0.0)
    >>> float(jm.objective(net, [[0.0]], [3.0], jm.Gaussian()))
    4.5
    """
    likelihood = as_likelihood(likelihood)
    cases, weights = weighted_cases(net, x, y, likelihood, sample_weight, offset)
    loss = weighted_loss(likelihood, forward(net, cases.x), cases, weights)
    return loss + l2_penalty(net, penalty)

"""The leapfrog step size of each parameter: a tuned factor, over the root of its curvature.

Step sizes that depended on the chain's current parameters would bias it. They may depend on the
hyperparameters, which a trajectory does not move (Neal 1996). So the curvature is estimated at a
reference draw from the warm-up, with its weights stretched to the current scales.
"""

import math

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, Numeric, uniforms
from jaxmlp.bayes.draw import Draw, likelihood_of
from jaxmlp.bayes.prior import by_parameter
from jaxmlp.core import AnyModel, Objective, outputs_with_offset
from jaxmlp.optimizers import output_jacobian

# The first steps are cautious, since the curvature's diagonal says nothing of correlations.
INITIAL_LOG_FACTOR = -2
# The gain of the adaptation is √(t₀ / (t₀ + t)) at trajectory t. This t₀ lets the first few
# updates correct a poor start quickly.
GAIN_DELAY = 4
# The cases on which the curvature is estimated. Each needs a gradient of its own, and a rough
# estimate is enough.
CURVATURE_CASES = 32


def adaptation_gain(progress: Array, warm_up: Numeric) -> Array:
    """For a Robbins-Monro update, which adds this gain times (a rate - its target) to a setting.

    `progress` is the share of the `warm_up` trajectories that are done. After them nothing is
    tuned, so that the chain has the right stationary distribution.
    """
    gain = math.sqrt(GAIN_DELAY) / jnp.sqrt(GAIN_DELAY + progress * warm_up)
    return jnp.where(progress < 1, gain, 0)


def jittered_step_sizes(
    key: Array, log_factor: Array, reference: Draw, draw: Draw, objective: Objective
) -> Array:
    """(parameters,), all shrunk at random by a factor of up to e.

    The jitter keeps trajectories from returning to their start, and frees a chain that is stuck
    where the usual steps are too long.
    """
    factor = jnp.exp(log_factor - uniforms(key, "jitter", log_factor))
    return draw.where_sampled(factor * jax.lax.rsqrt(_curvature(reference, draw, objective)))


def _curvature(reference: Draw, draw: Draw, objective: Objective) -> Array:
    """(parameters,): about the diagonal of the potential energy's Hessian.

    The likelihood's part is the diagonal of the Fisher information. The prior's is 1 / scale².
    """
    stride = math.ceil(len(objective.batch.weights) / CURVATURE_CASES)
    cases = jax.tree.map(lambda values: values[..., ::stride], objective.batch.cases)
    case_fisher = jax.vmap(likelihood_of(draw, objective).fisher, -1)
    output_fisher = case_fisher(outputs_with_offset(reference, cases), cases.y).mean(axis=0)
    output_curvature = jnp.diagonal(output_fisher)  # (outputs,)

    net = _stretch_weights(reference, draw.scales)
    terms = abs(output_curvature)[:, None, None] * output_jacobian(net, cases.x) ** 2
    per_case = terms.sum(axis=0).mean(axis=-1)
    per_case = _largest_in_each_array(draw.layout.unravel(per_case))
    return per_case / objective.penalty_share + draw.scales**-2


def _stretch_weights(reference: Draw, scales: Array) -> AnyModel:
    """The reference's model, with weights of the size that is typical of these prior scales."""
    net, fixed = reference.net, reference.fixed
    stretched = [g.role == "weight" and i not in fixed for i, g in enumerate(net.groups())]
    ratios = jnp.where(by_parameter(net, stretched), scales / reference.scales, 1)
    return reference.layout.unravel(reference.flat * ratios)


def _largest_in_each_array(curvatures: AnyModel) -> Array:
    """(parameters,). Units swap roles as the chain moves, so each must allow for the stiffest.

    Gains and other parameters belong to no unit, and keep their own values.
    """
    parts = [
        leaf.ravel() if group.role in ("gain", "other") else jnp.full(leaf.size, leaf.max())
        for leaf, group in zip(jax.tree.leaves(curvatures), curvatures.groups())
    ]
    return jnp.concatenate(parts)

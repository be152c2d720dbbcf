"""Updates of the prior's scales and of the noise level, with the parameters held fixed."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, normals, uniforms
from jaxmlp.bayes.draw import Draw, potential_change
from jaxmlp.bayes.prior import Hierarchy
from jaxmlp.core import Objective
from jaxmlp.likelihoods import plain_of

# For each target, between two trajectories. More would mix better, but each reads every case.
NOISE_PROPOSALS = 4


def gibbs_scales(key: Array, draw: Draw, prior: Hierarchy) -> Draw:
    """With new scales, from their distribution given the parameters.

    For a group of k parameters w, the precision 1/σ² is Gamma, with the shape (`shape` + k) / 2
    and the rate (`shape` × width² + Σ w²) / 2. A Metropolis test then allows for `reach`.
    """
    if prior.shape is None:
        return draw
    group = prior.group.astype(jnp.int32)
    group_sums = partial(jax.ops.segment_sum, segment_ids=group, num_segments=len(prior.widths))
    gammas, succeeded = _try_gamma(key, (prior.shape + group_sums(jnp.ones_like(draw.flat))) / 2)
    twice_rate = prior.shape * prior.widths**2 + group_sums(draw.flat**2)
    scales = jnp.sqrt(twice_rate / (2 * gammas))[group]
    log_chances = (draw.scales**2 - scales**2) / (2 * prior.reach**2)
    accepted = jnp.log(uniforms(key, "reach", gammas))[group] < log_chances
    return replace(draw, scales=jnp.where(succeeded[group] & accepted, scales, draw.scales))


def _try_gamma(key: Array, shapes: Array) -> tuple[Array, Array]:
    """Gamma variates of rate 1, by one try of Marsaglia and Tsang's (2000) rejection method.

    It also returns where the try succeeded, which is at least 19 times in 20. That chance depends
    on the shape alone, so a chain may keep its old value after a failure, and needs no loop.
    """
    z = normals(key, "gamma", shapes)
    test_uniform, shape_uniform = uniforms(key, "gamma test", jnp.stack([shapes, shapes]))
    # The method needs a shape of at least 1, so it draws for shape + 1. Its d is that less 1/3.
    d = shapes + 2 / 3
    v = (1 + z / jnp.sqrt(9 * d)) ** 3
    # A Gamma(a + 1) variate times a uniform one to the power 1 / a is Gamma(a).
    gammas = d * v * shape_uniform ** (1 / shapes)
    succeeded = jnp.log(test_uniform) < z**2 / 2 + d * (1 - v + jnp.log(v))
    return gammas, succeeded


def metropolis_noise(key: Array, draw: Draw, prior: Hierarchy, objective: Objective) -> Draw:
    """Random-walk Metropolis steps on the log of the noise's scale, for one target at a time."""
    if draw.learned is None:
        return draw
    targets = len(draw.learned)
    proposals = NOISE_PROPOSALS * targets
    like = jnp.zeros(proposals, draw.learned.dtype)
    test_uniforms, size_uniforms = uniforms(key, "noise", jnp.stack([like, like]))
    # With n cases the posterior's width is about 1 / √n, but it may be as large as 1. So the
    # jumps have sizes between those two, and the square root makes the small ones commoner.
    jumps = normals(key, "noise jump", like) * objective.penalty_share ** (size_uniforms**0.5 / 2)
    # The noise parameter is the scale to this power, since a dispersion is like a variance.
    power = plain_of(objective.likelihood).noise_power

    def prior_energy(learned: Array) -> Array:
        """Minus the log prior density of the log of the scale, up to a constant."""
        log_scale = jnp.log(learned) / power
        return prior.noise_shape * (log_scale + (prior.noise * jnp.exp(-log_scale)) ** 2 / 2)

    def metropolis_step(i: Array, old: Array) -> Array:
        log_change = power * jumps[i]
        this_target = jnp.arange(targets) == i % targets
        new = old * jnp.exp(log_change * this_target)
        change = potential_change(objective, replace(draw, learned=old), replace(draw, learned=new))
        change += jnp.sum(prior_energy(new) - prior_energy(old))
        return jnp.where(jnp.log(test_uniforms[i]) < -change, new, old)

    return replace(draw, learned=jax.lax.fori_loop(0, proposals, metropolis_step, draw.learned))

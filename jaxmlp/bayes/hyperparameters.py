"""Updates of the prior's scales and of the noise level, with the parameters held fixed."""

from dataclasses import replace

import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, normals, uniforms
from jaxmlp.bayes.draw import Draw
from jaxmlp.bayes.potential import potential_change
from jaxmlp.bayes.prior import Hierarchy
from jaxmlp.core import Objective
from jaxmlp.likelihoods import plain_of

# For each target, between two trajectories. More would mix better, but each reads every case.
NOISE_PROPOSALS = 4


def update_hyperparameters(key: Array, draw: Draw, prior: Hierarchy, objective: Objective) -> Draw:
    draw = replace(draw, scales=prior.gibbs_scales(key, draw.flat, draw.scales))
    if draw.learned is None:
        return draw
    return replace(draw, learned=metropolis_noise(key, draw, prior, objective))


def metropolis_noise(key: Array, draw: Draw, prior: Hierarchy, objective: Objective) -> Array:
    """Random-walk Metropolis steps on the log of the noise's scale, for one target at a time."""
    assert draw.learned is not None
    targets = len(draw.learned)
    proposals = NOISE_PROPOSALS * targets
    like = jnp.zeros(proposals, draw.learned.dtype)
    test_uniforms, size_uniforms = uniforms(key, "noise", jnp.stack([like, like]))
    # With n cases the posterior's width is about 1 / √n, but it may be as large as 1. So the
    # jumps have sizes between those two, and the square root makes the small ones commoner.
    jumps = normals(key, "noise jump", like) * objective.penalty_share ** (size_uniforms**0.5 / 2)
    # The noise parameter is the scale to this power, since a dispersion is like a variance.
    power = plain_of(objective.likelihood).noise_power

    def metropolis_step(i: Array, old: Array) -> Array:
        log_change = power * jumps[i]
        this_target = jnp.arange(targets) == i % targets
        new = old * jnp.exp(log_change * this_target)
        change = potential_change(objective, replace(draw, learned=old), replace(draw, learned=new))
        old_prior = prior.noise_energy(jnp.log(old) / power)
        new_prior = prior.noise_energy(jnp.log(new) / power)
        accepted = jnp.log(test_uniforms[i]) < -change - jnp.sum(new_prior - old_prior)
        return jnp.where(accepted, new, old)

    return lax.fori_loop(0, proposals, metropolis_step, draw.learned)

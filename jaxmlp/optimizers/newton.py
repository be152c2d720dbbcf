"""Newton and Levenberg-Marquardt: solve (B + λ I) p = -g for the step p.

Here g is the gradient, B the curvature, and λ the damping. A larger λ gives a shorter step, nearer
to the gradient's direction, so it acts as a trust region. It follows the ratio of the objective's
actual reduction to the one that the quadratic model predicts (Nocedal and Wright, Numerical
Optimization, chapters 4 and 10). I is the identity in the units of `convergence.scale`.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._util import Array, as_record
from jaxmlp.core import AnyModel, Check, Net, Objective, Optimizer
from jaxmlp.optimizers import lapack
from jaxmlp.optimizers.convergence import Convergence, Convergent, Tolerance, initial_convergence
from jaxmlp.optimizers.curvature import affordable_fisher, dithered, fisher_matrix, hessian_matrix
from jaxmlp.optimizers.stationarity import rounding

# Nocedal and Wright's cutoffs for that ratio. Between them the damping stays as it is.
LOW_CUTOFF = 0.25
HIGH_CUTOFF = 0.75
# The damping rises faster than it falls, since too little of it wastes a whole step.
DAMPING_INCREASE = 4
DAMPING_DECREASE = 1 / 3
INITIAL_DAMPING = 0.1  # cautious, if the curvature per case is about 1
# As a share of the machine epsilon: too little to affect a step, but a few increases restore it.
MIN_DAMPING = 1 / 16


class State(NamedTuple):
    damping: Array
    convergence: Convergence


def _adapt_damping(damping: Array, reduction_ratio: Array) -> Array:
    """A ratio of NaN passes neither cutoff, and so raises the damping."""
    very_good = reduction_ratio > HIGH_CUTOFF
    factor = jnp.where(reduction_ratio > LOW_CUTOFF, 1, DAMPING_INCREASE)
    factor = jnp.where(very_good, DAMPING_DECREASE, factor).astype(damping.dtype)
    return jnp.maximum(damping * factor, MIN_DAMPING * jnp.finfo(damping.dtype).eps)


@as_record
class Newton(Convergent[State]):
    name = "newton"
    dense = True
    jacobians = True

    def curvature(self, net: AnyModel, objective: Objective) -> Array:
        return hessian_matrix(objective, net)

    def fisher(self, net: AnyModel, objective: Objective, curvature: Array) -> Array:
        """For a review. The Hessian would not do: rounding makes a singular one indefinite."""
        return affordable_fisher(objective, net)

    def init(self, key: Array, net: AnyModel) -> State:
        flat = ravel_pytree(net)[0]
        return State(jnp.array(INITIAL_DAMPING, flat.dtype), initial_convergence(flat))

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        flat, unravel = ravel_pytree(net)
        value, gradient_tree = objective.value_and_gradient(net)
        gradient = ravel_pytree(gradient_tree)[0]
        curvature = self.curvature(net, objective)
        fisher = partial(self.fisher, net, objective, curvature)
        # Its steps are dear and have the curvature at hand, so each is as good as a check.
        convergence = self.update_convergence(state.convergence, value, gradient)
        check = Check(value, every=1, is_made=jnp.array(True), is_due=jnp.array(True))
        convergence, restart = self.reviewed(convergence, objective, net, gradient, fisher, check)
        damping = jnp.where(restart, INITIAL_DAMPING, state.damping)
        added = damping / convergence.scale**2

        # An indefinite matrix factors to NaN, which fails like a bad step and raises the damping.
        step = -lapack.solve(curvature + jnp.diag(added), gradient)
        # The model predicts -g·p - ½ p·B p, in which B p = -g - λ p.
        predicted_reduction = 0.5 * jnp.sum(step * (added * step - gradient))
        forgiven = rounding(value, convergence.size)
        actual_reduction = value - objective.value(unravel(flat + step)) + forgiven
        damping = _adapt_damping(damping, actual_reduction / predicted_reduction)

        flat = jnp.where(actual_reduction >= 0, flat + step, flat)
        return unravel(flat), State(damping, convergence)


@as_record
class LevenbergMarquardt(Newton):
    name = "levenberg_marquardt"

    def curvature(self, net: AnyModel, objective: Objective) -> Array:
        return fisher_matrix(dithered(objective), net)

    def fisher(self, net: AnyModel, objective: Objective, curvature: Array) -> Array:
        return curvature


def newton(*, tolerance: Tolerance = None) -> Optimizer:
    """Newton's method with the exact Hessian, damped so that every step descends.

    Full batch only, for up to 2,000 parameters. `tolerance` is as in `conjugate_gradient`.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8, scale=1.0)
    >>> run = jm.train(nets, x, y, "gaussian", jm.newton(), penalty=0.001)
    """
    return Newton(tolerance)


def levenberg_marquardt(*, tolerance: Tolerance = None) -> Optimizer:
    """`newton` with the Fisher information for the Hessian, so that it serves every likelihood.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8, scale=1.0)
    >>> run = jm.train(nets, x, y, "gaussian", jm.levenberg_marquardt(), penalty=0.001)
    """
    return LevenbergMarquardt(tolerance)

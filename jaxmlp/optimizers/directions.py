"""Conjugate gradient, BFGS and L-BFGS: three ways to choose the line to search.

The formulas are those of Nocedal and Wright, Numerical Optimization, chapters 5 to 7. As there,
s is the last change in the parameters, y is the change that it made in the gradient g, and
ρ = 1 / (s·y).
"""

from dataclasses import field
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxmlp._util import Array, as_record, checks, trees
from jaxmlp.core import Optimizer, PerMember
from jaxmlp.optimizers.convergence import Tolerance
from jaxmlp.optimizers.line_search import LineSearch, Memory, Move, inner

# The first trial of conjugate gradient goes at most this many times as far as the last move did.
# Its estimate divides by the new slope, which can be nearly zero.
MAX_STEP_GROWTH = 10


@as_record
class ConjugateGradient(LineSearch):
    """The direction is -g + β × the last one, with Polak and Ribière's β kept from going negative:

    β = max(g·y / |the last g|², 0).
    """

    name = "conjugate_gradient"
    wolfe_c2 = 0.1  # Nocedal and Wright's value: conjugate directions need accurate searches
    patience = 1_000  # it takes more steps to cross a plateau than the quasi-Newton methods do

    def next_direction(self, memory: Memory, move: Move) -> tuple[Array, Array, Memory]:
        old_gradient = move.gradient - move.gradient_change
        beta = inner(move.gradient, move.gradient_change) / inner(old_gradient, old_gradient)
        direction = jnp.maximum(beta, 0) * move.direction - move.gradient
        # The length that would give, to first order, the same decrease as the last move.
        length = inner(old_gradient, move.step) / inner(move.gradient, direction)
        max_length = MAX_STEP_GROWTH * jnp.linalg.norm(move.step) / jnp.linalg.norm(direction)
        return direction, jnp.minimum(length, max_length), ()


def _rho_and_gamma(move: Move) -> tuple[Array, Array]:
    """ρ, and γ = s·y / y·y, which estimates the inverse curvature along the move.

    Both are 0 unless the objective curves upward there. That skips the update, and so keeps the
    estimate of the inverse Hessian positive definite.
    """
    sy = inner(move.step, move.gradient_change)
    yy = inner(move.gradient_change, move.gradient_change)
    curves_upward = (sy > 0) & jnp.isfinite(1 / sy) & jnp.isfinite(sy / yy)
    rho = jnp.where(curves_upward, 1 / sy, 0)
    gamma = jnp.where(curves_upward, sy / yy, 0)
    return rho, gamma


@as_record
class Bfgs(LineSearch):
    """The direction is -H g. The memory is H, an estimate of the inverse Hessian:

    H ← (I - ρ s yᵀ) H (I - ρ y sᵀ) + ρ s sᵀ.
    """

    name = "bfgs"
    dense = True

    def initial_memory(self, flat: Array) -> Memory:
        return jnp.eye(len(flat), dtype=flat.dtype)

    def next_direction(self, memory: Memory, move: Move) -> tuple[Array, Array, Memory]:
        rho, _ = _rho_and_gamma(move)
        y = move.gradient_change
        # Multiplied out, the update is H + u vᵀ + v uᵀ, which needs no product of two matrices.
        u = rho * move.step
        hy = inner(memory, y[None])
        v = 0.5 * (inner(y, hy) * u + move.step) - hy
        inverse_hessian = memory + jnp.outer(u, v) + jnp.outer(v, u)
        direction = -inner(inverse_hessian, move.gradient[None])
        return direction, jnp.ones_like(rho), inverse_hessian


@as_record
class Lbfgs(LineSearch):
    """BFGS with H left implicit. The memory is s, y and ρ of the last few moves, newest first."""

    memory: Any  # a count or a `PerMember`; in a step, one number
    slots: int = field(metadata=trees.STATIC)  # for moves: the largest `memory` of any member
    name = "lbfgs"

    def initial_memory(self, flat: Array) -> Memory:
        # A slot whose ρ is 0 has no effect.
        vectors = jnp.zeros((self.slots, len(flat)), flat.dtype)
        return vectors, vectors, vectors[:, 0]

    def next_direction(self, memory: Memory, move: Move) -> tuple[Array, Array, Memory]:
        rho, gamma = _rho_and_gamma(move)
        newest = (move.step, move.gradient_change, rho)
        s, y, rhos = (jnp.concatenate([new[None], old[:-1]]) for new, old in zip(newest, memory))
        memory = s, y, jnp.where(jnp.arange(self.slots, dtype=rho.dtype) < self.memory, rhos, 0)
        direction = -_two_loop_recursion(memory, gamma, move.gradient)
        return direction, jnp.ones_like(rho), memory


def _two_loop_recursion(memory: Memory, gamma: Array, gradient: Array) -> Array:
    """H g, where H is what the BFGS updates in `memory` make of γ I, or of I if γ is 0."""

    def newest_first(q: Array, update: tuple[Array, ...]) -> tuple[Array, Array]:
        s, y, rho = update
        alpha = rho * inner(s, q)
        return q - alpha * y, alpha

    def oldest_first(r: Array, update: tuple[Array, ...]) -> tuple[Array, None]:
        s, y, rho, alpha = update
        beta = rho * inner(y, r)
        return r + (alpha - beta) * s, None

    q, alphas = lax.scan(newest_first, gradient, memory)
    r = jnp.where(gamma > 0, gamma, 1) * q
    r, _ = lax.scan(oldest_first, r, (*memory, alphas), reverse=True)
    return r


def conjugate_gradient(*, tolerance: Tolerance = None) -> Optimizer:
    """Polak-Ribière conjugate gradient, with a strong Wolfe line search and restarts.

    Full batch only. A step is one evaluation of the objective and its gradient. A member is
    `CONVERGED` when its gradient and curvature promise no gain beyond rounding, in any units; or
    when no entry of its gradient per case exceeds `tolerance`, which may be `per_member`. It is
    `STALLED` if it gets stuck elsewhere, as on a ReLU's kink, and rescaled steps do not free it.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8, scale=1.0)
    >>> run = jm.train(nets, x, y, "gaussian", jm.conjugate_gradient(), penalty=0.001)
    """
    return ConjugateGradient(tolerance)


def bfgs(*, tolerance: Tolerance = None) -> Optimizer:
    """The BFGS quasi-Newton method, for up to 2,000 parameters. See `conjugate_gradient`.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8, scale=1.0)
    >>> run = jm.train(nets, x, y, "gaussian", jm.bfgs(), penalty=0.001)
    >>> bool(np.all(run.status == jm.Status.CONVERGED))
    True
    """
    return Bfgs(tolerance)


def lbfgs(*, memory: int | PerMember = 10, tolerance: Tolerance = None) -> Optimizer:
    """BFGS from the last `memory` moves only, for any size. See `conjugate_gradient`.

    `memory` may be `per_member`. Every member then pays for the largest.

    >>> x, y = jm.noisy_sine(0)
    >>> nets = jm.init(0, (1, 3, 1), members=8, scale=1.0)
    >>> run = jm.train(nets, x, y, "gaussian", jm.lbfgs(), penalty=0.001)
    """
    if isinstance(memory, PerMember):
        slots = max(checks.count("memory", value) for value in memory.values.tolist())
    else:
        slots = memory = checks.count("memory", memory)
    return Lbfgs(tolerance, memory, slots)

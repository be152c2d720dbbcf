"""Second derivatives of an objective: (parameters, parameters), in the order of `ravel_pytree`."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._src.base.cases import Batch, summed
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import Objective, Penalty, outputs_with_offset

# Parameters. Factoring a matrix of this size takes about a tenth of a second.
DENSE_LIMIT = 2_000


def hessian_matrix(objective: Objective, net: AnyModel) -> Array:
    flat, unravel = ravel_pytree(net)
    return objective.derivative(lambda f: jax.hessian(lambda flat: f(unravel(flat))), flat)


def fisher_matrix(objective: Objective, net: AnyModel) -> Array:
    """The Hessian, with the Fisher information Jᵀ F J in place of the likelihood's part."""

    def information(batch: Batch) -> Array:
        cases, weights = batch.cases, batch.weights[None]
        f = jnp.where(weights != 0, outputs_with_offset(net, cases), 0)
        about_f = jax.vmap(objective.likelihood.fisher, -1, -1)(f, cases.y)
        if cases.observed is not None:
            weights = weights * cases.observed
        about_f *= jnp.tile(weights, (len(f) // len(weights), 1))[None]
        jacobian = output_jacobian(net, cases.x)
        scaled = jnp.sum(about_f[:, :, None] * jacobian[None], axis=1)
        return jnp.einsum("opc,oqc->pq", jacobian, scaled, precision="highest")

    of_penalty = objective.penalty_share * penalty_hessian(objective.penalty, net)
    return summed(information, objective.batch) + of_penalty


def penalty_hessian(penalty: Penalty, net: AnyModel) -> Array:
    flat, unravel = ravel_pytree(net)
    if penalty.function is None:
        # A sum of squares has a diagonal Hessian, equal to its gradient at 1.
        return jnp.diag(ravel_pytree(jax.grad(penalty)(unravel(jnp.ones_like(flat))))[0])
    return jax.hessian(lambda flat: penalty(unravel(flat)))(flat)


def output_jacobian(net: AnyModel, x: Array) -> Array:
    """(outputs, parameters, cases), at inputs with cases last."""
    flat, unravel = ravel_pytree(net)

    def of_case(case: Array) -> Array:
        return jax.jacrev(lambda flat: unravel(flat).outputs(case[..., None])[:, 0])(flat)

    return jax.vmap(of_case, -1, -1)(x)

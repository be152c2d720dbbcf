"""A training problem, and the surface that it shows an optimiser."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.cases import Cases, cases_last, with_offset
from jaxmlp._src.model.likelihoods import Likelihood
from jaxmlp._src.model.network import forward
from jaxmlp._src.model.objective import l2_penalty, weighted_loss
from jaxmlp._src.optimizers.optimizer import Optimizer
from jaxmlp._src.training.batches import Batch, summed
from jaxmlp._src.training.stopping import Limits


class Model(NamedTuple):
    """What the loop needs to know of a parameter pytree."""

    # (params, x, seed) -> outputs, cases last. The seed is None except in a minibatch step.
    outputs: Callable[[Tree, Array, Array | None], Array]
    # (params, strengths) -> a weighted sum of squares
    penalty: Callable[[Tree, Any], Array]


PERCEPTRON = Model(lambda net, x, seed: forward(net, x), l2_penalty)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Problem:
    """Everything but the parameters. For the scheduler, any array may be a `PerMember`."""

    likelihood: Likelihood
    optimizer: Optimizer
    penalty: Any
    cases: Cases
    estimation: Array  # (cases,) weights
    validation: Array
    limits: Limits
    marks: Array  # the rising steps that the history holds
    seed: Array
    count: Any = None  # the cases before padding
    model: Model = field(default=PERCEPTRON, metadata={"static": True})
    batch_size: int | None = field(default=None, metadata={"static": True})
    in_order: bool = field(default=False, metadata={"static": True})  # batches as they lie
    record_params: bool = field(default=False, metadata={"static": True})


@dataclass(frozen=True)
class BatchSurface:
    """The objective per unit weight, on a batch whose weights sum to 1 (on average)."""

    problem: Problem
    batch: Batch
    penalty_share: Array
    seed: Array | None = None

    def penalty(self, params: Tree) -> Array:
        return self.penalty_share * self.problem.model.penalty(params, self.problem.penalty)

    def _loss(self, params: Tree, batch: Batch) -> Array:
        f = self.problem.model.outputs(params, batch.cases.x, self.seed)
        return weighted_loss(self.problem.likelihood, f, batch.cases, batch.weights)

    def _total(self, derivative: Callable[..., Any], params: Tree) -> Tree:
        loss = summed(lambda part: derivative(lambda p: self._loss(p, part))(params), self.batch)
        return jax.tree.map(jnp.add, loss, derivative(self.penalty)(params))

    def value(self, params: Tree) -> Array:
        return self._total(lambda function: function, params)

    def gradient(self, params: Tree) -> Tree:
        return self._total(jax.grad, params)

    def value_and_gradient(self, params: Tree) -> tuple[Array, Tree]:
        return self._total(jax.value_and_grad, params)

    def hessian(self, params: Tree) -> Array:
        flat, unravel = ravel_pytree(params)
        return self._total(lambda f: jax.hessian(lambda flat: f(unravel(flat))), flat)

    def fisher(self, params: Tree) -> Array:
        flat, unravel = ravel_pytree(params)
        outputs = self.problem.model.outputs

        def jacobian(x: Array) -> Array:
            return jax.jacrev(lambda flat: outputs(unravel(flat), x[:, None], None)[:, 0])(flat)

        def information(batch: Batch) -> Array:
            cases, weights = batch
            f = jnp.where(weights[None] != 0, with_offset(outputs(params, cases.x, None), cases), 0)
            about_f = jax.vmap(self.problem.likelihood.fisher, -1, -1)(f, cases.y)
            weights = weights[None] if cases.observed is None else weights[None] * cases.observed
            about_f *= jnp.tile(weights, (len(f) // len(weights), 1))[None]
            slopes = jax.vmap(jacobian, -1, -1)(cases.x)  # (outputs, parameters, cases)
            scaled = jnp.sum(about_f[:, :, None] * slopes[None], axis=1)
            return jnp.einsum("opc,oqc->pq", slopes, scaled, precision="highest")

        # A sum of squares has a diagonal Hessian, equal to its gradient at 1.
        diagonal = jax.grad(lambda flat: self.penalty(unravel(flat)))(jnp.ones_like(flat))
        return summed(information, self.batch) + jnp.diag(diagonal)


def whole_surface(problem: Problem) -> BatchSurface:
    """The surface of all estimation cases."""
    total = jnp.sum(problem.estimation)
    batch = Batch(cases_last(problem.cases), problem.estimation / total)
    return BatchSurface(problem, batch, 1 / total)

"""Gradient descent, Adam and optax transformations."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.types import Array, Tree
from jaxmlp._src.model.network import Network
from jaxmlp._src.model.objective import per_layer
from jaxmlp._src.optimizers.optimizer import Optimizer, Surface


@trees.register
@dataclass(frozen=True)
class Schedule:
    """Keeps a function out of the traced leaves."""

    function: Any = field(metadata={"static": True})


@dataclass(frozen=True)
class Descent(Optimizer):
    """Moves each layer against a direction, by that layer's step size."""

    step_size: Any

    def direction(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def prepared(self, layers: int) -> Self:
        sizes = per_layer("step_size", self.step_size, layers)
        return replace(self, step_size=tuple(Schedule(s) if callable(s) else s for s in sizes))

    def init(self, params: Network) -> Any:
        # Schedules count on their own, so that they go on when the data change.
        return jnp.zeros((), jnp.int32), self.direction().init(params)  # type: ignore[arg-type]

    def step(self, params: Tree, state: Any, surface: Surface, count: Array) -> tuple[Tree, Any]:
        taken, inner = state
        direction, inner = self.direction().update(surface.gradient(params), inner)
        sizes = tuple(s.function(taken) if isinstance(s, Schedule) else s for s in self.step_size)
        etas = Network.tree_unflatten(params.activation, (sizes, sizes))
        params = jax.tree.map(
            lambda w, eta, d: w - jnp.asarray(eta, w.dtype) * d, params, etas, direction
        )
        return params, (taken + 1, inner)


@trees.register
@dataclass(frozen=True)
class GradientDescent(Descent):
    name = "gradient_descent"

    def direction(self) -> optax.GradientTransformation:
        return optax.identity()


@trees.register
@dataclass(frozen=True)
class Adam(Descent):
    name = "adam"
    patience = 1_000

    def direction(self) -> optax.GradientTransformation:
        return optax.scale_by_adam()


@trees.register
@dataclass(frozen=True)
class Optax(Optimizer):
    transformation: Any = field(metadata={"static": True})
    name = "optax"

    def init(self, params: Tree) -> Any:
        return self.transformation.init(params)

    def step(self, params: Tree, state: Any, surface: Surface, count: Array) -> tuple[Tree, Any]:
        value, gradient = surface.value_and_gradient(params)
        # Line searches and Polyak steps want the extra arguments; the others ignore them.
        updates, new = optax.with_extra_args_support(self.transformation).update(
            gradient, state, params, value=value, grad=gradient, value_fn=surface.value
        )
        new = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), new, state)
        return optax.apply_updates(params, updates), new


def _checked(step_size: Any) -> Any:
    per_layer("step_size", step_size, len(step_size) if isinstance(step_size, tuple) else 1)
    if not isinstance(step_size, tuple):
        checks.positive("step_size", step_size)
    return step_size


def gradient_descent(step_size: Any) -> Optimizer:
    """The lecture's update, w ← w - η g, with g the gradient of `objective` per case.

    `step_size` is η: a number, a schedule (a JAX function of the step, as in optax), a
    `per_member`, or a tuple of these with one per layer. A 0 in the tuple freezes that layer.

    >>> x, y = jm.noisy_sine(0)
    >>> optimizer = jm.gradient_descent((0.3, 0.1))
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", optimizer, steps=100)
    """
    return GradientDescent(_checked(step_size))


def adam(step_size: Any = 0.01) -> Optimizer:
    """Adam (Kingma and Ba 2015) with β = (0.9, 0.999). `step_size` is as in `gradient_descent`.

    >>> x, y = jm.noisy_sine(0)
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", jm.adam(), steps=100)
    """
    return Adam(_checked(step_size))


def as_optimizer(optimizer: Any) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    if isinstance(optimizer, optax.GradientTransformation):
        return Optax(optimizer)
    raise TypeError(
        "optimizer must be made by a call such as adam(0.01) or lbfgs(), "
        f"or be an optax transformation; not {optimizer!r}."
    )

"""Gradient descent, and the protocol that it shares with every other optimiser."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

from jaxmlp._util import Array, Numeric, as_record, trees
from jaxmlp.core.members import PerLayer, checked_step_size, per_layer
from jaxmlp.core.model import AnyModel, Net
from jaxmlp.core.objective import Objective

State = TypeVar("State")


class Check(NamedTuple):
    """What an optimiser is told of a check. The first is made before any step."""

    value: Array  # of the objective, on all cases
    every: Numeric  # steps
    is_made: Array  # if not, the loop pauses for another member or for the record: change nothing
    is_due: Array  # if not, the steps have run out: change nothing that a further step would read


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Optimizer(Generic[State]):
    """An update rule, or a sampler. Subclass it, and write `init` and `step`.

    A subclass becomes a frozen dataclass and a pytree. So its fields are traced floats, and may
    differ by member. Splits, stopping, history and checkpoints come from the loop in train.py.
    """

    name: ClassVar[str]  # by which a saved run knows it; by default, that of the class
    patience: ClassVar[int] = 10_000  # steps that its plateaus can last; see `Stopping`
    converges: ClassVar[bool] = False  # whether it ends by itself at an optimum
    descends: ClassVar[bool] = True  # if not, as in a sampler, a rising objective is no divergence
    jacobians: ClassVar[bool] = False  # whether a step holds every parameter's slope at each case

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__)
        trees.register(dataclass(frozen=True)(cls))

    def prepared(self, net: AnyModel, batch_size: int | None) -> Self:
        """This optimiser, checked against what it will train."""
        return self

    def searches_lines(self, net: AnyModel) -> bool:
        """Whether it tries steps out. A derivative cannot then follow them."""
        return self.converges

    def init(self, key: Array, net: AnyModel) -> State:
        """What it remembers from step to step: a pytree of arrays, or () for nothing."""
        raise NotImplementedError(f"{type(self).__name__} must define init(self, key, net).")

    def step(self, key: Array, net: Net, state: State, objective: Objective) -> tuple[Net, State]:
        """One update: the next net and state. The key is the member's own, and new every step."""
        raise NotImplementedError(
            f"{type(self).__name__} must define step(self, key, net, state, objective)."
        )

    def at_check(self, net: AnyModel, state: State, objective: Objective, check: Check) -> State:
        """The place for work that would cost too much at every step."""
        return state

    def report(self, net: Net, state: State) -> Net:
        """The point to score and return, where that is not the one that the steps move."""
        return net

    def converged(self, state: State) -> Array:
        return jnp.array(False)

    def stalled(self, state: State) -> Array:
        """Whether it has given up, short of convergence."""
        return jnp.array(False)


@functools.singledispatch
def as_optimizer(optimizer: object) -> Optimizer:
    """Optimisers of other libraries register their adapters here."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    raise TypeError(
        "optimizer must be made by a call such as adam(0.01) or lbfgs(), "
        f"or be an optax transformation; not {optimizer!r}."
    )


@trees.register
@dataclass(frozen=True)
class Schedule:
    """A step size that is a function of the step, kept out of the traced leaves."""

    function: Callable[[Numeric], Numeric] = field(metadata=trees.STATIC)


@as_record
class GradientDescent(Optimizer[tuple[Array, Any]]):
    """The state counts the steps for schedules, and holds any memory that `direction` keeps."""

    step_size: Any  # as the user gave it; once prepared, a tuple with one for each layer
    name = "gradient_descent"

    def prepared(self, net: AnyModel, batch_size: int | None) -> Self:
        sizes = per_layer("step_size", self.step_size, net.layer_count)
        return replace(self, step_size=tuple(Schedule(s) if callable(s) else s for s in sizes))

    def init(self, key: Array, net: AnyModel) -> tuple[Array, Any]:
        return jnp.zeros((), jnp.int32), ()

    def direction(self, gradient: Net, memory: Any) -> tuple[Net, Any]:
        return gradient, memory

    def step(self, key: Array, net: Net, state: Any, objective: Objective) -> tuple[Net, Any]:
        taken, memory = state
        direction, memory = self.direction(objective.gradient(net), memory)
        etas = [s.function(taken) if isinstance(s, Schedule) else s for s in self.step_size]
        leaves = zip(jax.tree.leaves(net), jax.tree.leaves(direction), net.groups())
        moved = [w - jnp.asarray(etas[group.layer], w.dtype) * d for w, d, group in leaves]
        return jax.tree.unflatten(jax.tree.structure(net), moved), (taken + 1, memory)


def gradient_descent(step_size: PerLayer) -> Optimizer:
    """The lecture's update, w ← w - η g, with g the gradient of `objective` per case.

    `step_size` is η: a number, a schedule (a JAX function of the step, as in optax), a
    `per_member`, or a tuple of these with one per layer. A 0 in the tuple freezes that layer.

    >>> x, y = jm.noisy_sine(0)
    >>> optimizer = jm.gradient_descent((0.3, 0.1))
    >>> run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", optimizer, steps=100)
    """
    return GradientDescent(checked_step_size(step_size))

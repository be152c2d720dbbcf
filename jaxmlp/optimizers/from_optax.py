"""Any optax transformation as an `Optimizer`."""

from collections.abc import Callable
from dataclasses import field
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import optax

from jaxmlp._util import Array, trees
from jaxmlp.core import AnyModel, Net, Objective, Optimizer, as_optimizer

OptimizerLike: TypeAlias = Optimizer | optax.GradientTransformation | optax.MultiSteps
LINE_SEARCHES = optax.ScaleByZoomLinesearchState, optax.ScaleByBacktrackingLinesearchState


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _keys_as_words(state: optax.OptState) -> optax.OptState:
    """Keys as their words, since NumPy and files hold no keys."""
    state = jax.tree.map(jnp.asarray, state)
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, state)


class Optax(Optimizer[optax.OptState]):
    transformation: optax.GradientTransformation = field(metadata=trees.STATIC)
    name = "optax"

    def _initial_state(self, net: AnyModel) -> optax.OptState:
        state = self.transformation.init(cast(optax.Params, net))
        if _nodes(state, optax.LookaheadState):
            raise TypeError(
                "optax.lookahead needs two sets of parameters, and a model is one. Use its inner "
                "optimizer, or optax.contrib.schedule_free, which averages too."
            )
        return jax.tree.map(jnp.asarray, state)

    def searches_lines(self, net: AnyModel) -> bool:
        state = jax.eval_shape(self._initial_state, net)
        return any(_nodes(state, kind) for kind in LINE_SEARCHES)

    def init(self, key: Array, net: AnyModel) -> optax.OptState:
        def own(leaf: Array) -> Array:
            legacy = leaf.dtype == jnp.uint32 and leaf.shape == (2,)
            return jax.random.fold_in(leaf, key[0]) if legacy or _is_key(leaf) else leaf

        return _keys_as_words(jax.tree.map(own, self._initial_state(net)))

    def step(
        self, key: Array, net: Net, state: optax.OptState, objective: Objective
    ) -> tuple[Net, optax.OptState]:
        value, gradient = objective.value_and_gradient(net)
        updates, state = self.updates(net, state, value, gradient, objective.value)
        moved = cast(Net, optax.apply_updates(cast(optax.Params, net), updates))
        # Weight decay and noise move even what has no gradient.
        return trees.with_leaves_of(net, objective.penalty.fixed, moved), state

    def updates(
        self,
        net: Net,
        state: optax.OptState,
        value: Array,
        gradient: Net,
        value_at: Callable[[Net], Array],
    ) -> tuple[optax.Updates, optax.OptState]:
        def typed(first: Array, leaf: Array) -> Array:
            if not _is_key(first):
                return leaf
            return jax.random.wrap_key_data(jnp.asarray(leaf), impl=jax.random.key_impl(first))

        # Line searches refuse any argument but their own; most others ignore them all.
        extra = {"value": value, "grad": gradient, "value_fn": value_at}
        if _nodes(state, optax.contrib.HutchinsonState):
            extra = {"obj_fn": value_at}
        updates, new = optax.with_extra_args_support(self.transformation).update(
            cast(optax.Params, gradient),
            jax.tree.map(typed, self._initial_state(net), state),
            cast(optax.Params, net),
            **extra,
        )
        return updates, jax.tree.map(lambda a, b: a.astype(b.dtype), _keys_as_words(new), state)

    def report(self, net: Net, state: optax.OptState) -> Net:
        for inner in _nodes(state, optax.contrib.ScheduleFreeState):
            net = optax.contrib.schedule_free_eval_params(inner, cast(optax.Params, net))
        return net


def _nodes(state: optax.OptState, kind: type) -> list[optax.OptState]:
    found = jax.tree.leaves(state, lambda node: isinstance(node, kind))
    return [node for node in found if isinstance(node, kind)]


as_optimizer.register(optax.GradientTransformation, Optax)


@as_optimizer.register
def _from_multi_steps(optimizer: optax.MultiSteps) -> Optimizer:
    return Optax(optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update))

"""optax sees the user's own params."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp._util import trees
from jaxmlp.core import as_optimizer

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
X = np.reshape(X, (-1, 1))


def dense(p, x):
    return jnp.tanh(x @ p["in"]["w"] + p["in"]["b"]) @ p["out"]


DENSE = jm.Model(dense, {"in": {"w": jnp.ones((1, 2)), "b": jnp.arange(2.0)}, "out": jnp.ones(2)})
MLP = jm.Model(lambda m, x: jax.vmap(m)(x), eqx.nn.MLP(1, 1, 3, 1, key=jax.random.key(0)))


def by_path(params):
    def label(path, _):
        return "frozen" if "layers[0]" in jax.tree_util.keystr(path) else "free"

    return jax.tree.map_with_path(label, params)


@pytest.mark.parametrize(
    ("net", "optimizer"),
    [
        (DENSE, optax.adamw(0.1, weight_decay=1, mask={"in": True, "out": False})),
        (MLP, optax.partition({"frozen": optax.set_to_zero(), "free": optax.adam(0.1)}, by_path)),
    ],
)
def test_masks_and_labels_act_as_in_the_users_own_loop(net, optimizer):
    params, static = eqx.partition(net.params, eqx.is_array)

    def loss(params):
        return jnp.mean((net.apply(eqx.combine(params, static), X).ravel() - Y) ** 2) / 2

    def step(_, carry):
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return eqx.apply_updates(carry[0], updates), state

    expected, _ = jax.lax.fori_loop(0, 5, step, (params, optimizer.init(params)))
    last = jm.train(net, X, Y, "gaussian", optimizer, steps=5).last[0]
    assert_close(last.arrays, tuple(jax.tree.leaves(expected)), 1e-4)


@pytest.mark.parametrize(
    "params", [DENSE.params, MLP.params, jnp.ones(3), (jnp.ones(3), jnp.ones(())), [jnp.ones(3)]]
)
@pytest.mark.parametrize(
    "optimizer", [optax.adam(0.1), optax.lbfgs(), optax.contrib.schedule_free_sgd()]
)
def test_a_state_has_the_paths_that_older_files_hold(params, optimizer):
    net = jm.Model(dense, params)
    state = jax.eval_shape(as_optimizer(optimizer).init, jnp.zeros(2, jnp.uint32), net)
    assert list(trees.named(state)) == list(trees.named(jax.eval_shape(optimizer.init, net)))

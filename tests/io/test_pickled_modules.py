import pickle

import equinox as eqx
import jax
import numpy as np

import jaxmlp as jm


def apply(layers, x):
    return layers[1](jax.vmap(layers[0])(x))


def test_a_pickled_equinox_model_can_be_applied():
    net = jm.Model(apply, (eqx.nn.Linear(1, 2, key=jax.random.key(0)), jax.nn.relu))
    again, x = pickle.loads(pickle.dumps(net)), np.ones((3, 1))
    assert jax.tree.structure(again) == jax.tree.structure(net)
    np.testing.assert_array_equal(jm.apply(again, x), jm.apply(net, x))

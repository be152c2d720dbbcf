"""A user's function, replayed with cases last, against the same function as it was written."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
RNG = np.random.default_rng(0)
# Everything is square, so that a wrong transpose raises no error about shapes.
X, W, V = RNG.normal(size=(3, 4, 4)).astype(np.float32)
PARAMS = {"w": W, "v": V, "b": V[0]}


@jax.custom_vjp
def reversed_gradient(z):
    return z


reversed_gradient.defvjp(lambda z: (z, None), lambda _, g: (g[:, ::-1],))

FUNCTIONS = {
    "dense": lambda p, x: jnp.tanh(x @ p["w"] + p["b"]) @ p["v"] + p["b"],
    "weights first": lambda p, x: (p["v"] @ jax.nn.silu(p["w"] @ x.T + p["b"][:, None])).T,
    "bias first": lambda p, x: jax.nn.relu(p["b"] + x @ p["w"].T) @ p["b"],
    "one number for each case": lambda p, x: x @ p["w"] + x.sum(axis=1, keepdims=True),
    "a product used twice": lambda p, x: (lambda a: (a + p["b"]) * a + p["v"])(x @ p["w"]),
    "gates": lambda p, x: jnp.where(x > 0, jax.nn.gelu(x @ p["w"]), jax.nn.softmax(x) ** 2),
    "own gradient": lambda p, x: reversed_gradient(jnp.tanh(x @ p["w"] + p["b"])) @ p["v"],
    "loop": lambda p, x: jax.lax.fori_loop(0, 2, lambda _, z: jnp.sin(z @ p["w"]), x),
    "half precision": lambda p, x: x.astype(jnp.float16) @ p["w"].astype(jnp.float16),
    "no input": lambda p, x: p["w"] @ p["v"],
}


def assert_same(apply, params, x):
    net = jm.Model(apply, params)

    def as_model(net, x):
        return jnp.sum(jnp.sin(jm.apply(net, x)) * X[0])

    def as_written(net, x):
        return jnp.sum(jnp.sin(apply(net.params, x).astype(float).reshape(4, -1)) * X[0])

    both = jax.jit(lambda *at: [jax.value_and_grad(f, (0, 1))(*at) for f in (as_model, as_written)])
    assert_close(*both(net, x), 1e-4)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_those_of_the_function(name):
    assert_same(FUNCTIONS[name], PARAMS, X)


def test_so_are_those_of_a_module_that_is_written_for_one_case():
    mlp = eqx.nn.MLP(4, 4, 4, 2, jnp.tanh, key=jax.random.key(0))
    assert_same(lambda mlp, x: jax.vmap(mlp)(x), mlp, X)


def test_no_layer_has_its_cases_first():
    net = jm.Model(FUNCTIONS["dense"], PARAMS)
    text = jax.jit(net.outputs).lower(np.ones((4, 37), np.float32)).as_text()
    assert "4x37" in text
    assert "37x4" not in text

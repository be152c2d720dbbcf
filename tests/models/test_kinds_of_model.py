"""Custom derivatives, gains, complex numbers and images."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

import jaxmlp as jm
from jaxmlp.models import cases_last

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0, 16)
KEY = jax.random.key(0)


def backward_gate(gate):
    through = jax.custom_vjp(lambda h: h)
    through.defvjp(lambda h: (h, None), lambda _, g: (g * gate,))
    return through


def saved_gate(gate):
    through = jax.custom_vjp(lambda h: h)
    through.defvjp(lambda h: (h, gate), lambda saved, g: (g * saved,))
    return through


def forward_gate(gate):
    through = jax.custom_jvp(lambda h: h)
    through.defjvps(lambda change, *_: change * gate)
    return through


@pytest.mark.parametrize("rule", [backward_gate, saved_gate, forward_gate])
@pytest.mark.parametrize("source", ["x", "params"])
def test_a_rule_may_close_over_a_value(rule, source):
    def apply(p, x):
        gate = (x if source == "x" else p["b"]) > 0.5
        return rule(gate)(jnp.tanh(x @ p["w"] + p["b"])).sum(axis=1)

    net = jm.Model(apply, {"w": jnp.ones((1, 2)), "b": jnp.arange(2.0)})
    expected = jax.jit(jax.grad(lambda p, x: jnp.sum((apply(p, x) - Y) ** 2) / 2))(net.params, X)
    assert_close(jax.jit(jax.grad(jm.objective))(net, X, Y, jm.Gaussian()).params, expected)


def test_the_rules_of_jax_are_still_replayed(monkeypatch):
    calls = []
    monkeypatch.setattr(cases_last.xla, "tanh", lambda a: calls.append(a) or a)
    net = jm.Model(lambda w, x: jax.nn.softplus(jax.nn.relu(jnp.tanh(x @ w))), jnp.ones((1, 2)))
    jax.eval_shape(jm.apply, net, X)
    assert calls


@pytest.mark.parametrize(
    "norm",
    [
        eqx.nn.LayerNorm(4),
        eqx.nn.LayerNorm((2, 2)),
        eqx.nn.RMSNorm(4),
        eqx.nn.GroupNorm(2, 4),
        {"ln_f": {"weight": jnp.ones(4), "bias": jnp.ones(4)}},
        {"norm1.weight": jnp.ones((4, 1, 1)), "rms_w": jnp.ones(4)},
        {"LayerNorm_0": {"scale": jnp.ones((2, 2))}},
    ],
)
def test_gains_are_not_penalised_and_start_no_layer(norm):
    first, last = eqx.nn.Linear(1, 4, key=KEY), eqx.nn.Linear(4, 1, key=KEY)
    net = jm.Model(print, (first, norm, last))
    expected = jnp.sum(first.weight**2) + 3 * jnp.sum(last.weight**2)
    assert_close(jm.l2_penalty(net, (1.0, 3.0)), expected)
    assert net.groups()[-1] == (1, "bias")
    assert jm.l2_penalty(jm.Model(print, norm), 1.0) == 0


@pytest.mark.parametrize("name", ["normal", "norm_head", "kiln"])
def test_weights_with_a_like_name_are_penalised(name):
    shape = (2, 1) if name == "norm_head" else (2,)
    assert jm.l2_penalty(jm.Model(print, {name: {"w": jnp.ones(shape)}}), 1.0) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.Model(print, {"z": np.ones(2, complex)}), r"params\['z'\] is complex"),
        (lambda: jm.apply(jm.Model(lambda w, x: 1j * x * w, jnp.ones(1)), X), "returned complex"),
        (lambda: jm.Network(([[1j]],), ([0.0],)), "weights and biases cannot hold complex"),
        (lambda: jm.apply(jm.init(0, (1, 1)), 1j * X), "x cannot hold complex"),
    ],
)
def test_complex_numbers_are_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def brightness(p, images):
    assert images.shape[1:] == (3, 2, 1)
    return p["w"] * images.mean(axis=(1, 2, 3)) + p["b"]


def test_fit_takes_images(tmp_path):
    def make(key, inputs, outputs):
        return jm.Model(brightness, {"w": jnp.ones(1), "b": jnp.zeros(1)})

    images = np.random.default_rng(0).integers(256, size=(60, 3, 2, 1)).astype(np.uint8)
    images[:, 0, 0] = 0
    y = images.mean(axis=(1, 2, 3)) + np.random.default_rng(1).normal(size=60)
    model = jm.fit(images[:40], y[:40], model=make, optimizer=jm.adam(0.1), folds=2)
    jm.save(model, tmp_path / "images")
    predicted = jm.predict(jm.load(tmp_path / "images", like=make), images[40:])
    assert np.sqrt(np.mean((predicted - y[40:]) ** 2)) < 2

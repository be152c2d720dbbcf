"""The pieces of the default fit, each against an answer worked out another way."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from support import assert_close

import jaxmlp as jm
from jaxmlp.core import xla
from jaxmlp.tabular.recipes.default.blend import blend_shares
from jaxmlp.tabular.recipes.default.feature_network import (
    LINE,
    STEP,
    WAVE,
    FeatureNetwork,
    Hyperparameters,
)
from jaxmlp.tabular.recipes.default.screening import inclusion_probabilities
from jaxmlp.tabular.recipes.default.soap import BAND, WARM_UP, Clipped, Soap


def small_network(dropout=0.0):
    rng = np.random.default_rng(0)
    hyperparameters = Hyperparameters(
        step_size=0.01, weight_decay=0.1, sharpness=3, dropout=dropout, scale_multiplier=2
    )
    return FeatureNetwork(
        (rng.normal(size=(4, 5)), rng.normal(size=(5, 2))),
        (rng.normal(size=5), rng.normal(size=2)),
        rng.normal(size=3),
        rng.normal(size=(2, 4)),
        np.array([[2, 0, 2, 1], [1, 0, 1, 2], [LINE, STEP, WAVE, STEP], [1, 0.5, 2, 0]]),
        np.array(hyperparameters),
    )


def test_a_member_computes_what_its_layout_says():
    net, x = small_network(), np.random.default_rng(1).normal(size=(50, 3))
    line, step, wave, _ = (x[:, [2, 0, 2, 1]] * net.lines[0] + net.lines[1]).T
    step, wave = np.clip(step * 12**0.5, -1, 1), ((wave + 0.5) % 1 - 0.5) * 12**0.5
    step, wave = ((3 * t - t**3) / 2 for t in (step, wave))
    features = np.c_[line, 0.5 * step, 2 * wave] * net.scales[[1, 0, 1]] * 2
    a = features @ net.weights[0][:3] + net.biases[0]
    expected = a * special.expit(3 * a) @ net.weights[1] + net.biases[1]
    assert_close(jax.jit(jm.apply)(net, x), expected, 1e-3)


@pytest.mark.parametrize("newer_jax", [False, True])
@pytest.mark.parametrize("cases", [3, 50])
def test_an_output_is_the_same_alone_and_for_few_cases(cases, newer_jax, monkeypatch):
    monkeypatch.setattr(xla, "SLOW_VECTOR_PRODUCTS", newer_jax)
    net, x = small_network(), np.random.default_rng(1).normal(size=(3, 50))
    (first, last), (bias, last_bias) = net.weights, net.biases
    alone = replace(net, weights=(first, last[:, 1:]), biases=(bias, last_bias[1:]))
    assert_close(jax.jit(alone.outputs)(x[:, :cases]), jax.jit(net.outputs)(x)[1:, :cases], 1e-4)


def test_training_has_the_gradient_of_prediction_and_dropout_has_its_mean():
    x, key = np.random.default_rng(1).normal(size=(3, 20)), np.array([1, 2], np.uint32)
    gradient = jax.jit(jax.grad(lambda net, key: jnp.sum(net.outputs(x, key) ** 2)))
    assert_close(gradient(small_network(), key), gradient(small_network(), None), 1e-3)

    net, outputs = small_network(dropout=0.3), jax.jit(FeatureNetwork.outputs)
    draws = outputs(net, np.repeat(x[:, :1], 20_000, axis=1), key)
    error = draws.mean(axis=1) - jax.jit(jm.apply)(net, x.T)[0]
    assert (abs(error) < 4 * draws.std(axis=1) / 20_000**0.5).all()


def test_a_member_that_bypasses_its_second_layer_is_shallow():
    shallow, x = small_network(), np.random.default_rng(1).normal(size=(50, 3))
    (first, last), (bias, last_bias) = shallow.weights, shallow.biases
    deep = replace(
        shallow,
        weights=(first, np.ones((5, 5)), last),
        biases=(bias, bias, last_bias),
        hyperparameters=np.array(Hyperparameters(*shallow.hyperparameters)._replace(bypass=1)),
    )
    assert_close(jax.jit(jm.apply)(deep, x), jax.jit(jm.apply)(shallow, x), 1e-4)


def test_soap_first_steps_by_the_sign_of_the_gradient_in_its_eigenbasis():
    net, rng = small_network(), np.random.default_rng(0)
    slopes = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), net)
    soap, objective = (
        Soap(10, 0.1, 0.5, damping=1e-6),
        SimpleNamespace(gradient=lambda _: slopes, step=0),
    )
    new, _ = jax.jit(lambda net: soap.step(None, net, soap.init(None, net), objective))(net)

    size, basis = 0.1 * 0.05 / WARM_UP, np.linalg.svd(slopes.weights[0])[0]
    moves = basis @ np.sign(basis.T @ slopes.weights[0]), np.sign(slopes.weights[1])
    for before, after, move in zip(net.weights, new.weights, moves):
        assert_close(after, (1 - 0.5 * size) * before - size * move, 1e-3)
    assert_close(new.biases[0], net.biases[0] - size * np.sign(slopes.biases[0]), 1e-3)


def test_soap_takes_no_leap_where_a_new_basis_has_momentum_but_no_variance():
    net, soap = small_network(), Soap(100, 0.1, 0.0)
    state = soap.init(None, net)
    state = state._replace(mean=jax.tree.map(np.ones_like, state.mean))
    objective = SimpleNamespace(gradient=lambda net: jax.tree.map(lambda w: 0 * w, net), step=50)
    new, _ = jax.jit(lambda net: soap.step(None, net, state, objective))(net)
    assert abs(new.biases[0] - net.biases[0]).max() < 0.1


def test_a_clipped_gaussian_has_the_slopes_of_hubers_loss():
    f, y = np.linspace(-2, 2, 9), np.zeros(9)
    slope = jax.grad(lambda f, y: Clipped(jm.Gaussian(), 0.7).loss(f[None], y[None]).sum())
    slopes = jax.vmap(slope)(f, y)
    assert_close(slopes, (special.huber(0.7, f + 1e-4) - special.huber(0.7, f - 1e-4)) / 2e-4)


def test_soap_with_a_limit_on_the_slopes_ignores_how_far_an_outlier_lies():
    x, y = np.random.default_rng(0).normal(size=(50, 3)), np.zeros(50)

    @jax.jit
    def trained(outlier, steepest):
        soap, targets = Soap(3, 0.1, 0.0, steepest=steepest), y + outlier * np.eye(50)[0]
        return jm.train_one(jm.init(0, (3, 4, 1)), x, targets, "gaussian", soap, steps=3).last

    assert_close(trained(10.0, 0.5), trained(20.0, 0.5), 1e-3)
    assert not np.allclose(*(trained(far, 100.0).weights[1] for far in (10.0, -10.0)), atol=1e-3)


def test_a_stack_can_be_scaled():
    nets = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), small_network())
    x, apply = np.random.default_rng(1).normal(size=(50, 3)), jax.jit(jm.apply)
    assert_close(
        apply(nets.with_scaled_outputs(np.array([1, -0.5]))[1], x), -0.5 * apply(nets[1], x), 1e-4
    )


def test_damped_soap_descends_the_gradient_and_prunes_only_the_scales():
    net, rng = small_network(), np.random.default_rng(1)
    slopes = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), net)
    objective = SimpleNamespace(gradient=lambda _: slopes, step=0)
    step = jax.jit(lambda soap, net: soap.step(None, net, soap.init(None, net), objective)[0])
    new, pruned = (step(Soap(10, 0.1, 0.0, decay, 1e6), net) for decay in (0.0, 2.0))

    size, g = 0.1 * 0.05 / WARM_UP, slopes.weights[0]
    assert_close(
        new.weights[0], net.weights[0] - size * g / np.sqrt(np.sum(g**2) / (BAND * 5)), 1e-4
    )
    assert_close(pruned, replace(new, scales=new.scales - 2 * size * net.scales), 1e-5)
    assert_close(
        (new.lines, new.layout, new.hyperparameters), (net.lines, net.layout, net.hyperparameters)
    )


def shares_of(likelihood, f, y, weights):
    return blend_shares(np.random.default_rng(0), likelihood, f, y, weights)


def test_the_blend_weighs_bags_by_their_precision():
    rng = np.random.default_rng(0)
    y, sds = rng.normal(size=(4000, 1)), np.array([1, 3**0.5, 30])
    f = y + sds[:, None, None] * rng.normal(size=(3, 4000, 1))
    assert_close(shares_of(jm.Gaussian(), f, y, np.ones(4000)), [0.75, 0.25, 0], 0.03)


def test_the_blend_of_classes_matches_their_weighted_frequencies():
    y, f = np.arange(4000)[:, None] % 2, np.repeat(20 * np.eye(2)[:, None], 4000, axis=1)
    shares = shares_of(jm.Categorical(), f, y, 1.0 + 2 * y[:, 0])
    assert_close(shares, [0.25, 0.75], 0.03)


@pytest.mark.parametrize("cases", [100, 2000])
def test_screening_finds_the_few_inputs_that_matter(cases):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(cases, 200))
    x[:, 3] += x[:, 0]  # it goes with y, but adds nothing
    y = 3 * x[:, 0] - 0.5 * x[:, 1] + x[:, 2] ** 2 + 0.2 * rng.normal(size=cases)
    chances = inclusion_probabilities(x, y[:, None], np.ones(cases), 200)
    assert (chances[:3] == 1).all()
    assert chances[3] < 0.1
    assert chances[4:].sum() < 4

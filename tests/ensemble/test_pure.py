"""An ensemble is a pytree, and its questions work under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from simulated import METHODS, NOISE, X_TEST, Y_TEST, X, Y, clean, covered, fit
from support import assert_close, assert_keeps_all_digits, numpy_forward

import jaxmlp as jm

NEW, NEW_Y = np.r_[X_TEST[:3], [[0.0, 0.1], [1.0, -1.0], [4.0, 4.0]]], Y_TEST[:6]


def answers(model, x, y):
    members = jm.predict_members(model, x).T
    return jm.predict(model, x), members, jm.log_prob(model, x, y), jm.uncertainty(model, x)


def differences(function, x):
    return np.transpose([(function(x + h) - function(x - h)) / 2e-3 for h in 1e-3 * np.eye(2)])


@pytest.mark.parametrize("method", METHODS)
def test_jit_vmap_and_grad_agree_with_the_eager_calls(method):
    def one_row(model, x, y):
        return jax.tree.map(lambda values: values[0], answers(model, x[None], y[None]))

    def total(x, model):
        return jm.predict(model, x).sum()

    def everything(model, x, y):
        by_row = jax.vmap(one_row, (None, 0, 0))(model, x, y)
        return by_row, jax.grad(total)(x, model)

    model = clean(method)
    by_row, gradient = jax.jit(everything)(model, NEW, NEW_Y)
    assert_close(by_row, answers(model, NEW, NEW_Y), 1e-3)
    assert_close(gradient, differences(lambda x: jm.predict(model, x), NEW), 0.02)
    assert_close(jax.jit(jm.log_prob)(model, NEW, NEW_Y), jm.log_prob(model, NEW, NEW_Y), 1e-3)


@pytest.mark.parametrize("method", [*METHODS, "linear"])
def test_every_product_of_an_answer_keeps_all_its_digits(method):
    model = clean(method) if method in METHODS else jm.fit(X, X[:, 0] + NOISE, hidden=())
    assert_keeps_all_digits(jax.jit(answers).lower(model, NEW, NEW_Y))


def test_the_gradient_of_a_count_probability_inside_and_outside_the_rows():
    model = fit(np.random.default_rng(0).poisson(np.exp(1 + X[:, 0])), likelihood="poisson")
    y = np.arange(6)
    gradient = jax.jit(jax.grad(lambda x: jm.log_prob(model, x, y).sum()))(NEW)
    assert_close(gradient, differences(lambda x: jm.log_prob(model, x, y), NEW), 0.02)


def test_any_stack_is_an_ensemble_of_classes():
    nets, labels = jm.init(0, (2, 4, 3), members=5, scale=1.0), np.arange(300) % 3
    model = jm.as_ensemble(nets, X, labels, "categorical")
    chances = np.mean([special.softmax(numpy_forward(net, NEW), axis=1) for net in nets], axis=0)
    assert_close(jax.jit(jm.predict_proba)(model, NEW), chances)
    eager = answers(model, NEW, labels[:6])
    assert_close(eager[2], np.log(chances[range(6), labels[:6]]))
    assert_close(jax.jit(answers)(model, NEW, labels[:6]), eager)
    with pytest.raises(TypeError, match="cannot run under jit"):
        jax.jit(lambda x: jm.sample(model, x, 1))(NEW)


def apply(params, x):
    return jnp.tanh(x @ params["in"] + params["bias"]) @ params["out"]


def make(key, inputs, outputs):
    first, second, third = jnp.split(
        jax.random.normal(key, (inputs + 1 + outputs, 8)), [inputs, inputs + 1]
    )
    return jm.Model(apply, {"in": first, "bias": second[0], "out": 0.1 * third.T})


def test_any_stack_of_own_models_is_their_plain_mixture():
    nets = jax.vmap(lambda key: make(key, 2, 1))(jax.random.split(jax.random.key(0), 3))
    model, members = jm.as_ensemble(nets, X, Y, jm.Gaussian(sd=2.0)), jm.apply(nets, NEW)[..., 0]
    assert_close(jm.log_prob(model, NEW, NEW_Y), np.log(stats.norm.pdf(NEW_Y, members, 2).mean(0)))
    assert model.out_of_fold is None
    assert "too narrow" in repr(jm.as_ensemble(nets, X, Y, "gaussian"))
    with pytest.raises(ValueError, match="needs a likelihood"):
        jm.as_ensemble(nets, X, Y)
    with pytest.raises(ValueError, match="The stack holds nan"):
        jm.as_ensemble(jax.tree.map(lambda leaf: leaf * np.nan, nets), X, Y, "gaussian")


def test_an_own_model_gets_intervals_and_survives_a_file(tmp_path):
    model = fit(hidden=None, model=make)
    assert 0.87 <= covered(model, X_TEST, Y_TEST) <= 0.93
    jm.save(model, tmp_path / "own.npz")
    loaded = jm.load(tmp_path / "own.npz", like=model.networks[0])
    assert_close(answers(loaded, NEW, NEW_Y), answers(model, NEW, NEW_Y), 0)
    assert repr(loaded) == repr(model)


def test_fits_of_one_shape_share_a_traced_program_and_keep_their_own_answers():
    traces = []

    @jax.jit
    def scores(model, x, y):
        traces.append(model.out_of_fold)
        return jm.predict(model, x), jm.log_prob(model, x, y), jm.log_prob(model, NEW, NEW_Y), model

    for model in (clean("hidden"), fit(3 * Y + 1, 1.2 * X - 0.1, key=1)):
        *found, returned = scores(model, NEW, NEW_Y)
        expected = [jm.predict(model, NEW), *[jm.log_prob(model, NEW, NEW_Y)] * 2]
        assert_close(tuple(found), tuple(expected), 1e-3)
        assert_close(jm.predict(returned, NEW), expected[0])
        assert returned.out_of_fold is None  # and not the first model's
        assert repr(jax.tree.map(jnp.asarray, model)) == repr(model)
    assert traces == [None]


def test_fits_that_read_tables_differently_share_no_program():
    predict = jax.jit(jm.predict)
    for labels in ([0, 1], [5, 7]):
        model = fit(np.take(labels, (Y > 0).astype(int)), steps=200)
        assert_close(predict(model, NEW), jm.predict(model, NEW), 0)
    far = fit(x=X + 1e9)  # float32 could not hold its centres
    assert_close(jax.jit(lambda m: jm.predict(m, NEW + 1e9))(far), jm.predict(far, NEW + 1e9), 1e-3)

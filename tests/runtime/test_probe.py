"""What is found out about the user's code: roles, fixed arrays, mistakes, and fingerprints."""

import pickle
import signal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax
from support import assert_close, compilations, train_sine

import jaxmlp as jm
from jaxmlp.core.descent import as_optimizer
from jaxmlp.runtime import probe
from jaxmlp.runtime.model_checks import check_model
from jaxmlp.runtime.probe_optimizer import DIRECTIONS, of_optimizer
from jaxmlp.tabular.recipes import posterior_report

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(50, 2))
LAYERS = {"w1": RNG.normal(size=(2, 4)), "b1": np.zeros(4), "w2": np.zeros((4, 3))}
LAYERS = jax.tree.map(np.float32, LAYERS)


@pytest.mark.parametrize(
    ("weights", "biases"),
    [
        ({"A": (2, 3), "B": (3, 2)}, {}),
        ({"A": (2, 1), "B": (1, 2)}, {}),
        ({"lora_a": (4, 2), "lora_b": (2, 1)}, {"bias": (1,)}),
        ({"W": (2, 3), "B": (3, 1)}, {}),
        ({"W1": (2, 3), "a": (3, 4)}, {"B1": (1, 3), "b": (1, 4)}),
        ({"w1": (3, 2), "kernel": (5, 1, 2, 2)}, {"b1": (3, 1), "bias": (5, 1, 1)}),
    ],
)
def test_a_matrix_is_a_weight_whatever_its_name(weights, biases):
    net = jm.Model(max, {name: np.ones(shape) for name, shape in (weights | biases).items()})
    assert jm.l2_penalty(net, 1.0) == sum(map(np.prod, weights.values()))


def fourier(p, x):
    z = jax.jit(lambda frequencies: x @ lax.stop_gradient(frequencies))(p["frequencies"])
    return jnp.sin(z) @ p["w"]


FREQUENCIES, UNUSED = np.float32([[1, 4, 20]]), np.ones((2, 2), np.float32)
FOURIER = jm.Model(fourier, {"frequencies": FREQUENCIES, "unused": UNUSED, "w": jnp.zeros((3, 1))})
BASIS = np.sin(np.float64(X) @ FREQUENCIES)
PRECISION = BASIS.T @ BASIS + 2 * np.eye(3)  # with a penalty of 1
RIDGE = np.linalg.solve(PRECISION, BASIS.T @ Y)


def assert_fixed(nets):
    assert (nets.params["frequencies"] == FREQUENCIES).all()
    assert (nets.params["unused"] == UNUSED).all()
    assert np.all(nets.params["w"] != 0)


def test_what_no_gradient_reaches_stays_as_it_is():
    run = train_sine(FOURIER, jm.adam(), penalty=1.0, steps=1000)
    assert_fixed(run.last)
    assert_close(run.last.params["w"].ravel(), RIDGE, 1e-3)
    assert_close(jm.objective(FOURIER, X, Y, "gaussian", 1.0), np.sum(Y**2) / 2)

    decaying = optax.contrib.schedule_free_sgd(0.1, weight_decay=0.1)
    assert_fixed(jm.train_one(FOURIER, X, Y, "gaussian", decaying, steps=10).last)

    def squares(net):
        return jnp.sum(net.params["frequencies"] ** 2)

    assert_fixed(jm.train_stream(FOURIER, [(X, Y)], "gaussian", jm.adam(), penalty=squares).last)


def test_fixed_arrays_are_told_by_structure():
    @jax.custom_vjp
    def straight_through(w):
        return jnp.round(w)

    straight_through.defvjp(lambda w: (jnp.round(w), None), lambda _, slope: (slope,))

    def apply(p, x, key):
        def layer(z, _):
            return z * lax.stop_gradient(p["a"]) + p["b"] * p["c"], None

        noise = 0 if key is None else p["d"] * jax.random.normal(key)
        return lax.scan(layer, x, length=2)[0] + noise + straight_through(p["e"])

    net = jm.Model(apply, dict.fromkeys("abcdef", np.zeros(1, np.float32)), stochastic=True)
    assert net.fixed_arrays(X, None) == (0, 5)
    assert net.fixed_arrays(X, lambda net: jnp.sum(net.params["a"] * net.params["f"])) == (0,)


def test_a_fixed_array_is_no_direction_of_the_landscape_or_of_laplace():
    optima = jm.find_optima(X, Y, "gaussian", starts=FOURIER, penalty=1.0)
    assert optima.kind.tolist() == ["minimum"]
    assert_close(optima.eigenvalues[0], np.linalg.eigvalsh(PRECISION))
    found = jm.laplace(optima.networks[0], X, Y, "gaussian", 1.0)
    assert_fixed(found.draws(0, 5))
    covariance = np.eye(len(Y)) + BASIS @ BASIS.T / 2
    log_det = np.linalg.slogdet(2 * np.pi * covariance)[1]
    assert_close(found.log_evidence, -(Y @ np.linalg.solve(covariance, Y) + log_det) / 2)


@pytest.mark.filterwarnings("ignore:Do not rely")
def test_a_fixed_array_is_not_sampled_and_a_late_ctrl_c_keeps_the_draws(monkeypatch):
    def diagnose_after_ctrl_c(*arguments, diagnose=posterior_report._diagnose):
        signal.raise_signal(signal.SIGINT)
        return diagnose(*arguments)

    monkeypatch.setattr(posterior_report, "_diagnose", diagnose_after_ctrl_c)
    prior = jm.Prior(weights=0.5**0.5, shape=np.inf)
    with pytest.raises(jm.Interrupted) as interrupt:
        jm.posterior(X, Y, likelihood=jm.Gaussian(1.0), starts=FOURIER, prior=prior, steps=4000)
    draws = interrupt.value.ensemble._members
    assert_fixed(draws)
    assert_close(draws.params["w"].mean(axis=0).ravel(), RIDGE, 0.03)


def layers(first=jnp.tanh, last=lambda f: f, **more):
    return jm.Model(lambda p, x: last(first(x @ p["w1"] + p["b1"]) @ p["w2"]), LAYERS | more)


@pytest.mark.parametrize(
    "net",
    [
        layers(lambda h: jax.nn.standardize(h, axis=0)),
        layers(lambda h: h / abs(h).max()),
        layers(last=lambda f: jnp.cumsum(f, axis=0)),
        jm.Model(
            lambda p, x, key: x @ p["w1"] - (0 if key is None else x.mean()),
            LAYERS,
            stochastic=True,
        ),
        jm.init(0, (2, 3, 1), activation=jax.nn.standardize),
    ],
)
def test_outputs_that_depend_on_other_cases_are_refused(net):
    with pytest.raises(ValueError, match="other cases"):
        check_model(net, TABLE, jm.Gaussian())


def test_every_entry_point_checks_the_model():
    def make(key=None, inputs=1, outputs=1):
        return jm.Model(centred, {"w": jnp.ones((inputs, outputs))})

    def centred(p, x):
        return (x - x.mean()) @ p["w"]

    for call in (
        lambda: train_sine(make()),
        lambda: jm.train_stream(make(), [(X[:1], Y[:1])], "gaussian", jm.adam()),
        lambda: jm.fit(X, Y, model=make),
        lambda: jm.posterior(X, Y, model=make),
        lambda: jm.find_optima(X, Y, "gaussian", starts=make()),
    ):
        with pytest.raises(ValueError, match="batch normalisation"):
            call()


@pytest.mark.parametrize(
    ("net", "likelihood", "message"),
    [
        (layers(last=jax.nn.softmax), jm.Categorical(), "takes logits"),
        (layers(last=lambda f: 1 / (1 + jnp.exp(-f))), jm.Bernoulli(), "takes logits"),
        (layers(more=[{"rate": 0.5}]), jm.Gaussian(), r"\['more'\]\[0\]\['rate'\].* not be"),
        (layers(slope=np.array([1, 2])), jm.Gaussian(), r"\['slope'\].* not be trained"),
    ],
)
def test_likely_mistakes_get_a_warning(net, likelihood, message):
    with pytest.warns(UserWarning, match=message):
        check_model(net, TABLE, likelihood)


def test_sound_models_get_no_message_and_built_in_ones_cost_nothing():
    def with_dropout(p, x, key):
        hidden = jax.vmap(p["norm"])(p["w1"][x].sum(axis=1))
        return p["dropout"](hidden, key=key, inference=key is None) @ p["w2"]

    modules = {"dropout": eqx.nn.Dropout(0.5), "norm": eqx.nn.LayerNorm(4), "heads": 2}
    tokens = RNG.integers(2, size=(50, 3))
    check_model(jm.Model(with_dropout, LAYERS | modules, stochastic=True), tokens, jm.Bernoulli())
    check_model(layers(last=jax.nn.log_softmax), TABLE, jm.Categorical())
    check_model(layers(last=jax.nn.sigmoid), TABLE, jm.Gaussian())
    nets = jm.init(0, (2, 7, 1), members=2)
    with compilations() as compiled:
        check_model(nets, TABLE, jm.Bernoulli())
        assert probe.of_model(nets, TABLE) == probe.of_likelihood(jm.Poisson(), 1) == {}
    assert not compiled


def test_a_model_loads_into_the_same_function_only(tmp_path):
    jm.save(layers(jax.nn.relu), tmp_path / "net")
    loaded = jm.load(tmp_path / "net", like=layers(lambda h: (h / 3 + abs(h) / 3) * 1.5))
    assert_close(loaded.params, LAYERS, 0)
    for other in (jax.nn.elu, jax.nn.relu6):
        with pytest.raises(ValueError, match="like="):
            jm.load(tmp_path / "net", like=layers(other))


def huber(threshold):
    class Huber(jm.Likelihood):
        def loss(self, f, y):
            return optax.huber_loss(f, y, delta=threshold)

    return Huber()


def test_other_likelihood_code_neither_loads_nor_keeps_the_scores(tmp_path):
    likelihood = huber(50.0)
    jm.save(train_sine(likelihood=likelihood), tmp_path / "run")
    with pytest.raises(ValueError, match="likelihood="):
        jm.load(tmp_path / "run", likelihood=huber(60.0))
    run = jm.load(tmp_path / "run", likelihood=likelihood)[::-1]
    assert (train_sine(run, likelihood=likelihood).steps_taken == 200).all()
    assert (train_sine(run, likelihood=huber(0.1)).steps_taken == 100).all()


def test_optax_keeps_its_state_under_another_step_size_only():
    def directions(transformation):
        parts = of_optimizer(as_optimizer(transformation), jm.init(0, (1, 3, 1)), 100)
        return {DIRECTIONS: parts[DIRECTIONS]}

    adam = directions(optax.adam(0.01))
    assert not probe.differences(adam, directions(optax.adam(0.3)))
    assert probe.differences(adam, directions(optax.adam(0.01, b2=0.99)))

    first, other = train_sine(8, optax.adam(0.01), steps=10), optax.radam(0.01)
    first = pickle.loads(pickle.dumps(first))
    assert_close(train_sine(first, other).last, train_sine(first.last, other).last, 0)


def test_an_injected_step_size_is_the_new_one():
    injected = optax.inject_hyperparams(optax.sgd)
    first = train_sine(8, injected(0.01), steps=10)
    assert_close(train_sine(first, injected(0.3)).last, train_sine(first.last).last)

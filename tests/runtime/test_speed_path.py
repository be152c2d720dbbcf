"""Training against NumPy and closed forms, under the compiler settings that users get.

The rest of the suite compiles with fewer optimisations, and so could miss a miscompilation.
"""

import os
import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import ROOT, assert_close, numpy_forward, output_of, python, train_sine

import jaxmlp as jm
from jaxmlp.core import xla
from jaxmlp.core.formulas import BUILT_IN

# Cases, sizes and members: few inputs and units; matrix products; one tiny net in many chunks.
SHAPES = [(100, (2, 3, 1), 64), (300, (5, 12, 7, 1), 8), (32_769, (1, 3, 1), 1)]
STEPS, STEP_SIZE = 20, 0.1
# Outputs, a target from a smooth function, and SciPy's log probability.
LIKELIHOODS = {
    "gaussian": (1, lambda t: t, lambda f, y: stats.norm.logpdf(y, f[:, 0])),
    "studentt": (1, lambda t: t, lambda f, y: stats.t.logpdf(y, 4, f[:, 0])),
    "heteroscedastic": (
        2,
        lambda t: t,
        lambda f, y: stats.norm.logpdf(y, f[:, 0], np.exp(f[:, 1])),
    ),
    "bernoulli": (
        1,
        lambda t: t > 0,
        lambda f, y: stats.bernoulli.logpmf(y, special.expit(f[:, 0])),
    ),
    "categorical": (
        3,
        lambda t: np.digitize(t, [-0.5, 0.5]),
        lambda f, y: special.log_softmax(f, axis=1)[np.arange(len(y)), y],
    ),
    "poisson": (1, lambda t: np.round(t**2), lambda f, y: stats.poisson.logpmf(y, np.exp(f[:, 0]))),
    "negative_binomial": (
        1,
        lambda t: np.round(t**2),
        lambda f, y: stats.nbinom.logpmf(y, 1, special.expit(-f[:, 0])),
    ),
    "weibull": (1, np.exp, lambda f, y: stats.expon.logpdf(y, scale=np.exp(f[:, 0]))),
    "binomial": (1, lambda t: t > 0, lambda f, y: stats.binom.logpmf(y, 1, special.expit(f[:, 0]))),
    "ordinal": (1, lambda t: t > 0, lambda f, y: stats.binom.logpmf(y, 1, special.expit(f[:, 0]))),
    "gamma": (1, np.exp, lambda f, y: stats.expon.logpdf(y, scale=np.exp(f[:, 0]))),
}


def problem(cases, sizes, members):
    x = np.random.default_rng(0).normal(size=(cases, sizes[0]))
    return jm.init(0, sizes, members=members, scale=1.0), x, np.sin(x).sum(axis=1)


def likelihood_problem(name):
    outputs, target, _ = LIKELIHOODS[name]
    nets, x, smooth = problem(100, (3, 5, outputs), 8)
    return jax.tree.map(lambda w: w / 3, jax.device_get(nets)), x, target(smooth)


def descents():
    optimizer = jm.gradient_descent(STEP_SIZE)
    runs = [jm.train(*problem(*shape), "gaussian", optimizer, steps=STEPS) for shape in SHAPES]
    nets, x, y = problem(*SHAPES[-1])
    whole = jax.jit(jax.grad(lambda net: (jm.apply(net, x)[:, 0] - y) @ y / len(y)))(nets[0])
    return [run.last[-1] for run in runs], whole


def descents_of_each_likelihood():
    optimizer = jm.gradient_descent(STEP_SIZE)
    return {
        name: jm.train(*likelihood_problem(name), name, optimizer, steps=STEPS)[-1]
        for name in LIKELIHOODS
    }


def default_fit():
    model, (x, _) = jm.fit(*jm.noisy_sine(0, 400), effort=0.3), jm.noisy_sine(1, 256)
    return model, jm.predict(model, x), jm.interval(model, x)


def posteriors():
    _, x, y = problem(12, (2, 1), 1)
    prior = jm.Prior(weights=1.0, biases=1.0, shape=np.inf)
    options = {"likelihood": jm.Gaussian(0.5), "prior": prior, "standardize": False}
    linear = jm.posterior(x, y, hidden=(), draws=4000, steps=100_000, replicas=1, **options)
    return linear.networks, jm.posterior(*jm.noisy_sine(0), hidden=(3,))


def as_users_compile(function, folder):
    code = (
        f"import pickle, sys, jax, test_speed_path as t; found = t.{function.__name__}(); "
        "pickle.dump(jax.device_get(found), open(sys.argv[1], 'wb'))"
    )
    paths = os.pathsep.join(map(str, [ROOT, ROOT / "tests", ROOT / "tests" / "runtime"]))
    environment = os.environ | {"XLA_FLAGS": "", "PYTHONPATH": paths}
    output_of(python(code, folder / "found", env=environment))
    return pickle.loads((folder / "found").read_bytes())


def numpy_gradient(weights, biases, x, slope):
    values = [x]
    for w, b in zip(weights[:-1], biases[:-1]):
        values.append(np.tanh(values[-1] @ w + b))
    errors = [slope(values[-1] @ weights[-1] + biases[-1]) / len(x)]
    for w, z in zip(weights[:0:-1], values[:0:-1]):
        errors.insert(0, errors[0] @ w.T * (1 - z**2))
    return [z.T @ e for z, e in zip(values, errors)], [e.sum(axis=0) for e in errors]


def numpy_descent(nets, x, y, log_prob=LIKELIHOODS["gaussian"][2]):
    def slope(f):
        steps = 1e-5 * np.eye(f.shape[1])
        return np.transpose([log_prob(f - h, y) - log_prob(f + h, y) for h in steps]) / 2e-5

    parts = jax.tree.map(lambda a: np.asarray(a[-1], float), ([*nets.weights], [*nets.biases]))
    for _ in range(STEPS):
        parts = jax.tree.map(
            lambda w, g: w - STEP_SIZE * g, parts, numpy_gradient(*parts, x, slope)
        )
    return jm.Network(*parts)


def test_steps_are_numpys(tmp_path):
    trained, whole = as_users_compile(descents, tmp_path)
    for net, shape in zip(trained, SHAPES, strict=True):
        assert_close(net, numpy_descent(*problem(*shape)), 2e-5)
    nets, x, y = problem(*SHAPES[-1])
    expected = numpy_gradient(nets[0].weights, nets[0].biases, x, lambda f: y[:, None])
    assert_close(whole, jm.Network(*expected), 1e-4)


@pytest.mark.slow
def test_each_likelihood_steps_and_scores_as_scipy_would(tmp_path):
    runs = as_users_compile(descents_of_each_likelihood, tmp_path)
    assert set(runs) == set(BUILT_IN)
    for name, run in runs.items():
        (nets, x, y), log_prob = likelihood_problem(name), LIKELIHOODS[name][2]
        expected = numpy_descent(nets, x, y, log_prob)
        assert_close(run.last, expected, 2e-5)
        score = log_prob(numpy_forward(expected, x), y).mean()
        assert_close(run.history.estimation[-1], score, 2e-5)


@pytest.mark.slow
def test_the_default_fit_finds_the_curve_and_its_noise(tmp_path):
    (model, means, (lower, upper)), (x, _) = (
        as_users_compile(default_fit, tmp_path),
        jm.noisy_sine(1, 256),
    )
    truth = np.sin(4 * x[:, 0])
    assert np.std(means - truth) < 0.035
    assert np.mean(np.diff(stats.norm.cdf([lower, upper], truth, 0.1), axis=0)) == pytest.approx(
        0.9, abs=0.03
    )
    assert_close(jm.predict(model, x), means, 1e-5)


@pytest.mark.slow
def test_the_sampler_draws_from_the_posterior(tmp_path):
    linear, curved = as_users_compile(posteriors, tmp_path)
    _, x, y = problem(12, (2, 1), 1)
    design = np.c_[x, np.ones(12)]
    precision = design.T @ design / 0.25 + np.eye(3)
    mean = np.linalg.solve(precision, design.T @ y / 0.25)
    draws = np.c_[linear.weights[0][..., 0], linear.biases[0]]
    standard = (draws - mean) @ np.linalg.cholesky(precision)
    assert_close((standard.mean(axis=0), np.cov(standard.T)), (np.zeros(3), np.eye(3)), 0.08)
    assert jm.log_prob(curved, *jm.noisy_sine(1, 256)).mean() > 0.75  # 0.88 for the true curve


@pytest.mark.parametrize("reads_inputs", [False, True])
@pytest.mark.parametrize("newer_jax", [False, True])
@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (9, 1), (9, 4)])
@pytest.mark.usefixtures("unoptimised")
def test_affine_and_its_derivatives_are_the_plain_formulas(
    shape, newer_jax, reads_inputs, monkeypatch
):
    monkeypatch.setattr(xla, "SLOW_VECTOR_PRODUCTS", newer_jax)
    rng = np.random.default_rng(0)
    w, b, z, g = (rng.normal(size=s) for s in (shape, shape[1], (shape[0], 7), (shape[1], 7)))

    def value_and_gradients(*arguments):
        a, back = jax.vjp(lambda *arguments: xla.affine(*arguments, reads_inputs), *arguments)
        return a, back(np.float32(g))

    expected = w.T @ z + b[:, None], (z @ g.T, g.sum(axis=1), w @ g)
    assert_close(jax.jit(value_and_gradients)(w, b, z), expected)


def test_softplus_and_its_derivative_are_the_plain_formulas():
    a = np.linspace(-100, 100, 201, dtype=np.float32)
    found = jax.jvp(xla.softplus, (a,), (np.ones_like(a),))
    assert_close(found, (np.log1p(np.exp(a.astype(float))), special.expit(a)), 1e-6)


def test_tanh_is_exact_bounded_and_passes_nan():
    a = np.concatenate([np.linspace(0, 10, 100_001), np.geomspace(1e-30, 1e38, 1000), [np.inf]])
    a = np.concatenate([a, -a]).astype(np.float32)
    z = np.asarray(xla.tanh(a))
    np.testing.assert_allclose(z, np.tanh(a.astype(float)), rtol=6e-7)
    # A GPU's division is not correctly rounded, so there x / x may be the float before 1.
    saturated = 1 if jax.default_backend() == "cpu" else np.nextafter(np.float32(1), 0)
    assert saturated <= abs(z[abs(a) > 8.1]).min() <= abs(z).max() == 1
    assert np.isnan(xla.tanh(np.float32(np.nan)))


@pytest.mark.parametrize("blows_up", [False, True])
def test_rarer_checks_change_no_step_and_still_see_divergence(blows_up):
    optimizer = jm.gradient_descent(lambda step: 0.3 + blows_up * 100.0 * (step > 500))
    rare, often = (train_sine(8, optimizer, steps=1003, check_every=n) for n in (None, 10))
    if blows_up:
        assert (rare.status == jm.Status.DIVERGED).all()
        assert (often.steps_taken <= rare.steps_taken).all()
    else:
        assert_close(*(replace(run, _resume=None) for run in (rare, often)), 1e-6, nan=True)

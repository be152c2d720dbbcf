"""Each shape of problem takes seconds to compile, so these share a few."""

import signal
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close

import jaxmlp as jm
from jaxmlp.bayes import chains
from jaxmlp.bayes.leave_one_out import smoothed_weights
from jaxmlp.bayes.prior import columns_of_parameters
from jaxmlp.ensemble.ensemble import adjustment_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2)) @ [[1, 0.8], [0, 0.6]]
Y = X @ [1.0, -0.5] + 1 + RNG.normal(0, 0.5, 12)
FIXED = jm.Prior(weights=0.7, biases=2.0, shape=np.inf)
short = pytest.mark.filterwarnings("ignore:Do not rely")


def linear(**options):
    given = {"likelihood": jm.Gaussian(0.5), "prior": FIXED, "draws": 8000, "steps": 20_000}
    given["replicas"] = 1
    return jm.posterior(X, Y, hidden=(), standardize=False, **given | options)


def test_a_linear_model_equals_the_closed_form():
    weights = np.r_[2, 0, 0.5, np.ones(9)]
    # Squares mix more slowly than means, so the draws are thinned until they are independent.
    post, design = linear(sample_weight=weights, steps=2_000_000), np.c_[X, np.ones(12)]
    precision = design.T * weights @ design / 0.25 + np.diag([0.7**-2, 0.7**-2, 2.0**-2])
    mean = np.linalg.solve(precision, design.T @ (weights * Y) / 0.25)
    draws = np.c_[post.networks.weights[0][..., 0], post.networks.biases[0]]
    standard = (draws - mean) @ np.linalg.cholesky(precision)
    assert_close((standard.mean(axis=0), np.cov(standard.T)), (np.zeros(3), np.eye(3)), 0.04)

    sd = np.sqrt(0.25 + np.diag(design @ np.linalg.solve(precision, design.T)))
    assert_close(jm.interval(post, X, 0.9), stats.norm.interval(0.9, design @ mean, sd), 0.02)
    assert len(post) == 8000
    assert post.diagnostics.r_hat < 1.01
    assert post.diagnostics.effective_size > 3000
    assert post.relevance is None
    assert list(post.diagnostics.traces) == ["log_prob", "slowest_prediction"]
    assert post.diagnostics.traces["log_prob"].shape == (8, 1000)
    log_probs = stats.norm.logpdf(Y, draws @ design.T, 0.5)[:, weights > 0].mean(axis=1)
    assert_close(post.diagnostics.traces["log_prob"].T.ravel(), log_probs, 1e-4)


@short
def test_leave_one_out_scores_equal_the_closed_form():
    post, design = linear(steps=500_000), np.c_[X, np.ones(12)]
    covariance = design * [0.7**2, 0.7**2, 2.0**2] @ design.T + 0.25 * np.eye(12)
    precision = np.linalg.inv(covariance)
    means, sds = Y - precision @ Y / np.diag(precision), np.diag(precision) ** -0.5
    assert_close(post.out_of_fold.log_prob, stats.norm.logpdf(Y, means, sds), 0.1)
    assert_close(post.out_of_fold.predictions, means, 0.06)
    assert post.out_of_fold.score < jm.log_prob(post, X, Y).mean() - 0.1
    assert jm.compare(post, linear(likelihood=jm.Gaussian(3.0))).difference > 0.5


def test_smoothed_weights_find_the_shape_of_a_tail():
    shapes = np.array([[0.2], [0.5], [1.0]])
    ratios = stats.genpareto.rvs(shapes, size=(3, 100_000), random_state=0)
    weights, found = smoothed_weights(np.log(ratios))
    assert_close((found, weights.sum(axis=1)), (shapes[:, 0], np.ones(3)), 0.1)
    assert_close(smoothed_weights(np.zeros((1, 100)))[0], np.full((1, 100), 0.01))


def square(key, inputs, outputs):
    return jm.Model(apply_square, {"w": jax.random.normal(key, (1,))})


def apply_square(params, x):
    return x * params["w"] ** 2


def tilted(model):
    """A Gaussian whose density at 1 is 7 / 3 of that at -1."""
    return jnp.sum((model.params["w"] - np.log(7 / 3) / 2) ** 2) / 2


def two_peaks(model):
    peaks = -(((model.params["w"] - np.array([1, -1])) / 0.05) ** 2) / 2
    return -jax.nn.logsumexp(peaks + np.log([0.7, 0.3]))


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "sd"), [(tilted, 0.1), (two_peaks, 1.0)])
def test_separate_modes_get_their_shares(prior, sd):
    """Hundreds of nats lie between w = 1 and w = -1: the likelihood's, or the prior's."""
    x = np.linspace(-2, 2, 12)
    options = {"likelihood": jm.Gaussian(sd), "standardize": False}
    posts = (jm.posterior(x, x, model=square, prior=prior, key=key, **options) for key in range(16))
    shares = [np.mean(post.networks.params["w"] > 0) for post in posts]
    # One run's share has a Monte Carlo error of about 0.03, so only their mean can show a bias.
    assert np.mean(shares) == pytest.approx(0.7, abs=0.03)
    assert np.std(shares) < 0.05


@pytest.mark.slow
def test_amounts_with_an_exposure_agree_with_weighted_draws_from_the_prior():
    rng, years = np.random.default_rng(3), np.linspace(0.5, 4, 12)
    y = rng.gamma(3, years * np.exp(X @ [0.4, -0.2]) / 3)
    prior = jm.Prior(weights=0.3, biases=0.3, shape=np.inf, noise=0.7, noise_shape=6.0)
    options = {"likelihood": "gamma", "prior": prior, "draws": 8000, "steps": 100_000}
    options["replicas"] = 3
    post = jm.posterior(X, y, hidden=(), exposure=years, standardize=False, **options)
    (weights,), (biases,) = post.networks.weights, post.networks.biases
    draws = np.c_[weights[..., 0], biases, np.log(adjustment_of(post).values)]

    lines, shape = rng.normal(0, 0.3, (100_000, 3)), rng.gamma(3, 1 / 3, (100_000, 1)) / 0.7**2
    means = years * np.exp(lines @ np.c_[X, np.ones(12)].T)
    chances = np.exp(stats.gamma.logpdf(y, shape, scale=means / shape).sum(axis=1))
    points = np.c_[lines, -np.log(shape)]
    assert_close(draws.mean(axis=0), np.average(points, 0, chances), 0.015)
    assert_close(draws.std(axis=0), np.diag(np.cov(points.T, aweights=chances)) ** 0.5, 0.015)


@short
@pytest.mark.slow
def test_chains_do_not_mistake_a_wiggly_target_for_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, 40)
    y = np.sin(6 * x) + rng.normal(0, 0.1, 40)
    post = jm.posterior(x, y, steps=50_000)
    assert np.mean(np.std(jm.predict_members(post, x) - y, axis=1) < 0.2) > 0.7


def test_poor_chains_get_a_warning_and_a_fix():
    with pytest.warns(UserWarning, match="diverged. Pass a higher acceptance"):
        post = linear(acceptance=0.02)
    assert post.diagnostics.divergences > post.diagnostics.trajectories / 10
    assert "higher acceptance" in repr(post)
    with pytest.warns(UserWarning, match="stopped after 0.0%"):
        assert len(linear(time_limit=1e-6)) == 8


def test_a_long_wait_gets_a_warning(monkeypatch):
    monkeypatch.setattr(chains, "LONG_WAIT", 1.0)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="minutes"):
        linear(steps=10**9, time_limit=100)


@short
def test_ctrl_c_keeps_the_draws_and_a_checkpoint_resumes(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            chains.SamplingSupervisor, "report", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        with pytest.raises(jm.Interrupted) as caught:
            linear(checkpoint=tmp_path / "chains.npz")
    assert 0 < len(caught.value.ensemble) < 8000
    assert_close(linear(checkpoint=tmp_path / "chains.npz").networks, linear().networks, 0)
    with pytest.raises(ValueError, match="other data or settings"):
        linear(checkpoint=tmp_path / "chains.npz", acceptance=0.7)


@short
@pytest.mark.slow
def test_the_truth_ranks_uniformly_among_the_draws():
    """Simulation-based calibration, with every kind of hyperparameter."""
    rng, ranks = np.random.default_rng(1), []
    prior = jm.Prior(weights=1.0, biases=0.5, shape=4.0, noise=0.3, noise_shape=4.0)
    options = {"relevance": True, "standardize": False, "chains": 1, "draws": 9, "steps": 2500}
    options["replicas"] = 2
    for key in range(150):
        *scales, noise = [1, 1, 1, 0.5, 0.5, 0.3] / np.sqrt(rng.gamma(2, 1 / 2, 6))
        w0, w1, v, b, c = rng.normal(0, np.c_[scales], (5, 2))
        f = np.tanh(X @ [w0, w1] + b) @ v + c[0]
        post = jm.posterior(X, rng.normal(f, noise), hidden=(2,), prior=prior, key=key, **options)
        (ws, vs), (bs, _) = post.networks.weights, post.networks.biases
        pairs = [
            (ws[:, 0], w0),
            (vs[..., 0], v),
            (bs, b),
            (adjustment_of(post).values, noise),
        ]
        below = [np.sum(drawn**2, axis=1) < np.sum(true**2) for drawn, true in pairs]
        ranks.append(np.sum([*below, jm.predict_members(post, X[:1])[:, 0] < f[0]], axis=1))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column, minlength=10)).pvalue > 0.002
        assert abs(column.mean() - 4.5) < 0.75


def transposed(key, inputs, outputs):
    params = {"w": jnp.zeros((outputs, inputs)), "b": jnp.zeros(outputs)}
    return jm.Model(apply_transposed, params)


def apply_transposed(params, x):
    return x @ params["w"].T + params["b"]


@short
@pytest.mark.slow
def test_a_table_of_counts_with_an_own_model(tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"zone": rng.choice(list("abc"), 400), "same": 1.0})
    table[["idle", "age", "years"]] = rng.uniform(0.5, 3, (400, 3))
    mean = table.years * np.exp(0.5 * table.age + 1.5 * (table.zone == "b"))
    table["claims"] = rng.negative_binomial(4, 4 / (4 + mean))
    options = {"likelihood": "negative_binomial", "exposure": "years", "relevance": True}
    post = jm.posterior(
        table, "claims", model=transposed, chains=4, steps=6000, replicas=1, **options
    )

    assert list(post.relevance) == ["zone", "age", "idle", "same"]
    truth = stats.nbinom.logpmf(table.claims, 4, 4 / (4 + mean)).sum()
    assert 0 < jm.log_prob(post, table, "claims").sum() - truth < 10  # half a nat per parameter
    assert_close(adjustment_of(post).values.mean(), 0.25, 0.05)
    jm.save(post, tmp_path / "post.npz")
    loaded = jm.load(tmp_path / "post.npz", like=transposed)
    assert (loaded.diagnostics, loaded.relevance) == (post.diagnostics, post.relevance)
    assert "slowest_prediction" not in loaded.diagnostics.traces
    assert_close(loaded.diagnostics.traces["dispersion"], post.diagnostics.traces["dispersion"], 0)
    assert_close(jm.log_prob(loaded, table, "claims"), jm.log_prob(post, table, "claims"), 0)


def test_relevance_finds_each_columns_weights():
    found = columns_of_parameters(jm.init(0, (3, 2, 1), activation="relu"), np.array([0, 2, 2]))
    assert found.tolist() == [0, 0, 2, 2, 2, 2, *[-1] * 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 1.0}, "prior must be"),
        ({"prior": FIXED, "relevance": True}, "finite shape"),
        ({"prior": jm.Prior(weights=(1.0,))}, "has 1 values"),
        ({"hidden": (3,), "model": transposed}, "fixes hidden"),
        ({"starts": jm.init(0, (3, 2, 1))}, r"shape \(cases, 3\)"),
        ({"starts": jm.init(0, (2, 2, 2))}, "starts need 1 output"),
        ({"chains": 0}, "chains must be"),
        ({"replicas": 0}, "replicas must be"),
        ({"acceptance": 1}, "acceptance must"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jm.posterior(X, Y, **options)


@pytest.mark.slow
def test_large_counts_keep_their_precision():
    rng = np.random.default_rng(0)
    counts = rng.poisson(1e5 * np.exp(0.2 * X[:, 0]))
    model = jm.posterior(X[:, :1], counts, hidden=(), likelihood="poisson")
    # With so much information the prior hardly counts, and the posterior is Gaussian.
    design = np.c_[np.ones(len(X)), X[:, 0]]
    covariance = np.linalg.inv(design.T @ (counts[:, None] * design))
    log_rates = np.log(jm.predict_members(model, [[0.0]]))
    assert log_rates.std() == pytest.approx(covariance[0, 0] ** 0.5, rel=0.15)
    assert abs(log_rates.mean() - np.log(1e5)) < 4 * covariance[0, 0] ** 0.5

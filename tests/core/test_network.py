import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from support import LECTURE_FITS, assert_close, flat, numpy_forward

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
REAL, COUNTS, WEIGHTS = RNG.normal(size=20), RNG.integers(3, size=20), RNG.uniform(size=20)
ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": special.expit,
    "relu": lambda a: np.maximum(a, 0),
    "silu": lambda a: a * special.expit(a),
    "gelu": lambda a: a * special.ndtr(a),
    "softplus": lambda a: np.logaddexp(a, 0),
    jnp.sin: np.sin,
}
LIKELIHOODS = [
    (jm.Gaussian(0.3), 1, REAL, lambda f, y: stats.norm.logpdf(y, f[:, 0], 0.3)),
    (jm.Bernoulli(), 1, COUNTS > 0, lambda f, y: stats.bernoulli.logpmf(y, special.expit(f[:, 0]))),
    (jm.Categorical(), 3, COUNTS, lambda f, y: special.log_softmax(f, 1)[np.arange(20), y]),
    (jm.Heteroscedastic(), 2, REAL, lambda f, y: stats.norm.logpdf(y, f[:, 0], np.exp(f[:, 1]))),
    (jm.StudentT(3.0, 0.5), 1, REAL, lambda f, y: stats.t.logpdf(y, 3, f[:, 0], 0.5)),
    (jm.Poisson(), 1, COUNTS, lambda f, y: stats.poisson.logpmf(y, np.exp(f[:, 0]))),
]


def test_the_lectures_three_fits_are_one_function():
    fits = np.array([jm.apply(net, np.linspace(0, 1, 101)) for net in LECTURE_FITS])
    assert 0 < np.ptp(fits, axis=0).max() < 0.005


def test_parameter_count():
    net = jm.init(0, (7, 5, 1))
    assert net.parameter_count == len(flat(net)) == 5 * (7 + 2) + 1


def test_starting_weights():
    nets = jm.init(3, (2, 5, 1), members=400)
    assert stats.kstest(flat(nets), "uniform", (-0.1, 0.2)).pvalue > 0.01
    assert_close(nets[0], jm.init(jax.random.key(3), (2, 5, 1)), 0)
    assert_close(nets[0], jax.jit(lambda key: jm.init(key, (2, 5, 1)))(jax.random.PRNGKey(3)), 1e-7)
    wide = jm.init(0, (100, 25, 1), scale="fan_in", output_bias=7.0)
    assert np.std(wide.weights[0]) == pytest.approx(0.1, rel=0.05)
    assert wide.biases[-1] == 7


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_forward_and_backprop_at_depth(activation):
    net = jm.init(1, (2, 4, 3, 3, 2), activation=activation, scale=1.0)
    assert_close(jm.apply(net, X), numpy_forward(net, X, ACTIVATIONS[activation]))
    arguments = X, np.c_[REAL, -REAL], "gaussian"
    by_hand = jax.jit(lambda net: jm.backprop(net, *arguments).gradient)
    assert_close(by_hand(net), jax.jit(jax.grad(lambda net: jm.nll(net, *arguments)))(net), 1e-4)


@pytest.mark.parametrize(("likelihood", "outputs", "y", "log_prob"), LIKELIHOODS)
def test_nll_matches_scipy_with_strict_promotion(likelihood, outputs, y, log_prob):
    net, offset = jm.init(1, (2, 4, outputs), scale=1.0), RNG.normal(size=(20, outputs)) / 3
    options = {"sample_weight": WEIGHTS, "offset": offset}
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value, gradient = jax.jit(
            jax.value_and_grad(lambda n: jm.nll(n, X, y, likelihood, **options))
        )(net)
    assert_close(value, -WEIGHTS @ log_prob(numpy_forward(net, X) + offset, y))
    assert_close(jm.backprop(net, X, y, likelihood, **options).gradient, gradient, 1e-4)


def test_derivatives_match_finite_differences_in_float64():
    with jax.enable_x64(True):
        net = jm.init(1, (2, 4, 1), scale=1.0)
        change, dx = jm.init(2, (2, 4, 1), scale=1.0), np.cos(X)

        @jax.jit
        def value(t):
            moved = jax.tree.map(lambda w, d: w + t * d, net, change)
            return jm.objective(moved, X + t * dx, REAL, "gaussian", (0.1, 2.0))

        assert_close(jax.grad(value)(0.0), (value(1e-6) - value(-1e-6)) / 2e-6, 1e-7)
        assert_close(
            jax.grad(jax.grad(value))(0.0), (value(1e-4) - 2 * value(0.0) + value(-1e-4)) / 1e-8
        )


def test_objective_is_squared_error_plus_penalty_with_free_biases():
    net = jm.init(1, (2, 4, 1), scale=1.0)
    penalty = 0.1 * np.sum(net.weights[0] ** 2) + 2 * np.sum(net.weights[1] ** 2)
    expected = 0.5 * np.sum((numpy_forward(net, X)[:, 0] - REAL) ** 2) + penalty
    for y in (REAL, REAL[:, None]):
        assert_close(jm.objective(net, X, y, jm.Gaussian(sd=1), (0.1, 2.0)), expected)


def test_no_hidden_layer_is_linear_and_features_feed_the_output():
    linear, net = jm.init(0, (2, 1)), jm.init(0, (2, 4, 3, 1))
    assert_close(jm.apply(linear, X), X @ linear.weights[0] + linear.biases[0])
    assert_close(jm.apply(net, X), jm.features(net, X) @ net.weights[-1] + net.biases[-1])


@pytest.mark.parametrize(
    ("likelihood", "outputs"), [("gaussian", 1), ("bernoulli", 1), ("categorical", 2)]
)
def test_finite_at_extreme_outputs(likelihood, outputs):
    net = jm.Network(([[1e4, -1e4][:outputs]],), (np.zeros(outputs, np.float32),))
    result = jax.value_and_grad(jm.nll)(
        net, np.array([1.0, 1, -1, -1]), np.array([0, 1, 0, 1]), likelihood
    )
    assert np.isfinite(flat(result)).all()
    assert result[0] >= 2e4


def test_rows_of_weight_zero_are_as_good_as_deleted_and_weight_two_as_doubled():
    net, both = jm.init(1, (2, 4, 1), scale=1.0), jax.value_and_grad(jm.nll)
    x, y = X.copy(), REAL.copy()
    x[0], y[1] = np.nan, np.inf
    rows = np.r_[2, 2:20]
    weighted = both(net, x, y, "gaussian", sample_weight=np.bincount(rows))
    assert_close(weighted, both(net, X[rows], REAL[rows], "gaussian"))


def test_stacks():
    nets = jm.init(0, (2, 4, 1), members=3)
    assert len(nets) == len(list(nets)) == 3
    assert_close(jm.apply(nets, X)[2], jm.apply(nets[-1], X))
    with pytest.raises(IndexError):
        nets[3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: jm.init(0, (2,)), "sizes"),
        (lambda net: jm.init(0, (2, 0, 1)), "sizes"),
        (lambda net: jm.init(0, (2, 1), activation="tan"), "activation must be one of tanh"),
        (lambda net: jm.init(0.5, (2, 1)), "key"),
        (lambda net: jm.init(0, (2, 1), scale="big"), "scale"),
        (lambda net: jm.init(0, (100, 100, 1), members=10**9), "GB"),
        (lambda net: jm.Network(net.weights, net.biases[::-1]), "fan_out"),
        (lambda net: jm.apply(net, X.T), r"\(cases, 2\)"),
        (lambda net: jm.nll(net, X, REAL[1:], "gaussian"), r"y must have shape \(20,\)"),
        (lambda net: jm.nll(net, X, REAL, "categorical"), "one output per class"),
        (lambda net: jm.nll(net, X, REAL, jm.Gaussian), "likelihood must be"),
        (lambda net: jm.l2_penalty(net, [1, 2]), "layers or members"),
        (lambda net: jm.l2_penalty(net, (1, 2, 3)), "2 layers"),
        (lambda net: jm.l2_penalty(net, -1), "penalty"),
        (lambda net: jm.Gaussian(sd=0), "sd"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call(jm.init(0, (2, 4, 1)))


@pytest.mark.parametrize("cases", [32_769, 65_537])
def test_sums_over_many_cases_are_right_under_the_users_jit(cases):
    net = jm.init(0, (20, 50, 1), scale=1.0)
    x = np.random.default_rng(0).normal(size=(cases, 20)).astype(np.float32)
    f = numpy_forward(net, x)[:, 0]
    nll = jax.jit(jm.nll)(net, x, x[:, 0], jm.Gaussian())
    squares = jax.jit(lambda net, x: jnp.sum(jm.apply(net, x) ** 2))(net, x)
    assert nll == pytest.approx(-stats.norm.logpdf(x[:, 0], f).sum(), rel=1e-4)
    assert squares == pytest.approx(np.sum(f**2), rel=1e-4)

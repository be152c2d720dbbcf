import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import pdist
from support import assert_close, flat, numpy_forward, numpy_hessian, numpy_objective, read

import jaxmlp as jm

pytestmark = pytest.mark.slow
X, Y = jm.noisy_sine(0)


@pytest.mark.parametrize(
    ("table", "units", "penalty", "expected"),
    [
        ("tables/sine.csv", 3, 0.001, {0.456809: 2}),
        ("tables/sine.csv", 3, 0.0001, {0.435264: 3, 0.437075: 3, 0.438900: 2}),
        ("fbm/rdata_train.csv", 2, 0.01, {1.441676: 2, 1.663427: 2, 3.368972: 2}),
    ],
)
def test_known_optima_appear_once(table, units, penalty, expected):
    starts = 4096 if "rdata" in table else 1024  # one start in 500 finds its best optimum
    optima = jm.find_optima(
        *read(table), jm.Gaussian(sd=1), hidden=(units,), starts=starts, penalty=penalty
    )
    for value, live in expected.items():
        assert optima.live_units[abs(optima.objective - value) < 1e-5].tolist() == [live]
    assert len(expected) > 1 or optima.count.tolist() == [1024]
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("likelihood", "hidden"),
    [("bernoulli", (2,)), ("categorical", (2,)), ("studentt", (2, 2)), ("heteroscedastic", (1,))],
)
@pytest.mark.usefixtures("unoptimised")
def test_what_is_reported_holds_of_the_networks(likelihood, hidden):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 2))
    y = np.digitize(
        x[:, 0] ** 2 + x[:, 1] + rng.normal(size=80),
        [0.5, 2][: 1 if likelihood == "bernoulli" else 2],
    )
    optima = jm.find_optima(x, y, likelihood, hidden=hidden, starts=64, penalty=0.1)
    assert optima.count.sum() >= 56
    assert np.diff(optima.objective).min(initial=1) > 1e-6
    spectrum = jm.spectrum(optima.networks[0], x, y, likelihood, 0.1)
    with jax.enable_x64(True):
        value, gradient = jax.jit(
            jax.value_and_grad(lambda net: jm.objective(net, x, y, likelihood, 0.1))
        )(optima.networks[0])
    assert_close(value, optima.objective[0], 1e-10)
    assert_close(flat(gradient), np.zeros(len(spectrum)), 1e-7)
    # A softmax's shift is a zero eigenvalue, which is not reported.
    assert_close(optima.eigenvalues[0], spectrum[likelihood == "categorical" :], 1e-7)
    assert optima.kind[0] == ("minimum" if optima.live_units[0] == sum(hidden) else "flat")


@pytest.mark.usefixtures("unoptimised")
def test_unpenalised_softmax_regression_has_one_strict_minimum():
    y = np.random.default_rng(0).integers(3, size=100)
    optima = jm.find_optima(X, y, "categorical", hidden=(), starts=16)
    assert (optima.count.tolist(), optima.kind.tolist(), optima.eigenvalues.shape) == (
        [16],
        ["minimum"],
        (1, 4),
    )


@pytest.mark.usefixtures("unoptimised")
def test_a_flat_valley_is_one_optimum():
    optima = jm.find_optima(np.c_[X, X], Y, "gaussian", hidden=(), starts=16)
    assert (optima.count.tolist(), optima.kind.tolist()) == ([16], ["flat"])


@pytest.mark.usefixtures("unoptimised")
def test_mirror_images_are_two_optima_of_equal_objective():
    x = np.linspace(-1, 1, 41)
    optima = jm.find_optima(x, x**2, "gaussian", hidden=(1,), starts=64, penalty=0.001)
    assert optima.objective[0] == pytest.approx(optima.objective[1], abs=1e-9)
    assert optima.function[:2].tolist() == [0, 1]
    similar = jm.find_optima(
        x, x**2, "gaussian", hidden=(1,), starts=64, penalty=0.001, function_tolerance=2.0
    )
    assert not similar.function.any()


@pytest.mark.usefixtures("unoptimised")
def test_a_start_at_zero_is_a_saddle_and_a_singleton():
    starts = jax.tree.map(np.array, jm.init(0, (1, 3, 1), members=64, scale=1.0))
    for leaf in jax.tree.leaves(starts):
        leaf[0] = 0
    optima = jm.find_optima(X, Y, "gaussian", starts=starts, penalty=0.01, optimizer=jm.bfgs())
    assert (optima.kind[-1], optima.count[-1], optima.live_units[-1]) == ("saddle", 1, 0)
    assert optima.of_start[0] == len(optima) - 1
    assert optima.chance_of_new == pytest.approx((1 + sum(optima.count == 1)) / 65)


def test_runaway_and_unfinished_starts_are_no_optima():
    separable = jm.find_optima(X, X[:, 0] > 0.5, "bernoulli", hidden=(), starts=16)
    assert (len(separable), separable.unbounded) == (0, 16)
    step = jm.find_optima(X, 1.0 * (X[:, 0] > 0.5), "gaussian", hidden=(1,), starts=16)
    assert (len(step), step.unbounded) == (0, 16)
    hurried = jm.find_optima(X, Y, "gaussian", starts=64, penalty=0.01, steps=2)
    assert (len(hurried), hurried.unconverged) == (0, 64)
    assert "64 (more steps may help)" in repr(hurried)


def relu(a):
    return np.maximum(a, 0)


def test_a_teachers_exact_fits_are_one_flat_optimum():
    x = np.random.default_rng(0).normal(size=(100, 3))
    teacher = jm.init(1, (3, 2, 1), scale=1.0)
    y = numpy_forward(teacher, x)[:, 0]
    optima = jm.find_optima(x, y, "gaussian", hidden=(4,), starts=48)
    exact = optima.objective < 1e-10
    assert optima.count[exact].sum() >= 45
    assert (optima.kind[exact].tolist(), optima.live_units[0]) == (["flat"], 2)
    assert not (optima.index[0] or optima.way_down[0])


def test_a_split_unit_is_a_saddle_with_numpys_index():
    y = np.sin(8 * X[:, 0].astype(float))
    narrow = jm.find_optima(X, y, "gaussian", hidden=(1,), starts=16).networks[0]
    (w, v), (b, c) = narrow.weights, narrow.biases
    indices = []
    for share in (0.3, 1.5):
        split = jm.Network((np.c_[w, w], np.r_[share * v, (1 - share) * v]), (np.r_[b, b], c))
        optima = jm.find_optima(X, y, "gaussian", starts=split)
        values = np.linalg.eigvalsh(numpy_hessian(numpy_objective(split, X, y, 0), flat(split)))
        assert optima.index.tolist() == [np.sum(values < -1e-4)]
        assert (optima.kind[0] == "saddle") == (optima.index[0] > 0) != optima.way_down[0]
        indices.append(optima.index[0])
    assert max(indices) > 0


def test_a_way_down_elsewhere_does_not_make_a_saddle():
    optima = jm.find_optima(X, Y, "gaussian", starts=64, penalty=0.0001)
    (row,) = np.flatnonzero(optima.live_units == 2)
    assert (optima.kind[row], optima.index[row], optima.way_down[row]) == ("flat", 0, True)
    net = optima.networks[row]
    assert jm.spectrum(net, X, Y, "gaussian", 0.0001)[0] > -1e-10
    net.biases[0][abs(net.weights[0][0]) < 1e-6] = 0
    assert jm.spectrum(net, X, Y, "gaussian", 0.0001)[0] < -1e-6
    assert "way down" in repr(optima)
    assert optima.table["way_down"].tolist() == (optima.live_units == 2).tolist()


def test_relu_optima_on_kinks_are_listed_once_and_are_minima():
    x, y = np.asarray(X, float), np.asarray(Y, float)
    starts = jm.init(0, (1, 3, 1), members=64, activation="relu", scale=1.0)
    optima = jm.find_optima(x, y, "gaussian", starts=starts, penalty=0.01)
    assert optima.count.sum() >= 58
    assert optima.unbounded == 0 < optima.table["kinks"].max()

    value, rng = numpy_objective(starts, x, y, 0.01, relu), np.random.default_rng(0)
    for net, height in zip(optima.networks, optima.objective):
        assert value(flat(net)) == pytest.approx(height, abs=1e-10)
        assert min(map(value, flat(net) + 1e-6 * rng.normal(size=(100, 10)))) > height - 1e-10
    rows = np.c_[optima.objective, [numpy_forward(net, x, relu)[:, 0] for net in optima.networks]]
    assert pdist(rows, "chebyshev").min() > 1e-5
    theirs = min(minimize(value, flat(net).astype(float)).fun for net in starts[:16])
    assert optima.objective[0] <= theirs + 1e-6
    with pytest.raises(ValueError, match="needs a smooth objective"):
        jm.transitions(optima, x, y, "gaussian", 0.01)


def test_a_lower_point_is_not_dropped_in_silence():
    best = jm.find_optima(X, Y, "gaussian", starts=64, penalty=0.01).networks[0]
    idle = jm.Network(jax.tree.map(np.zeros_like, best.weights), (np.zeros(3), np.zeros(1)))
    idle.biases[1][:] = np.mean(Y, dtype=float)
    starts = jax.tree.map(lambda a, b: np.stack([a, 1.001 * b] * 32), idle, best)
    with pytest.warns(UserWarning, match="below the best optimum listed"):
        optima = jm.find_optima(X, Y, "gaussian", starts=starts, penalty=0.01, steps=0)
    assert optima.lowest_unlisted < optima.objective[0]
    assert "lower, but not listed" in repr(optima)


@pytest.mark.usefixtures("unoptimised")
def test_models_are_told_apart_by_their_function_under_a_penalty_that_is_one(tmp_path):
    def apply(p, x):
        return jnp.tanh(x @ p["w"] + p["b"]) @ p["v"] + p["c"]

    def make(net):
        return jm.Model(apply, dict(zip("wvbc", jax.tree.leaves(net))))

    def penalty(net):
        return 0.01 * (jnp.sum(net.params["w"] ** 2) + jnp.sum(net.params["v"] ** 2))

    nets = jax.vmap(make)(jm.init(0, (1, 3, 1), members=64, scale=1.0))
    optima = jm.find_optima(X, Y, "gaussian", starts=nets, penalty=penalty)
    expected = jm.find_optima(X, Y, "gaussian", starts=64, penalty=0.01)
    assert optima.count[0] > 55
    assert_close(optima.objective[0], expected.objective[0], 1e-9)
    assert (optima.kind[0], optima.live_units) == ("flat", None)
    spectrum = jm.spectrum(optima.networks[0], X, Y, "gaussian", penalty)
    assert_close(optima.eigenvalues[0], spectrum, 1e-8)

    jm.save(optima, tmp_path / "optima")
    assert repr(jm.load(tmp_path / "optima", like=nets[0])) == repr(optima)


@pytest.mark.usefixtures("unoptimised")
def test_a_lasso_has_its_optimum_on_a_kink():
    x = np.linalg.qr(np.random.default_rng(0).normal(size=(100, 3)))[0]
    nets = jax.vmap(lambda w: jm.Model(lambda p, x: x @ p, w))(jnp.arange(12.0).reshape(4, 3))
    optima = jm.find_optima(
        x, x @ [3, -2, 0.5], "gaussian", starts=nets, penalty=lambda net: abs(net.params).sum()
    )
    assert_close(optima.networks.params, np.array([[2.0, -1.0, 0.0]]), 1e-6)  # soft thresholding
    assert_close(optima.eigenvalues, np.array([[1.0, 1.0, np.inf]]))
    assert (optima.kind.tolist(), optima.count.tolist()) == (["minimum"], [4])


def test_labels_that_are_text_give_the_same_optima_and_their_boundaries():
    x = np.random.default_rng(0).normal(size=(40, 2))
    labels = np.where(x[:, 0] * x[:, 1] > 0, "same", "other")
    options = {"hidden": (2,), "starts": 8, "penalty": 0.1}
    found, coded = (
        jm.find_optima(x, y, "bernoulli", **options) for y in (labels, labels == "same")
    )
    assert found.classes.tolist() == ["other", "same"]
    assert_close(found.objective, coded.objective)
    assert jm.laplace(found, x, labels, "bernoulli", 0.1).mass.sum() == pytest.approx(1)
    panel = jm.plot.optima(found, x, labels).child_axes[0]
    boundary = panel.collections[1].get_paths()[0].vertices
    assert np.median(abs(jm.apply(found.networks[0], boundary))) < 0.01
    assert panel.get_title().startswith("objective")

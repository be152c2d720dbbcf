"""Uncertainty grows away from the training rows."""

import jax
import numpy as np
import pytest
from simulated import METHODS, X_TEST, Y_TEST, X, clean, covered, fit, truth, width
from support import assert_close

import jaxmlp as jm
from jaxmlp.ensemble import step_of
from jaxmlp.ensemble.boxes import _without_strays
from jaxmlp.ensemble.continuation import MOST_HELD, measure_continuation
from jaxmlp.ensemble.distribution import Predictive
from jaxmlp.ensemble.extrapolation import measure_extrapolation
from jaxmlp.ensemble.probing import rows_to_probe
from jaxmlp.ensemble.shrinkage import Shrinkage
from jaxmlp.tabular.read.encoding import to_inputs


def linear(*weights):
    return lambda x: x @ np.reshape(weights, (-1, 1))


def extrapolation_of(function, x):
    return measure_extrapolation(function, rows_to_probe(x, x.shape[1]))


def continuation_of(function, x):
    steepness = extrapolation_of(function, x).slopes
    return measure_continuation(function, rows_to_probe(x, x.shape[1]), steepness)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_widen_in_a_hole_and_for_a_new_combination(method):
    ensemble, usual = clean(method), np.median(width(clean(method), X_TEST))
    assert covered(ensemble, X_TEST, Y_TEST) == pytest.approx(0.9, abs=0.035)
    edge, near, middle = width(ensemble, np.outer([0.5, 0.2, 0], [1, 1]))
    assert edge < near < middle > 2 * usual
    crossed = X_TEST[:200] * [1, -1]
    assert np.median(width(ensemble, crossed)) > 5 * usual
    # The rows cannot tell x0 x1 from x0², so the intervals must allow for either.
    assert covered(ensemble, crossed, truth(crossed)) >= 0.9


def test_the_added_sd_is_slope_times_distance_and_ignores_idle_inputs():
    x = np.random.default_rng(0).uniform(size=(4000, 3))
    x[2000:, 0] += 3
    extrapolation = extrapolation_of(linear(2, 0.5, 0), x)
    new = np.array([[2, 0.5, 0.5], [0.5, 3, 0.5], [0.5, 0.5, 100], [7, 5, 0]])
    assert_close(np.sqrt(extrapolation.variance(new))[:, 0], [2, 1, 0, np.hypot(6, 2)], 0.05)
    assert not extrapolation.variance(x).any()


def test_a_function_that_steepens_toward_an_end_is_less_sure_beyond_that_end():
    x = np.linspace(0, 1, 1000)[:, None]
    extrapolation = extrapolation_of(lambda x: np.exp(5 * x), x)
    below, above = np.sqrt(extrapolation.variance(np.array([[-0.2], [1.2]])))[:, 0]
    assert above > 3 * below
    assert 1.645 * above > np.exp(6) - np.exp(5)


@pytest.mark.parametrize(("measurements", "indicators"), [(3, 0), (3, 400), (130, 0), (300, 0)])
def test_no_input_is_held_at_its_end_without_a_line_to_go_on_with(measurements, indicators):
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(size=(500, measurements)), rng.integers(2, size=(500, indicators))]
    function = linear(*rng.normal(size=x.shape[1]))
    continuation = continuation_of(lambda x: function(x.clip(-1.0, 1.05)), x)
    far = np.c_[rng.normal(0, 5, (20, measurements)), x[:20, measurements:]]
    held, lines = continuation.prepare(far, None)
    assert_close(function(held) + lines, function(far), 1e-6)
    assert np.sum(held.max(axis=0) < 1.1) == min(measurements, MOST_HELD) + indicators


@pytest.mark.parametrize(
    ("function", "least", "most"),
    [
        (lambda x: x + 5 * np.maximum(x - 0.9, 0), 1.8, 1.9),  # 1 + 0.5 / 2 sds, and not 6
        (lambda x: np.minimum(x, 0.7), 0, 0),  # a plateau stays level
        (lambda x: -((x - 0.8) ** 2), -0.4, 0),  # what has begun to fall does not rise again
        (lambda x: x**2, 1.2, 2),
    ],
)
def test_the_line_past_an_end_is_no_steeper_than_the_rows_show(function, least, most):
    def wild(x):
        return function(x) - 20 * np.maximum(x - 1.02, 0)

    continuation = continuation_of(wild, np.linspace(0, 1, 1000)[:, None])
    assert continuation.ends[1].item() == pytest.approx(1, abs=0.02)
    assert least <= continuation.slopes[1].item() <= most


@pytest.mark.parametrize("place", [0.87, 0.9, 0.94])
def test_a_step_near_an_end_does_not_go_on_as_a_slope(place):
    def step(x):
        return np.tanh(100 * (x - place))

    continuation = continuation_of(step, np.linspace(0, 1, 1000)[:, None])
    held, line = continuation.prepare(np.array([[1.5]]), None)
    assert (step(held) + line).item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("frequency", range(20, 34))
def test_a_ripple_at_an_end_does_not_turn_a_trend_back(frequency):
    def rippled(x):
        inside = x.clip(-0.02, 1.02)
        return 3 * inside + 0.3 * np.sin(frequency * inside) - 4 * (x - inside)

    continuation = continuation_of(rippled, np.linspace(0, 1, 1000)[:, None])
    held, line = continuation.prepare(np.array([[-0.5], [1.5]]), None)
    below, above = (rippled(held) + line).ravel()
    assert below < 0.3
    assert above > 2.7


def test_slopes_that_differ_between_rows_are_left_to_go_on():
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    far = np.array([[3.0, -0.5], [3.0, 0.5]])
    held, lines = continuation_of(lambda x: x[:, :1] * x[:, 1:], x).prepare(far, None)
    assert_close(held, far, 0)
    assert not lines.any()


def test_inputs_that_move_together_are_not_held_one_by_one():
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(size=(1000, 1)) + 0.01 * rng.normal(size=(1000, 2)), rng.random(1000)]
    weights = linear(50, -50, 1)
    continuation = continuation_of(lambda x: weights(x.clip(-0.05, 1.05)), x)
    held, lines = continuation.prepare(np.array([[1.5, 1.49, 1.5]]), None)
    assert_close(held, np.array([[1.5, 1.49, 1]]), 0.02)
    assert lines.item() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("outputs", "mean"),
    [([4, 6], 5), ([3, 3], 3), ([-6, 14], 3.01), ([90, 110], 100 - 99 / 97)],
    ids=["ordinary", "the centre", "wild", "far but agreed"],
)
def test_a_mean_is_shrunk_only_if_the_members_disagree_by_more_than_y_varies(outputs, mean):
    members = Predictive(jm.Gaussian(), np.reshape(outputs, (2, 1, 1)), np.full((2, 1), 0.5))
    shrunk = Shrinkage(np.array([3.0])).members(members)
    assert shrunk.mean().item() == pytest.approx(mean)
    assert_close(shrunk.disagreement(), members.disagreement())


@pytest.mark.slow
@pytest.mark.parametrize(("likelihood", "is_shrunk"), [("gaussian", True), ("studentt", False)])
def test_only_a_target_with_a_variance_of_one_is_shrunk(likelihood, is_shrunk):
    model = jm.fit(*jm.noisy_sine(0), likelihood=likelihood, effort=0.1)
    assert (step_of(model, Shrinkage) is not None) == is_shrunk


def test_a_hole_that_no_single_input_shows():
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    extrapolation = extrapolation_of(linear(1, 1), x[np.hypot(*x.T) > 0.6])
    assert np.sqrt(extrapolation.variance(np.zeros((1, 2)))) == pytest.approx(0.5, abs=0.12)


def test_a_few_rows_across_a_hole_join_their_neighbours():
    left, right = np.linspace(0, 0.1, 20)[:, None], np.linspace(1, 1.1, 20)[:, None]
    parts = _without_strays([left[:17], np.r_[left[17:], right]], np.ones(1))
    assert_close(tuple(parts), (left, right), 0)
    lonely = np.r_[right, [[5.0]]]
    assert_close(tuple(_without_strays([left, lonely], np.ones(1))), (left, lonely), 0)


def test_ordinary_rows_of_a_sparse_table_are_familiar():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(2000, 5)), np.eye(40)[rng.integers(40, size=2000)]]
    extrapolation = extrapolation_of(linear(*rng.normal(size=45)), x[:1000])
    assert np.mean(extrapolation.variance(x[1000:]) > 0) < 0.12


@pytest.mark.parametrize("method", METHODS)
def test_the_file_holds_no_training_input(method, tmp_path):
    ensemble = clean(method)
    jm.save(ensemble, tmp_path / "model.npz")
    assert_close(
        width(jm.load(tmp_path / "model.npz"), X_TEST[:9] * [1, -1]),
        width(ensemble, X_TEST[:9] * [1, -1]),
        0,
    )
    with np.load(tmp_path / "model.npz") as file:
        stored = np.concatenate([a.ravel() for a in file.values() if a.dtype.kind == "f"])
    for rows in (X, to_inputs(ensemble._encoder.encoding, X)[:, :2]):
        assert not np.isin(rows.astype("f"), stored.astype("f")).all(axis=1).any()


@pytest.mark.parametrize("method", METHODS)
def test_disagreement_reflects_how_the_members_differ(method):
    ensemble = clean(method)
    members = jm.predict_members(ensemble, X) - jm.predict(ensemble, X)
    ratio = jm.uncertainty(ensemble, X).disagreement / (ensemble.weights @ members**2)
    assert 0.2 < ratio.min() <= ratio.max() < 1.5


@pytest.fixture(scope="module")
def counts():
    y = np.random.default_rng(0).poisson(np.exp(3 + X[:, 0]))
    return fit(y, likelihood="poisson", scale=0.1)


def test_counts_widen_about_the_same_mean(counts):
    x, encoding = np.array([[1.0, 1.0], [1.0, -1.0]]), counts._encoder.encoding
    members = np.exp(jm.apply(counts.networks, to_inputs(encoding, x))[..., 0])
    assert_close(jm.predict(counts, x), members.mean(axis=0))
    assert_close(jm.predict_members(counts, x), members)
    disagreement = jm.uncertainty(counts, x).disagreement
    assert disagreement[0] == pytest.approx(members[:, 0].var(), rel=1e-2)
    assert disagreement[1] > 1.1 * members[:, 1].var()
    assert_close(jm.sample(counts, x, 20_000).mean(axis=0), members.mean(axis=0), 0.03)


@pytest.mark.filterwarnings("ignore:.*(unlike|outside|beyond)")
@pytest.mark.parametrize("far", [1e4, 1e300])
def test_no_nan_far_outside(counts, far):
    net = jm.Network(([[1.0], [0.1]],), ([0.0],))
    linear_counts = jm.as_ensemble(net, X, np.ones(300), "poisson")
    x = far * np.array([[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
    for ensemble in (counts, linear_counts, clean("hidden")):
        answers = jm.predict(ensemble, x), jm.interval(ensemble, x), jm.sample(ensemble, x, 2)
        answers += jm.uncertainty(ensemble, x), jm.log_prob(ensemble, x, [0, 1, 2])
        assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves(answers))


def test_a_tiny_log_sd_gives_no_nan():
    def loss(f, y):
        return jm.Heteroscedastic().loss(f, y).sum()

    for y in (0.0, 1.0):
        value, gradient = jax.value_and_grad(loss)(np.array([0, -120], "f"), np.array([y], "f"))
        assert np.isfinite([value, *gradient]).all()
        assert (value == -120) if y == 0 else (value > 1e30)

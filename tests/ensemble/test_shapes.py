"""With no likelihood named, the noise has the shape of the data's."""

import functools

import jax
import numpy as np
import pytest
from scipy import special, stats
from simulated import fit
from support import assert_close

import jaxmlp as jm
from jaxmlp.ensemble import balance

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
TARGETS = {
    "prices": lambda x, rng: rng.lognormal(9 + 0.5 * x[:, 0], 0.6),
    "rain": lambda x, rng: rng.binomial(1, special.expit(2 * x[:, 0])) * rng.gamma(2, 3, len(x)),
    "marks": lambda x, rng: np.minimum(rng.normal(85 + 12 * x[:, 1], 9).round(), 100).astype(int),
    "visits": lambda x, rng: rng.negative_binomial(2, special.expit(-x[:, 0] / 2)),
    "turning": lambda x, rng: np.tanh(3 * x[:, 1]) * (rng.exponential(size=len(x)) - 1) + x[:, 0],
}


def table(name, rows, key):
    rng = np.random.default_rng(key)
    x = rng.normal(size=(rows, 2))
    return x, TARGETS[name](x, rng)


@functools.cache
def fitted(name, likelihood=None):
    x, y = table(name, 900, 0)
    return fit(y, x, "default", likelihood=likelihood)


def largest_gap(model, x, y):
    found = jm.quantile(model, x, LEVELS)
    return max(np.max(np.mean(y < found, 1) - LEVELS), np.max(LEVELS - np.mean(y <= found, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_every_quantile_is_right_and_all_questions_describe_one_distribution(name):
    model, (x, y) = fitted(name), table(name, 3000, 1)
    assert model.out_of_fold.warnings == ()
    assert largest_gap(model, x, y) < 0.05
    assert_close(list(model.out_of_fold.below), [0.05, 0.5, 0.95], 0.03)

    x, y = x[:8], y[:8].astype(float)
    draws, variance = jm.sample(model, x, 40_000), sum(jm.uncertainty(model, x))
    assert (abs(draws.mean(axis=0) - jm.predict(model, x)) < 4 * np.sqrt(variance / 40_000)).all()
    assert_close(model.weights @ jm.predict_members(model, x), jm.predict(model, x))
    assert largest_gap(model, np.tile(x, (500, 1)), draws[:500].ravel()) < 0.03
    assert_close(jax.jit(jm.log_prob)(model, x, y), jm.log_prob(model, x, y), 2e-3)


@pytest.mark.slow
def test_skew_follows_the_input():
    x, y = table("turning", 2000, 0)
    low, middle, high = jm.quantile(fit(y, x, "default"), [[0, -1.2], [0, 1.2]], [0.05, 0.5, 0.95])
    left, right = (high - middle) / (middle - low)
    assert left < 0.5 and right > 2


def test_values_stay_possible_and_masses_are_probabilities():
    x, y = table("rain", 3000, 1)
    assert jm.predict(fitted("rain"), 3 * x).min() > 0
    assert jm.quantile(fitted("rain"), 3 * x, 0.01).min() == 0
    dry = np.exp(jm.log_prob(fitted("rain"), x, 0 * y))
    assert np.mean(abs(dry - special.expit(-2 * x[:, 0]))) < 0.05
    assert_close(np.mean(jm.sample(fitted("rain"), x[:5], 20_000) == 0, axis=0), dry[:5], 0.015)
    assert_close(jm.log_prob(fitted("rain"), x[:1], [-1.0]), [-20.0], 0.2)
    assert jm.sample(fitted("prices"), x, 20).min() > 0

    marks = jm.sample(fitted("marks"), x, 20)
    assert marks.max() == 100 and not (marks % 1).any()
    assert "whole numbers, up to 100" in repr(fitted("marks"))
    every = np.arange(-100, 101)
    chances = np.exp(jm.log_prob(fitted("marks"), np.zeros((201, 2)), every))
    assert_close([chances.sum(), chances @ every], [1, *jm.predict(fitted("marks"), [[0, 0]])])


def test_a_named_likelihood_keeps_its_shape_and_the_fit_says_if_that_is_wrong():
    model, (x, _) = fitted("prices", "gaussian"), table("prices", 5, 1)
    sd = np.sqrt(sum(jm.uncertainty(model, x)))
    gaussian = stats.norm.ppf(LEVELS[:, None], jm.predict(model, x), sd)
    assert_close(jm.quantile(model, x, LEVELS), gaussian)
    assert "below their 50% quantile" in model.out_of_fold.warnings[0]
    assert "leave out likelihood" in model.out_of_fold.warnings[0]


def test_a_fit_that_learned_its_shape_is_not_advised_to_learn_it(monkeypatch):
    monkeypatch.setattr(balance, "STANDARD_ERRORS", 0)  # so that any bias is reported
    monkeypatch.setattr(balance, "HARMLESS_BIAS", 0)
    x, y = table("prices", 900, 0)
    (warning,) = fit(y, x, "default").out_of_fold.warnings
    assert "lopsided" in warning and "shape was learned" in warning
    assert "leave out" not in warning


def test_a_total_that_falls_short_is_reported():
    x, y = table("prices", 300, 0)
    scores = fit(y**1.5, x, likelihood=jm.StudentT(2.0)).out_of_fold
    assert scores.total == pytest.approx(scores.predictions.sum() / np.sum(y**1.5))
    assert scores.total < 0.9
    assert "lopsided" in scores.warnings[0]


@pytest.mark.slow
def test_compare_refuses_a_mass_against_a_density():
    assert jm.compare(fitted("prices"), fitted("prices", "gaussian")).difference > 0.1
    assert jm.compare(fitted("marks"), fitted("marks", "gaussian")).difference > 0.1
    with pytest.raises(ValueError, match="cannot be compared"):
        jm.compare(fitted("rain"), fitted("rain", "gaussian"))

    x, y = table("marks", 900, 0)
    in_tens = [fit(10 * y, x, "default", likelihood=one) for one in (None, "gaussian")]
    in_ones = jm.compare(fitted("marks"), fitted("marks", "gaussian"))
    assert jm.compare(*in_tens).difference == pytest.approx(in_ones.difference, abs=0.02)


def test_a_learned_shape_is_saved(tmp_path):
    model, (x, y) = fitted("marks"), table("marks", 50, 1)
    jm.save(model, tmp_path / "model.npz")
    loaded = jm.load(tmp_path / "model.npz")
    assert_close(jm.log_prob(loaded, x, y), jm.log_prob(model, x, y), 0)
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("numbers", {"effort": 0.2}),
        ("numbers", {"hidden": ()}),
        ("counts", {"hidden": (), "likelihood": "poisson"}),
        ("labels", {"hidden": ()}),
        ("rare labels", {"hidden": ()}),
    ],
)
def test_several_targets_are_drawn_jointly(kind, options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000 if "hidden" in options else 900, 2))

    def targets(x):
        z = rng.multivariate_normal([0, 0], [[1, -0.7], [-0.7, 1]], len(x))
        counts = stats.poisson.ppf(special.ndtr(z), np.exp(1 + x / 2))
        labels = {"labels": 1.0 * (x + z > 0), "rare labels": 1.0 * (x / 4 + z * [1, -1] > 1.2)}
        return (labels | {"numbers": x + z, "counts": counts})[kind]

    draws = jm.sample(jm.fit(x, targets(x), **options), np.zeros((1, 2)), 5000)[:, 0]
    true = targets(np.zeros((5000, 2)))
    assert_close(np.corrcoef(draws.T), np.corrcoef(true.T), 0.06)
    assert_close(draws.mean(axis=0), true.mean(axis=0), 0.12)


def test_one_hot_classes_get_a_message():
    x, y = table("visits", 300, 0)
    with pytest.raises(ValueError, match=r"exactly one column.*argmax"):
        jm.fit(x, np.eye(3)[y % 3])


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.slow
def test_the_score_of_a_small_table_is_that_of_new_rows(classes):
    gaps = []
    for key in range(64):
        rng = np.random.default_rng(key)
        x = rng.normal(size=(1060, 6))
        y = x[:, 0] + np.sin(2 * x[:, 1]) + rng.normal(size=1060)
        y = y > 0 if classes else y
        model = fit(y[:60], x[:60], "default", effort=0.5)
        gaps.append(model.out_of_fold.score - jm.log_prob(model, x[60:], y[60:]).mean())
    assert abs(np.mean(gaps)) < 0.1  # the mean has a standard error of 0.016

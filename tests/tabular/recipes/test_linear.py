import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit, softmax
from sklearn.linear_model import Ridge

import jaxmlp as jm

pytestmark = pytest.mark.filterwarnings("ignore:The model is no better")

ROWS = 400
RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=(3, ROWS))
KIND = np.array(["a", "b", "c"])[RNG.integers(3, size=ROWS)]
# Badly scaled, and nearly collinear. One shape, so that the tests share compiled programs.
TABLE = pd.DataFrame({"big": 1e6 + 1e3 * A, "twin": 1e-4 * (A + 1e-4 * B), "kind": KIND})
DESIGN = np.c_[np.ones(ROWS), A, TABLE.twin * 1e4, KIND == "b", KIND == "c"]
# From the coefficients of DESIGN, which statsmodels can fit precisely, to those of TABLE.
UNITS = np.diag([1, 1e-3, 1e4, 1, 1])
UNITS[0, 1] = -1e3
SIGNAL = 0.5 * A + 0.4 * (KIND == "b")
COUNTS, EXPOSURE = RNG.integers(1, 4, ROWS), RNG.uniform(0.5, 2, ROWS)
LABELS = RNG.random(ROWS) < expit(SIGNAL)
Y = SIGNAL + NOISE


def values(terms):
    return np.array(list(terms.values()))


def assert_agrees(model, reference, tolerance=1e-3):
    covariance = np.asarray(reference.cov_params())[:5, :5]
    errors = np.sqrt(np.diag(UNITS @ covariance @ UNITS.T))
    assert list(model.standard_errors) == list(model.coefficients)
    np.testing.assert_allclose(values(model.coefficients), UNITS @ reference.params[:5], tolerance)
    np.testing.assert_allclose(values(model.standard_errors), errors, tolerance)


@pytest.fixture(scope="module")
def least_squares():
    return jm.fit(TABLE, Y, hidden=())


def test_least_squares_with_weights_in_any_unit(least_squares):
    assert_agrees(least_squares, sm.OLS(Y, DESIGN).fit())
    for weights in (COUNTS, 1000 * COUNTS, EXPOSURE / 100, np.full(ROWS, 1000)):
        weighted = jm.fit(TABLE, Y, hidden=(), sample_weight=weights)
        assert_agrees(weighted, sm.WLS(Y, DESIGN, weights).fit())


def test_very_unequal_weights_are_precisions_only_if_the_residuals_agree():
    weights = np.random.default_rng(1).lognormal(7, 1, ROWS).round()
    survey = jm.fit(TABLE, Y, hidden=(), sample_weight=weights)
    assert_agrees(survey, sm.WLS(Y, DESIGN, weights).fit(cov_type="HC1"))
    assert "robust" in repr(survey)
    means = SIGNAL + 20 * NOISE / np.sqrt(weights)
    of_means = jm.fit(TABLE, means, hidden=(), sample_weight=weights)
    assert_agrees(of_means, sm.WLS(means, DESIGN, weights).fit())


def test_a_tally_has_the_errors_of_the_rows_that_it_counts():
    full = pd.DataFrame({"a": A.round(), "kind": KIND, "y": LABELS})
    tally = full.value_counts().reset_index(name="n")
    reference = sm.Logit(LABELS, np.c_[np.ones(ROWS), full.a, DESIGN[:, 3:]]).fit(disp=0)
    model = jm.fit(tally, "y", hidden=(), sample_weight="n")
    np.testing.assert_allclose(values(model.standard_errors), reference.bse, 1e-3)


def test_standard_errors_are_clustered_by_the_users_groups():
    groups = np.arange(ROWS) // 16
    y = Y + 2 * np.random.default_rng(1).normal(size=ROWS)[groups]
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    model = jm.fit(TABLE, y, hidden=(), groups=groups)
    assert_agrees(model, sm.OLS(y, DESIGN).fit(**clustered))
    assert "clustered by 25 groups" in repr(model)
    logistic = sm.GLM(y > 0, DESIGN, sm.families.Binomial()).fit(**clustered)
    assert_agrees(jm.fit(TABLE, y > 0, hidden=(), groups=groups), logistic)
    assert_agrees(jm.fit(TABLE, y, hidden=(), groups=groups % 5), sm.OLS(y, DESIGN).fit())


def test_logistic_regression_is_the_same_for_any_key_and_start():
    reference = sm.GLM(LABELS, DESIGN, sm.families.Binomial()).fit()
    for key in range(2):
        assert_agrees(jm.fit(TABLE, LABELS, hidden=(), key=key), reference)


def test_weighted_logistic_regression_has_the_errors_of_a_survey():
    exact = sm.GLM(LABELS, DESIGN, sm.families.Binomial(), var_weights=EXPOSURE).fit()
    scores = (EXPOSURE * exact.resid_response)[:, None] * DESIGN @ exact.cov_params()
    errors = np.linalg.norm(scores @ UNITS.T, axis=0) * np.sqrt(ROWS / (ROWS - 5))
    for unit in (1e-3, 1e3):
        model = jm.fit(TABLE, LABELS, hidden=(), sample_weight=unit * EXPOSURE)
        np.testing.assert_allclose(values(model.coefficients), UNITS @ exact.params, 1e-3)
        np.testing.assert_allclose(values(model.standard_errors), errors, 1e-3)


def test_multinomial_regression():
    chances = softmax(np.c_[0 * A, SIGNAL, -A], axis=1)
    y = (np.random.default_rng(1).random((ROWS, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    model = jm.fit(TABLE, y, hidden=(), likelihood="categorical")
    reference = sm.MNLogit(y, DESIGN).fit(disp=0)
    np.testing.assert_allclose(values(model.coefficients), UNITS @ reference.params, 1e-3)
    errors = reference.bse[1:] * np.diag(UNITS)[1:, None]
    np.testing.assert_allclose(values(model.standard_errors)[1:], errors, 1e-3)


@pytest.mark.parametrize("name", ["poisson", "gamma", "negative_binomial"])
def test_counts_and_amounts_with_exposure(name):
    rng, mean = np.random.default_rng(2), EXPOSURE * np.exp(1 + SIGNAL)
    amounts = rng.gamma(2, mean / 2)
    y = {"poisson": rng.poisson(mean), "gamma": amounts}.get(name, rng.poisson(amounts))
    if name == "negative_binomial":
        reference = sm.NegativeBinomial(y, DESIGN, exposure=EXPOSURE).fit(method="newton", disp=0)
    else:
        family = getattr(sm.families, name.title())(sm.families.links.Log())
        reference = sm.GLM(y, DESIGN, family, exposure=EXPOSURE).fit(tol=1e-12)
    assert_agrees(
        jm.fit(TABLE, y, hidden=(), likelihood=name, exposure=EXPOSURE),
        reference,
        2e-3 if name == "negative_binomial" else 1e-3,
    )


def test_a_loss_with_a_kink_gets_the_errors_of_quantile_regression():
    class Pinball(jm.Likelihood):
        scale_target = True

        def loss(self, f, y):
            return jnp.maximum(0.75 * (y - f), -0.25 * (y - f))

    model = jm.fit(np.c_[A, B], Y, hidden=(), likelihood=Pinball())
    reference = sm.QuantReg(Y, np.c_[np.ones(ROWS), A, B]).fit(0.75)
    np.testing.assert_allclose(values(model.coefficients), reference.params, atol=0.005)
    asymptotic = np.sqrt(0.75 * 0.25 / ROWS) / stats.norm.pdf(stats.norm.ppf(0.75))
    np.testing.assert_allclose(values(model.standard_errors), asymptotic, 0.3)


def test_a_penalty_gives_ridge_regression():
    x = np.c_[A, B, NOISE**2, A * B, A + B]
    model = jm.fit(x, Y, hidden=(), penalty=20.0, standardize=False)
    np.testing.assert_allclose(values(model.coefficients)[1:], Ridge(40).fit(x, Y).coef_, 1e-6)


def test_collinear_terms_have_infinite_errors_and_leave_the_others_alone():
    model = jm.fit(TABLE.assign(twin=2 * TABLE.big), Y, hidden=())
    reference = sm.OLS(Y, DESIGN[:, [0, 1, 3, 4]]).fit()
    assert model.standard_errors["big"] == model.standard_errors["twin"] == np.inf
    assert model.standard_errors["kind = c"] == pytest.approx(reference.bse[3])
    assert model.out_of_fold.error < 1.1


def test_separation_is_named_and_stays_finite():
    with pytest.warns(UserWarning, match="no finite estimate for 'kind = c',"):
        model = jm.fit(TABLE.assign(twin=B), LABELS | (KIND == "c"), hidden=())
    others = KIND != "c"
    reference = sm.Logit(LABELS[others], np.c_[np.ones(ROWS), A, B, KIND == "b"][others]).fit(
        disp=0
    )
    assert 4 < model.coefficients["kind = c"] < 10
    assert model.coefficients["big"] == pytest.approx(reference.params[1] / 1e3, rel=0.01)

    y = np.random.default_rng(3).poisson(2, ROWS) * (KIND != "b")
    with pytest.warns(UserWarning, match="no finite estimate for 'kind = b',"):
        model = jm.fit(TABLE, y, hidden=(), likelihood="poisson", exposure=EXPOSURE)
    assert 1e-5 < jm.predict(model, TABLE[KIND == "b"], exposure=1).max() < 0.01


def test_intervals_are_close_to_the_exact_ones(least_squares):
    exact = sm.OLS(Y, DESIGN).fit().get_prediction(DESIGN)
    disagreement = jm.uncertainty(least_squares, TABLE).disagreement
    assert np.median(disagreement / exact.se_mean**2) == pytest.approx(1, abs=0.01)
    lower, upper = jm.interval(least_squares, TABLE)
    widths = np.diff(exact.conf_int(obs=True, alpha=0.1))[:, 0]
    assert np.median((upper - lower) / widths) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("origin", "unit"), [(3e19, 1e19), (0, 1e-200), (0, 1e200), (2.0**50, 64)])
def test_a_column_of_any_size(origin, unit):
    steps = np.round(64 * B) / 64
    model = jm.fit(TABLE.assign(twin=origin + unit * steps), Y, hidden=())
    reference = sm.OLS(Y, np.c_[DESIGN[:, :2], steps, DESIGN[:, 3:]]).fit()
    found = model.coefficients["twin"] * unit, model.standard_errors["twin"] * unit
    np.testing.assert_allclose(found, [reference.params[2], reference.bse[2]], 1e-6)


def test_a_target_far_from_zero_keeps_its_intervals(least_squares):
    far = jm.interval(jm.fit(TABLE, 1.7e15 + 100 * Y, hidden=()), TABLE)
    near = jm.interval(least_squares, TABLE)
    np.testing.assert_allclose(np.subtract(far, 1.7e15) / 100, near, atol=0.01)


def test_every_level_has_its_effect_and_is_shown():
    store = np.arange(ROWS) % 130
    own = np.random.default_rng(1).normal(0, 2, 130)[store]
    table = pd.DataFrame({"x": own + A, "store": [f"s{i:03}" for i in store]})
    y = table.x + 2 * own + NOISE
    model, reference = (
        jm.fit(table, y, hidden=()),
        sm.OLS(y, np.c_[table.x, np.eye(130)[store]]).fit(),
    )
    found = model.coefficients["x"], model.standard_errors["x"]
    np.testing.assert_allclose(found, [reference.params.iloc[0], reference.bse.iloc[0]], 1e-6)
    lower, upper = jm.interval(model, table)
    widths = np.diff(reference.get_prediction().conf_int(obs=True, alpha=0.1))[:, 0]
    assert np.median((upper - lower) / widths) == pytest.approx(1, abs=0.02)
    for text in (repr(model), model._repr_html_()):
        assert all(f"store = {name}" in text for name in table.store)
    assert re.search("reference levels +store = s000\n", repr(model))


def test_classes_have_the_disagreement_of_draws_of_the_coefficients():
    rng = np.random.default_rng(1)
    for y in (1 * LABELS, np.digitize(Y, [-0.5, 1])):
        model = jm.fit(TABLE, y, hidden=(), likelihood="categorical" if y.max() > 1 else None)
        exact = sm.MNLogit(y, DESIGN).fit(disp=0)
        draws = rng.multivariate_normal(exact.params.T.ravel(), exact.cov_params(), 4000)
        logits = DESIGN[:50] @ draws.reshape(4000, -1, 5).mT
        chances = softmax(np.pad(logits, [(0, 0), (0, 0), (1, 0)]), axis=-1)
        expected = stats.entropy(chances.mean(0), axis=-1) - stats.entropy(chances, axis=-1).mean(0)
        noise, disagreement = jm.uncertainty(model, TABLE[:50])
        np.testing.assert_allclose(disagreement, expected, 0.12)
        total = stats.entropy(jm.predict_proba(model, TABLE[:50]), axis=-1)
        np.testing.assert_allclose(noise + disagreement, total)


@pytest.mark.parametrize("family", ["Gaussian", "Binomial", "Poisson"])
def test_an_effect_has_the_band_of_the_delta_method(family):
    y = {"Gaussian": Y, "Binomial": LABELS, "Poisson": COUNTS - 1}[family]
    likelihood = None if family == "Binomial" else family.lower()
    band = jm.effect(jm.fit(TABLE, y, hidden=(), likelihood=likelihood), TABLE, "kind")
    exact = sm.GLM(y, DESIGN, getattr(sm.families, family)()).fit()
    link = exact.family.link
    quantile = stats.t.ppf(0.95, ROWS - 5) if family == "Gaussian" else stats.norm.ppf(0.95)
    for level, lower, upper in zip(np.eye(3), band.lower, band.upper):
        design = np.c_[DESIGN[:, :3], np.tile(level[1:], (ROWS, 1))]
        mean = exact.predict(design).mean()
        gradient = link.deriv(mean) * link.inverse_deriv(design @ exact.params) @ design / ROWS
        half = quantile * np.sqrt(gradient @ exact.cov_params() @ gradient)
        found = np.ravel(lower)[-1], np.ravel(upper)[-1]
        np.testing.assert_allclose(found, link.inverse(link(mean) + np.r_[-half, half]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [1, 2])
def test_rare_gaps_bend_no_coefficient_and_are_saved_without_their_rows(gaps, tmp_path):
    is_gap = np.arange(ROWS) < gaps
    table, y = TABLE.assign(twin=np.where(is_gap, np.nan, B)), Y + B
    design = np.c_[DESIGN[:, :2], B * ~is_gap, DESIGN[:, 3:], is_gap]
    models = [jm.fit(table, y + shift * is_gap, hidden=()) for shift in (0, 2)]
    exact = sm.OLS(y, design).fit()
    found = models[0].coefficients["twin"], models[0].standard_errors["twin"]
    np.testing.assert_allclose(found, [exact.params[2], exact.bse[2]], 1e-6)
    np.testing.assert_allclose(*(jm.predict(model, table) for model in models), atol=1e-9)
    np.testing.assert_allclose(*(model._encoder.target.centre for model in models))

    assert models[0].standard_errors["twin is missing"] == np.inf

    classifier = jm.fit(table, y > 0, hidden=())
    jm.save(classifier, tmp_path / "model.npz")
    loaded = jm.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        jm.predict_proba(loaded, table), jm.predict_proba(classifier, table)
    )


@pytest.mark.slow
def test_shares_in_time_order_raise_no_warning():
    shares = np.random.default_rng(1).binomial(COUNTS, expit(2 * A)) / COUNTS
    options = {"hidden": (2,), "steps": 50, "stopping": None, "splits": jm.time_folds(ROWS, 3)}
    assert np.isfinite(jm.fit(A, shares, trials=COUNTS, **options).out_of_fold.score)


def test_folds_still_serve_the_analyses_after_saving(least_squares, tmp_path):
    assert jm.importance(least_squares, TABLE, Y).out_of_fold
    band = jm.effect(least_squares, TABLE, "kind")
    assert np.all((band.upper - band.lower > 0.1) & (band.upper - band.lower < 0.7))
    error = least_squares.standard_errors["kind = b"]
    assert re.search(rf"kind = b +\S+ +{error:.4g}\n", repr(least_squares))
    jm.save(least_squares, tmp_path / "linear.npz")
    loaded = jm.load(tmp_path / "linear.npz")
    assert loaded.standard_errors == least_squares.standard_errors
    np.testing.assert_array_equal(jm.interval(loaded, TABLE), jm.interval(least_squares, TABLE))


def test_options_and_a_validation_set_leave_the_maximum_as_it_is(tmp_path):
    reference = sm.OLS(Y, DESIGN).fit()
    options = {"steps": 5, "stopping": jm.Stopping(patience=1), "checkpoint": tmp_path / "fit"}
    for _ in range(2):
        model = jm.fit(TABLE, Y, hidden=(), optimizer=jm.adam(), starts=2, **options)
        assert_agrees(model, reference)
    model = jm.fit(TABLE[:300], Y[:300], hidden=(), validation=(TABLE[300:], Y[300:]))
    assert_agrees(model, sm.OLS(Y[:300], DESIGN[:300]).fit())


def test_each_fit_on_all_rows_has_the_penalty_of_its_first_fold():
    x = np.c_[A, B, NOISE**2, A * B, A + B]
    penalty = jm.per_member([20.0, 1.0, 2.0, 3.0, 4.0])
    model = jm.fit(x, Y, hidden=(), penalty=penalty, standardize=False)
    np.testing.assert_allclose(values(model.coefficients)[1:], Ridge(40).fit(x, Y).coef_, 1e-6)

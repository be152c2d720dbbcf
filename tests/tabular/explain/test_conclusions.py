"""Exposures, effects, comparisons and exported models."""

import contextlib

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import released
from scipy import stats
from sklearn.inspection import partial_dependence
from sklearn.linear_model import PoissonRegressor
from support import EXAMPLE, ROOT, assert_close, has_nnx, may_learn_nothing, output_of, python

import jaxmlp as jm
import jaxmlp.plot
from jaxmlp.ensemble.one_row import predict_one_row
from jaxmlp.sklearn import EnsembleRegressor

N = 300
EXACT = {"hidden": (), "optimizer": jm.lbfgs(), "stopping": None, "steps": 200}


def policies(seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, N),
            "region": rng.choice(["north", "$outh$"], N),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(12, size=N), "D"),
            "years": rng.uniform(0.5, 3, N),
        }
    )
    return x, rng.poisson(x.years * rate(x))


def rate(x):
    return np.exp(2 - x.age / 40 + 0.3 * (x.region == "north"))


X, Y = policies(0)
INPUTS, BLIND = X.drop(columns="years"), X.assign(age=X.age.to_numpy()[::-1])


def fit(x=X, y=Y, **options):
    return jm.fit(x, y, **EXACT | {"likelihood": "poisson", "exposure": "years"} | options)


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.fixture(autouse=True)
def no_figures_left():
    yield
    plt.close("all")


def test_an_exposure_gives_poisson_regression(model):
    plain = np.c_[X.age, X.region == "north", X.day.dt.day]
    glm = PoissonRegressor(alpha=0, solver="newton-cholesky").fit(plain, Y / X.years, X.years)
    assert model.columns == ("age", "region", "day")
    assert_close(jm.predict(model, X, exposure=1), glm.predict(plain), 0.003)
    assert_close(jm.predict(model, X), glm.predict(plain) * X.years, 0.003)


def test_an_exposure_is_an_offset_of_its_log_everywhere(model):
    given, logged = (
        fit(INPUTS, exposure=X.years),
        fit(INPUTS, exposure=None, offset=np.log(X.years)),
    )
    questions = [
        jm.predict,
        jm.predict_members,
        jm.interval,
        jm.uncertainty,
        lambda *given, **more: jm.log_prob(*given, Y, **more),
        lambda *given, **more: jm.sample(*given, 2, **more),
        lambda *given, **more: jm.importance(*given, Y, repeats=1, **more).values,
    ]
    for ask in questions:
        assert_close(ask(given, INPUTS, exposure=X.years), ask(model, X))
        assert_close(ask(logged, INPUTS, offset=np.log(X.years)), ask(model, X))
    assert_close(jm.predict(logged, INPUTS, offset=0), jm.predict(model, INPUTS, exposure=1))
    traced = jax.jit(lambda x, years: jm.predict(model, x, exposure=years))
    assert_close(traced(model.encode(X), X.years.to_numpy()), jm.predict(model, X), 1e-4)
    with pytest.raises(ValueError, match="pass exposure= here too"):
        jm.predict(given, X)
    with pytest.raises(ValueError, match="'years', which x lacks"):
        jm.predict(model, INPUTS)


def test_exposures_that_cannot_be_meant():
    with pytest.warns(UserWarning, match=r"natural units.*exposure="):
        fit(exposure=None, offset="years")
    fit(INPUTS, exposure=None, offset=np.log(1000 * X.years))  # all above zero, yet a log
    with pytest.raises(ValueError, match=r"exposure holds -0.*above zero"):
        fit(INPUTS, exposure=np.log(X.years))
    with pytest.raises(ValueError, match="not for Gaussian"):
        fit(likelihood="gaussian")


def test_effect_is_partial_dependence():
    x = X.assign(day=X.day.dt.day.astype(float))
    estimator = EnsembleRegressor(hidden=(3,), steps=200, likelihood="poisson", exposure="years")
    estimator.fit(x, Y)
    for column in ("age", "region"):
        options = {"grid_resolution": 5, "categorical_features": ["region"]}
        theirs = partial_dependence(estimator, x, [column], **options)
        grid = theirs["grid_values"][0] if column == "age" else 5
        found = jm.effect(estimator.ensemble_, x, column, grid=grid)
        assert_close(found.mean, theirs["average"][0])
        assert (found.lower < found.mean).all() and (found.mean < found.upper).all()
    assert found.grid.tolist() == ["$outh$", "north"]


def test_effects_of_dates_and_on_classes(model):
    found = jm.effect(model, X, "day", grid=["2024-01-03"], sample_weight="years")
    assert found.grid == np.datetime64("2024-01-03")
    predictions = jm.predict(model, X.assign(day=pd.Timestamp("2024-01-03")))
    assert_close(found.mean[0], np.average(predictions, weights=X.years))

    classifier = jm.fit(INPUTS, np.array(["few", "some", "many"])[np.digitize(Y, [2, 5])], **EXACT)
    found = jm.effect(classifier, X, "age", grid=[30, 70])
    assert found.labels == ("P(few)", "P(many)", "P(some)")
    assert_close(found.mean[1], jm.predict_proba(classifier, X.assign(age=70)).mean(axis=0))
    assert 0 < found.lower.min() < found.upper.max() < 1
    assert len(jm.plot.effect(found).get_legend().get_texts()) == 3


def test_bands_cover_and_keys_make_no_difference():
    covered, differ = [], []
    for seed in range(20):
        x, y = policies(seed)
        first = fit(x, y)
        found = jm.effect(first, x, "age", grid=4, exposure=1)
        truth = [rate(x.assign(age=age)).mean() for age in found.grid]
        covered += [(found.lower < truth) & (truth < found.upper)]
        compared = jm.compare(first, fit(x, y, key=1))
        differ += [abs(compared.difference) > 2 * compared.standard_error]
    assert 0.8 <= np.mean(covered) <= 0.97
    assert sum(differ) <= 3


def test_the_most_important_effects_are_drawn_and_saved(model, tmp_path):
    found = jm.effect(model, X)
    assert [one.column for one in found] == ["age", "region", "day"]
    panels = jm.plot.effect(found)
    panels[0].figure.canvas.draw()
    assert_close(panels[0].lines[0].get_ydata(), found[0].mean)
    for result in (*found, jm.compare(model, model)):
        jm.save(result, tmp_path / "result.npz")
        assert repr(jm.load(tmp_path / "result.npz")) == repr(result)


def test_effects_that_cannot_be_given(model):
    with pytest.raises(ValueError, match="no input 'years'"):
        jm.effect(model, X, "years")
    with pytest.raises(ValueError, match="must hold levels of 'region'"):
        jm.effect(model, X, "region", grid=["west"])
    with pytest.warns(UserWarning, match="trained on the same rows"):
        jm.effect(fit(hidden=(2,), splits=jm.holdout(0, N), starts=5), X, "age")


@pytest.mark.filterwarnings("ignore:The 90% intervals cover only")  # without age, rightly
@may_learn_nothing
def test_compare_is_a_paired_difference(model, tmp_path):
    blind = fit(BLIND)
    differences = model.out_of_fold.log_prob - blind.out_of_fold.log_prob
    jm.save(blind, tmp_path / "blind.npz", rows=True)
    found = jm.compare(model, jm.load(tmp_path / "blind.npz"))
    assert_close(
        [found.difference, found.standard_error], [differences.mean(), stats.sem(differences)]
    )
    assert "first fit predicts better" in repr(found)

    grouped, blind = (fit(x, groups=np.arange(N) // 10) for x in (X, BLIND))
    means = (grouped.out_of_fold.log_prob - blind.out_of_fold.log_prob).reshape(-1, 10).mean(axis=1)
    assert_close(jm.compare(blind, grouped).standard_error, stats.sem(means))


def test_fits_of_other_rows_are_not_compared(model):
    for other in (fit(*policies(1)), fit(X[::-1], Y[::-1]), fit(X[:-1], Y[:-1])):
        with pytest.raises(ValueError, match="different rows"):
            jm.compare(model, other)
    with pytest.raises(ValueError, match="weigh their rows differently"):
        jm.compare(model, fit(sample_weight=X.age))


EXAMPLE_FIT, DESCRIBE, SERVE, TO_ONNX = EXAMPLE.findall((ROOT / "docs/conclusions.md").read_text())


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """What the page's first example leaves, on a small imitation of its table."""
    found = {"folder": tmp_path_factory.mktemp("page")}
    names = {"age": "NCD", "region": "VehicleType", "years": "Exp_weights"}
    claims = X.drop(columns="day").rename(columns=names).assign(LNWEIGHT=0, Clm_Count=Y)
    with contextlib.chdir(found["folder"]):
        claims.to_csv("singapore_auto_claims.csv", index=False)
        exec(EXAMPLE_FIT + DESCRIBE, found)
    return found


@pytest.mark.slow
def test_the_page_ships_a_model_to_a_process_without_jaxmlp(page):
    new = page["claims"][:7].assign(VehicleType=[None, "new", *X.region[:5]])
    new.to_csv(page["folder"] / "new.csv", index=False)
    code = f"import sys; sys.modules['jaxmlp'] = None\n{SERVE}print(*rates)"
    rates = np.array(output_of(python(code, cwd=page["folder"])).split(), float)
    assert_close(rates, jm.predict(page["model"], new, exposure=1), 1e-4)


def test_one_row_is_predicted_as_it_is_among_others(page):
    rows = page["claims"][:3].assign(VehicleType=[None, "north", "north"], NCD=[30, 50.5, 1e200])
    with pytest.warns(UserWarning, match="unlike training's"):
        alone = [jm.predict(page["model"], rows[i : i + 1])[0] for i in range(3)]
    together = jm.predict(page["model"], rows)
    assert_close(alone[:2], together[:2])
    # Float32 rounds the outputs, which are log rates, and the absurd row's is large.
    assert_close(np.log(alone), np.log(together), 2e-6)
    assert predict_one_row(page["model"], np.zeros((1, 2)), np.zeros((1, 1))) is not None
    assert_close(jax.jit(lambda: jm.predict(page["model"], rows[1:2])[0])(), alone[1])
    with jax.transfer_guard("disallow"):
        assert jm.predict(page["model"], rows[1:2])[0] == alone[1]


@pytest.mark.filterwarnings("ignore")  # the converter's own
@pytest.mark.slow
def test_the_page_converts_a_model_to_onnx(page):
    if not has_nnx():
        pytest.skip("jax2onnx needs Flax NNX, which does not import with this JAX")
    exec(TO_ONNX, page)
    assert_close(page["rates"], jm.predict(page["model"], page["claims"], exposure=1), 1e-4)


@pytest.mark.parametrize("name", ["numbers", "classes"])
def test_every_kind_of_column_and_target_exports_for_any_number_of_rows(name):
    model = jm.load(ROOT / "tests/files/v1/more" / f"{name}.npz")
    function = jax.jit(lambda x: jm.as_function(model)(x, offset=0))
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"n, {len(model.columns)}"), "float32")
    x = model.encode(released.TABLE[:5]).astype("float32")
    eager = jm.predict if model.classes is None else jm.predict_proba
    with pytest.warns(UserWarning, match="too close together for float32"):  # times of day
        exported = jax.export.export(function)(rows)
    assert_close(exported.call(x), eager(model, x, offset=0), 1e-3)

import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import assert_close, may_learn_nothing, stops_short

import jaxmlp as jm
from jaxmlp.sklearn import EnsembleClassifier, EnsembleRegressor

X, Y = jm.noisy_sine(0)
QUICK = {"hidden": (8,), "steps": 300, "folds": 2}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "repeating rows changes how they are dealt to the internal folds"
    )
}

pytestmark = pytest.mark.filterwarnings("ignore:The rarest class")


def with_each_check(*estimators):
    """scikit-learn 1.6 gives its checks as a generator, and pytest wants a list."""
    mark = parametrize_with_checks(estimators, expected_failed_checks=lambda _: EXPECTED_FAILURES)
    names, checks = mark.args
    return pytest.mark.parametrize(names, list(checks), **mark.kwargs)


@pytest.mark.slow
@with_each_check(EnsembleRegressor(**QUICK), EnsembleClassifier(**QUICK))
@pytest.mark.usefixtures("unoptimised")
@may_learn_nothing
@stops_short
def test_estimator_checks(estimator, check):
    check(estimator)


@stops_short
def test_the_adapters_give_what_fit_gives():
    weights, groups = 1.0 + np.arange(100) % 3, np.arange(100) // 5
    per_row = {"sample_weight": weights, "groups": groups}
    regressor = EnsembleRegressor(**QUICK, random_state=3).fit(X, Y, **per_row)
    direct = jm.fit(X, Y, **QUICK, **per_row, key=3)
    assert_close(regressor.predict(X), jm.predict(direct, X), 0)
    assert_close(regressor.score(X, Y), 1 - np.mean((jm.predict(direct, X) - Y) ** 2) / Y.var())

    labels = np.where(Y > 0.5, "high", "low")
    classifier = EnsembleClassifier(**QUICK).fit(X, labels, **per_row)
    direct = jm.fit(X, labels, **QUICK, **per_row)
    assert_close(classifier.predict_proba(X), jm.predict_proba(direct, X), 0)
    assert classifier.predict(X).tolist() == jm.predict(direct, X).tolist()


@stops_short
def test_groups_reach_the_inner_folds_as_the_docs_say():
    groups = np.arange(100) // 5
    options = {"cv": GroupKFold(2), "return_estimator": True}
    found = cross_validate(
        EnsembleRegressor(**QUICK), X, Y, groups=groups, params={"groups": groups}, **options
    )
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = EnsembleRegressor(**QUICK).set_fit_request(groups=True)
        routed = cross_validate(estimator, X, Y, params={"groups": groups}, **options)
    for estimator in found["estimator"] + routed["estimator"]:
        assert jm.compare(estimator.ensemble_, estimator.ensemble_).groups == 10


def test_the_adapters_read_tables_as_fit_does():
    table = pd.DataFrame({"a": X[:, 0], "b": X[::-1, 0]})
    with pytest.warns(UserWarning, match="indexes of X and y differ"):
        estimator = EnsembleRegressor(**QUICK).fit(table, pd.Series(Y, table.index[::-1]))
    expected = estimator.predict(table)
    assert_close(estimator.predict(pa.RecordBatch.from_pandas(table[["b", "a"]])), expected)
    assert_close(estimator.predict({"b": X[-1, 0], "a": X[0, 0]}), expected[:1])

    hidden = np.arange(100) == 7
    for estimator in (EnsembleRegressor(**QUICK), EnsembleClassifier(**QUICK)):
        with pytest.raises(ValueError, match="y has masked entries"):
            estimator.fit(X, np.ma.array(Y > 0, mask=hidden))
    estimator = EnsembleRegressor(**QUICK).fit(X, Y)
    masked = np.ma.array(X, mask=hidden)
    assert_close(estimator.predict(masked), estimator.predict(masked.filled(np.nan)), 0)


@stops_short
def test_records_have_a_width():
    records = [{"a": a, "b": b} for a, b in zip(X[:, 0], X[::-1, 0] ** 2)]
    assert EnsembleRegressor(**QUICK).fit(records, Y).n_features_in_ == 2


@stops_short
def test_an_ordinal_classifier_keeps_the_order_of_y():
    order = ["low", "mid", "high"]
    y = pd.Series(pd.cut(X[:, 0], [-np.inf, 1 / 3, 2 / 3, np.inf], labels=order))
    classifier = EnsembleClassifier(likelihood="ordinal", **QUICK).fit(X, y)
    assert classifier.ensemble_.classes.tolist() == order
    assert classifier.classes_.tolist() == sorted(order)
    assert classifier.score(X, y) > 0.9


def test_a_pickle_holds_what_a_default_file_does(tmp_path):
    weights = np.linspace(0.5, 1.5, 100)
    estimator = EnsembleRegressor(**QUICK).fit(X, Y, sample_weight=weights)
    again = pickle.loads(pickle.dumps(estimator))
    assert_close(jm.interval(again.ensemble_, X), jm.interval(estimator.ensemble_, X), 0)
    jm.save(estimator.ensemble_, tmp_path / "default")
    jm.save(again.ensemble_, tmp_path / "all", rows=True)
    with np.load(tmp_path / "default") as default, np.load(tmp_path / "all") as whole:
        np.testing.assert_equal(dict(whole), dict(default))
    assert copy.deepcopy(estimator).ensemble_.out_of_fold.log_prob.shape == (100,)


def test_a_pickle_that_needs_rare_levels_says_so_and_leaves_out_the_rest():
    table = pd.DataFrame({"x": X[:, 0], "town": ["Ås"] + ["Oslo"] * 99})
    estimator = EnsembleRegressor(**QUICK, min_count=1).fit(table, Y)
    with pytest.warns(UserWarning, match="fewer than 5 rows share"):
        again = pickle.loads(pickle.dumps(estimator))
    assert list(again.ensemble_.codes["town"]) == ["Oslo", "Ås"]
    assert_close(again.predict(table), estimator.predict(table), 0)
    assert not hasattr(again.ensemble_.out_of_fold, "log_prob")


def test_an_estimator_with_an_optax_optimizer_pickles():
    estimator = EnsembleRegressor(**QUICK, optimizer=optax.adam(0.03)).fit(X, Y)
    again = pickle.loads(pickle.dumps(estimator))
    assert_close(again.predict(X), estimator.predict(X), 0)
    assert_close(again.fit(X, Y).predict(X), estimator.predict(X), 0)


@pytest.mark.parametrize("function", [jax.nn.relu, jax.nn.silu, jnp.tanh])
def test_a_function_of_jax_pickles_as_itself(function):
    again = pickle.loads(pickle.dumps(EnsembleRegressor(activation=function)))
    assert again.activation is function


def test_a_fitted_estimator_with_a_function_of_jax_pickles():
    estimator = EnsembleRegressor(**QUICK, activation=jax.nn.relu).fit(X, Y)
    again = pickle.loads(pickle.dumps(estimator))
    assert_close(again.predict(X), estimator.predict(X), 0)


def test_any_parameter_may_hold_a_function_with_no_name():
    class Doubled(jm.Likelihood):
        def loss(self, f, y):
            return 2 * (f - y) ** 2

    estimator = EnsembleRegressor(
        hidden=(3, 2),
        activation=lambda a: 3 * a,
        likelihood=Doubled(),
        penalty=lambda net: 7.0,
        random_state=np.random.RandomState(5),
    )
    again = pickle.loads(pickle.dumps(estimator))
    assert again.hidden == (3, 2)
    assert again.activation(2) == 6
    assert again.likelihood.loss(4, 1) == 18
    assert again.penalty(None) == 7
    assert again.random_state.rand() == np.random.RandomState(5).rand()


def test_copies_hold_the_parameters_themselves():
    estimator = EnsembleRegressor(**QUICK, optimizer=optax.adam(0.03), penalty=(0.01, 0.02))
    expected = estimator.fit(X, Y).predict(X)
    shallow, deep = copy.copy(estimator), copy.deepcopy(estimator)
    assert shallow.ensemble_ is estimator.ensemble_
    assert not np.shares_memory(deep.ensemble_.weights, estimator.ensemble_.weights)
    for duplicate in (shallow, deep):
        assert duplicate.get_params() == estimator.get_params()
        assert_close(duplicate.predict(X), expected, 0)
        assert_close(duplicate.fit(X, Y).predict(X), expected, 0)


@pytest.mark.parametrize(
    "pair",
    [
        np.array([1, 5]),
        np.array([-1.0, 1.0]),
        np.array([False, True]),
        np.array(["low", "high"]),
        np.array(["low", "high"], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=lambda pair: str(pair.dtype),
)
@stops_short
def test_the_ensemble_holds_the_real_labels(pair):
    labels = pair[(X[:, 0] > 0.5).astype(int)]
    classifier = EnsembleClassifier(**QUICK).fit(X, labels)
    assert classifier.ensemble_.classes.tolist() == sorted(pair.tolist())
    assert jm.predict(classifier.ensemble_, X).tolist() == classifier.predict(X).tolist()
    assert classifier.score(X, labels) > 0.95


@pytest.mark.parametrize("classes", [[1, 2, 3], ["#", "", "b"]])
@stops_short
def test_a_class_with_no_weight_has_no_probability(classes):
    """Labels that look like indices, and a blank one, must each find their own column."""
    third = np.digitize(X[:, 0], [1 / 3, 2 / 3])
    labels, counted = np.array(classes)[third], third > 0
    classifier = EnsembleClassifier(**QUICK).fit(X, labels, sample_weight=1.0 * counted)
    assert classifier.classes_.tolist() == sorted(classes)
    assert not classifier.predict_proba(X)[:, sorted(classes).index(classes[0])].any()
    assert classifier.score(X[counted], labels[counted]) > 0.95


@stops_short
def test_a_classifier_whose_ensemble_holds_indices_still_predicts():
    """That is how the pickles of earlier releases are."""
    third = np.digitize(X[:, 0], [1 / 3, 2 / 3])
    counted = third > 0
    classifier = EnsembleClassifier(**QUICK)
    classifier.classes_ = np.array([1, 2, 3])
    classifier.ensemble_ = jm.fit(
        X, third, likelihood="categorical", sample_weight=1.0 * counted, **QUICK
    )
    classifier = pickle.loads(pickle.dumps(classifier))
    assert classifier.score(X[counted], third[counted] + 1) > 0.95


def test_a_classifier_refuses_a_likelihood_for_numbers():
    with pytest.raises(ValueError, match="not for classes"):
        EnsembleClassifier(**QUICK, likelihood="gaussian").fit(X, 1 * (Y > 0.5))


@stops_short
def test_arrays_with_text_are_read_as_the_dataframe_is():
    town = np.random.default_rng(0).choice(["north", "east"], 100)
    table = pd.DataFrame({"area": X[:, 0], "town": town})
    y = X[:, 0] + 2 * (town == "east")
    expected = EnsembleRegressor(**QUICK).fit(table, y).predict(table)
    for cells in (table.to_numpy(), table.to_numpy().tolist()):
        assert_close(EnsembleRegressor(**QUICK).fit(cells, y).predict(cells), expected, 0)

    columns = make_column_transformer((StandardScaler(), ["area"]), remainder="passthrough")
    pipeline = make_pipeline(columns, EnsembleRegressor(**QUICK)).fit(table, y)
    assert pipeline.score(table, y) > 0.99

    cells, gaps = columns.transform(table), np.eye(100, 2, dtype=bool)
    masked = pipeline[-1].predict(np.ma.array(cells, mask=gaps))
    assert_close(masked, pipeline[-1].predict(np.where(gaps, None, cells)), 0)


def test_a_routed_exposure_reaches_score():
    rng = np.random.default_rng(0)
    years = rng.uniform(1, 30, 100)
    claims = rng.poisson(years * np.exp(X[:, 0]))
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = EnsembleRegressor(**QUICK, likelihood="poisson")
        estimator.set_fit_request(exposure=True).set_score_request(exposure=True)
        found = cross_validate(
            estimator, X, claims, cv=KFold(2), params={"exposure": years}, return_estimator=True
        )
    for fitted, score, (_, rows) in zip(found["estimator"], found["test_score"], KFold(2).split(X)):
        errors = years[rows] * fitted.predict(X[rows], exposure=1) - claims[rows]
        assert_close(score, 1 - np.mean(errors**2) / claims[rows].var())
        assert score > 0.8


def test_a_refit_forgets_the_earlier_table():
    first = pd.DataFrame({"a": X[:, 0], "b": X[::-1, 0]})
    estimator = EnsembleRegressor(**QUICK).fit(first, Y)
    assert estimator.feature_names_in_.tolist() == ["a", "b"]

    second = {"c": X[:, 0]}
    estimator.fit(second, Y)
    assert not hasattr(estimator, "feature_names_in_")
    assert_close(estimator.predict(X), EnsembleRegressor(**QUICK).fit(X, Y).predict(X), 0)

    with pytest.raises(ValueError, match="one row per row"):
        estimator.fit(first, Y[:50])
    with pytest.raises(NotFittedError):
        estimator.predict(first)


@pytest.mark.slow
@may_learn_nothing
def test_pipelines_grids_and_processes():
    pipeline = make_pipeline(StandardScaler(), EnsembleRegressor(**QUICK))
    grid = GridSearchCV(pipeline, {"ensembleregressor__penalty": [100.0, 0.0]}, cv=2).fit(X, Y)
    assert grid.best_params_ == {"ensembleregressor__penalty": 0.0}
    assert cross_val_score(pipeline, X, Y, cv=2, n_jobs=2).min() > 0.9


@pytest.mark.filterwarnings("ignore:.*gives y away")
def test_the_default_takes_a_dataframe_with_text_and_pickles():
    table = pd.DataFrame({"x": X[:, 0], "word": np.where(Y > 0.5, "up", "down")})
    labels = np.where(Y > 0.5, "yes", "no")
    model = pickle.loads(pickle.dumps(EnsembleClassifier(effort=0.2).fit(table, labels)))
    assert (model.predict(table) == labels).all()

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxmlp as jm
from jaxmlp.sklearn import EnsembleClassifier, EnsembleRegressor

X, Y = jm.noisy_sine(0)
QUICK = {"hidden": (8,), "steps": 300, "folds": 2}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "copies of a row fall in different internal folds, while a weighted row falls in one"
    )
}

pytestmark = pytest.mark.filterwarnings("ignore:The rarest class")


@parametrize_with_checks(
    [EnsembleRegressor(**QUICK), EnsembleClassifier(**QUICK)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_grids_and_processes():
    pipeline = make_pipeline(StandardScaler(), EnsembleRegressor(**QUICK))
    grid = GridSearchCV(pipeline, {"ensembleregressor__penalty": [100.0, 0.0]}, cv=2).fit(X, Y)
    assert grid.best_params_ == {"ensembleregressor__penalty": 0.0}
    assert cross_val_score(pipeline, X, Y, cv=2, n_jobs=2).min() > 0.9


def test_the_default_takes_a_dataframe_with_text_and_pickles():
    table = pd.DataFrame({"x": X[:, 0], "word": np.where(Y > 0.5, "up", "down")})
    labels = np.where(Y > 0.5, "yes", "no")
    model = pickle.loads(pickle.dumps(EnsembleClassifier(effort=0.2).fit(table, labels)))
    assert (model.predict(table) == labels).all()

"""`fit` as scikit-learn estimators."""

import copy
import inspect
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self, cast

import joblib
import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

import jaxmlp as jm
from jaxmlp._util import check_order, checks
from jaxmlp.ensemble import MIN_COUNT, Ensemble
from jaxmlp.io import ByName, by_name, estimator_state, for_predicting, without_rows
from jaxmlp.tabular.read import has_names, read_table, schema_of

__all__ = ["EnsembleClassifier", "EnsembleRegressor"]


class _PickledParameter:
    """Stands for a parameter in a pickle, and loads as the parameter itself.

    Any parameter may be or hold a function that pickle refuses: a lambda, or the closures of an
    optax transformation.
    """

    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce__(self) -> Any:
        return joblib.wrap_non_picklable_objects(self.value, keep_wrapper=False).__reduce__()


def _for_pickle(ensemble: Any) -> Ensemble:
    """As `save` writes it by default, since a pickle is how an estimator is passed on."""
    try:
        return cast(Ensemble, without_rows(ensemble))
    except ValueError:  # not passed on, since joblib pickles too, to return a worker's result
        checks.warn(
            f"This estimator predicts from values that fewer than {MIN_COUNT} rows share, so its "
            "pickle can give away those rows. jaxmlp.save(estimator.ensemble_, path) says which, "
            "and how to avoid it."
        )
        return for_predicting(ensemble)


def _keep_cells(X: Any) -> Any:
    """X, in a form whose text, numbers and gaps scikit-learn's conversion to an array keeps."""
    if np.ma.is_masked(X):
        return X.astype(float if X.dtype.kind in "biuf" else object).filled(np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
        return np.asarray(X, object)  # or the numbers beside the text would become text too
    return X


def _check_cells(X: np.ndarray) -> None:
    """Refuse nested values, in the words that scikit-learn's estimator checks ask for."""
    if X.dtype != object:
        return
    for kind in set(map(type, X.flat)):
        if issubclass(kind, dict | list | tuple | set | np.ndarray):
            raise TypeError(
                "Each value in the X argument must be a string, a number or a date, not a "
                f"{kind.__name__}. Give each value its own column."
            )


def _readable_labels(classes: np.ndarray) -> np.ndarray:
    """The labels that `jaxmlp.fit` gets. Blank text is quoted, or it would count as missing."""
    if classes.dtype.kind in "biufM":
        return classes
    return np.array([text if text.strip() else repr(text) for text in map(str, classes)])


def _has_order(y: Any) -> bool:
    table = read_table("y", y)
    return all(table.column(name).order for name in table.columns)


# scikit-learn reads an estimator's parameters from the `__init__` that this writes.
@dataclass(kw_only=True, eq=False, repr=False)
class _Adapter(BaseEstimator):
    likelihood: Any = None
    effort: float | None = None
    hidden: tuple[int, ...] | None = None
    starts: int | None = None
    activation: Any = None
    optimizer: Any = None
    steps: int | None = None
    penalty: Any = None
    batch_size: int | None = None
    folds: int | None = None
    categorical: Any = None
    min_count: int = MIN_COUNT
    exposure: str | None = None
    time_limit: float | None = None
    random_state: Any = 0

    def __getstate__(self) -> dict[str, object]:
        state = dict(super().__getstate__())
        for name in state.keys() & inspect.signature(type(self)).parameters:
            if not isinstance(state[name], Real | str | None):
                # A name outlasts the versions of Python and JAX. Code does not.
                named = by_name(state[name])
                state[name] = named if isinstance(named, ByName) else _PickledParameter(named)
        if "ensemble_" in state:
            state["ensemble_"] = _for_pickle(state["ensemble_"])
        return state

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(estimator_state(state))

    # By default, copies are made from `__getstate__`, whose stand-ins only suit a pickle.
    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__)
        return duplicate

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        duplicate = memo[id(self)] = copy.copy(self)
        duplicate.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return duplicate

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _check_X(self, X: Any, reset: bool = False) -> Any:
        """Check the table's shape and names, and leave it to jaxmlp to read the values."""
        if reset:
            # Not every kind of X sets all of these, so an earlier fit's could otherwise stay.
            for name in ("ensemble_", "feature_names_in_", "n_features_in_"):
                self.__dict__.pop(name, None)
        else:
            check_is_fitted(self, "ensemble_")
        if nw.dependencies.is_into_dataframe(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if has_names(X):  # scikit-learn would drop the names, by which jaxmlp matches columns
            return X
        X = validate_data(
            self,
            _keep_cells(X),
            reset=reset,
            dtype=None,
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if reset else 1,
        )
        _check_cells(X)
        return X

    def _check_y(self, X: Any, y: Any, dtype: Any) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if np.ma.is_masked(y):
            raise ValueError("y has masked entries. Leave out those rows.")
        check_order(X=X, y=y)
        return check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=self)

    def _fit(self, X: Any, y: Any, likelihood: str, **per_case: Any) -> Self:
        options = self.get_params(deep=False)
        options["likelihood"] = options["likelihood"] or likelihood
        options |= {name: value for name, value in per_case.items() if value is not None}
        key = options.pop("random_state")
        if not isinstance(key, Integral):
            key = check_random_state(key).randint(np.iinfo(np.int32).max)
        self.ensemble_ = jm.fit(X, y, key=int(key), progress=False, **options)
        self.n_features_in_ = len(schema_of(self.ensemble_).encoding.names)
        return self


class EnsembleRegressor(RegressorMixin, _Adapter):
    """`jaxmlp.fit` for y of shape (cases,) or (cases, targets), with `fit`'s arguments.

    `random_state` is its `key`. After fitting, `ensemble_` serves `jaxmlp.interval` and its kin.
    `exposure` names a column of X; an array of them goes to `fit`, `predict` and `score`.

    >>> from jaxmlp.sklearn import EnsembleRegressor
    >>> x, y = jm.noisy_sine(0)
    >>> EnsembleRegressor(hidden=(3,)).fit(x, y).score(x, y) > 0.9
    True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, exposure: Any = None
    ) -> Self:
        y = self._check_y(X, y, float)
        X = self._check_X(X, reset=True)
        return self._fit(
            X, y, "measurement", sample_weight=sample_weight, groups=groups, exposure=exposure
        )

    def predict(self, X: Any, exposure: Any = None) -> np.ndarray:
        X = self._check_X(X)
        return np.asarray(jm.predict(self.ensemble_, X, exposure=exposure))

    def score(self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None) -> float:
        """R², as for any regressor, of the predictions at this `exposure`."""
        return r2_score(y, self.predict(X, exposure=exposure), sample_weight=sample_weight)


class EnsembleClassifier(ClassifierMixin, _Adapter):
    """`jaxmlp.fit` for labels of shape (cases,). See `EnsembleRegressor`.

    >>> from jaxmlp.sklearn import EnsembleClassifier
    >>> x, y = jm.noisy_sine(0)
    >>> EnsembleClassifier(hidden=(3,)).fit(x, y > 0.7).predict_proba(x).shape
    (100, 2)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        given, y = y, column_or_1d(self._check_y(X, y, None), warn=True)
        X = self._check_X(X, reset=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        labels = _readable_labels(self.classes_)
        likelihood = "bernoulli" if len(labels) == 2 else "categorical"
        # `classes_` is sorted, as scikit-learn requires, but an ordinal fit needs y's own order.
        y = given if self.likelihood is not None and _has_order(given) else labels[codes]
        self._fit(X, y, likelihood, sample_weight=sample_weight, groups=groups)

        if self.ensemble_.classes is None:
            raise ValueError(
                f"likelihood={self.likelihood!r} is not for classes. Leave it out, or use "
                "EnsembleRegressor."
            )
        # The ensemble does not know a class whose cases all have weight 0.
        index_of = {label: index for index, label in enumerate(labels.tolist())}
        self._class_indices = [index_of[label] for label in self.ensemble_.classes.tolist()]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._check_X(X)
        known = jm.predict_proba(self.ensemble_, X)
        probabilities = np.zeros((len(known), len(self.classes_)))
        probabilities[:, self._class_indices] = known
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

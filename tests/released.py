"""The calls whose results commit bdf84e5 wrote to `files/v1/more`, and what is asked of them.

Only the public names of that commit are used, so that it could answer the same questions.
"""

from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import jaxmlp as jm

FILES = Path(__file__).parent / "files"


def old_splits(name):
    """What both releases drew for 100 cases and key 0. A key may give other splits today."""
    with np.load(FILES / "v2" / "more" / "splits.npz") as saved:
        return jm.Splits(saved[f"{name}.estimation"], saved[f"{name}.validation"])


X, Y = jm.noisy_sine(0)
ROW = np.arange(100)
TABLE = pd.DataFrame(
    {
        "x": np.where(ROW % 10, X[:, 0], np.nan),
        "wörd": np.where(ROW % 7, np.where(Y > 0, "up", "down"), None),
        "day": pd.date_range("2020-01-01", periods=100, freq="31h"),
        "zoned": pd.date_range("2020-03-01", periods=100, freq="5h", tz="America/Denver"),
        "code": ROW % 3 * 10,
        "shift": np.cos(ROW) / 4,
        "same": 1,
    }
)
NEW = TABLE[:8].assign(x=2 * TABLE.x[:8], wörd=["up", "new", None, "down"] * 2)
TARGETS = {
    "numbers": Y * np.exp(3 * X[:, 0]),
    "classes": np.array(["löw", "mid", "high"])[np.digitize(Y, [0, 0.7])],
    "counts": np.round(3 * np.exp(Y)),
    "outliers": np.c_[Y, np.where(ROW % 9, 100 * X[:, 0], np.nan)],
}
FOLDS = old_splits("folds")
RUNS = {
    "minibatch": (jm.adam(lambda step: 0.1 / (1 + step)), {"batch_size": 16, "splits": FOLDS}),
    "lbfgs": (jm.lbfgs(), {"penalty": (0.01, jm.per_member([0.1, 0.2, 0.3, 0.4]))}),
    "optax": (optax.sgd(0.1, momentum=0.9), {}),
}


def train(name, nets=None, **more):
    optimizer, options = RUNS[name]
    nets = jm.load(FILES / "v2" / "more" / "starts.npz") if nets is None else nets
    return jm.train(nets, X, Y, "gaussian", optimizer, **options | more)


def fit_plain(**more):
    return jm.fit(X, Y, hidden=(3,), folds=4, steps=100, **more)


def numbers(*parts):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(parts)]).astype(float)


def answers(name, result):
    if name in RUNS:
        return numbers(result.last, result.best, result.steps_taken, result.history.steps)
    y = TARGETS[name][:8]
    shared = jm.predict_members(result, NEW), jm.log_prob(result, NEW, y), result.encode(NEW)
    shared += jm.uncertainty(result, NEW), result.out_of_fold.score
    # A table is known again by its exact bits, and those of exp differ between processors.
    known = name == "numbers" or jm.importance(result, TABLE, TARGETS[name], repeats=1).out_of_fold
    shared += (known,)
    if result.classes is not None:
        return numbers(shared, jm.predict_proba(result, NEW), jm.predict(result, NEW) == y)
    return numbers(shared, jm.predict(result, NEW), jm.interval(result, NEW))

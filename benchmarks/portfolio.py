"""Chooses the default fit's portfolio from the predictions that `portfolio_search.py` kept."""

import json
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from jaxmlp._src.recipes.default.blend import blend_shares, finalists
from jaxmlp._src.recipes.default.configurations import Configuration
from jaxmlp._src.recipes.default.settings import SETTINGS

SHARES = np.float32([0, 0.1, 0.2, 0.35, 0.5, 0.7, 1])  # that a new bag may get in a blend
CLIP = np.log(1.25)  # of a ratio of errors, so that no table decides alone
TINY = 1e-7


class Table(NamedTuple):
    """Predictions are (candidates, rows): residuals, or the chance of the true class."""

    metric: str
    fold: np.ndarray
    out_of_fold: np.ndarray
    test: np.ndarray
    y_test: np.ndarray

    def log_error(self, predictions):
        """For two classes, 1 - AUC moves about twice as much as the steadier log loss."""
        if self.metric == "rmse":
            return np.log(np.mean(predictions**2, axis=-1)) / 2
        power = 2 if self.metric == "1-AUC" else 1
        return power * np.log(-np.mean(np.log(predictions + TINY), axis=-1))


def _terms(metric, predictions, y):
    if metric == "rmse":
        return np.nan_to_num(y.astype("f4") - predictions[..., 0], nan=1e3)
    if metric == "1-AUC":
        return np.where(y == 1, predictions[..., 0], 1 - predictions[..., 0])
    return predictions[:, np.arange(len(y)), y.astype(int)]


def read_results(folder):
    """The candidates of all finished rounds, and each table's predictions."""
    names = sorted(file.name.removesuffix(".0.npz") for file in folder.glob("*.0.npz"))
    candidates, rounds = [], 0
    while all((folder / f"{name}.{rounds}.npz").exists() for name in names):
        for one in json.loads((folder / f"round{rounds}.json").read_text()):
            candidates += [Configuration(**one | {"stops_early": way}) for way in (True, False)]
        rounds += 1
    tables = {}
    for name in names:
        parts = [np.load(folder / f"{name}.{number}.npz") for number in range(rounds)]
        metric, first = str(parts[0]["metric"]), parts[0]
        sides = (
            np.concatenate([_terms(metric, part[side], first[y]) for part in parts])
            for side, y in (("out_of_fold", "y"), ("test", "y_test"))
        )
        tables[name] = Table(metric, first["fold"], *sides, first["y_test"])
    return candidates, tables


def choose(candidates, tables, count):
    """Greedily, by the fall in the mean test error for each step of training that is added.

    On each table, a new bag gets the share of the blend that does best out of fold.
    """
    lengths = np.array([one.length for one in candidates])
    good = [np.quantile(table.log_error(table.test), 0.1) for table in tables]
    blends, chosen, error = [(0, 0)] * len(good), [], None
    while len(chosen) < count:
        shares, errors = [], []
        for table, (out_of_fold, test), reference in zip(tables, blends, good):
            grid = SHARES if chosen else SHARES[-1:]
            losses = [table.log_error((1 - s) * out_of_fold + s * table.out_of_fold) for s in grid]
            share = grid[np.argmin(losses, axis=0)][:, None]
            found = table.log_error((1 - share) * test + share * table.test)
            shares.append(share)
            errors.append(CLIP * np.tanh((found - reference) / CLIP))
        errors = np.mean(errors, axis=0)
        worth = (error - errors) / lengths if chosen else np.where(lengths <= 2, -errors, -np.inf)
        worth[chosen] = -np.inf
        best = int(np.argmax(worth))
        blends = [
            (
                (1 - s[best]) * a + s[best] * t.out_of_fold[best],
                (1 - s[best]) * b + s[best] * t.test[best],
            )
            for t, (a, b), s in zip(tables, blends, shares)
        ]
        chosen.append(best)
        error = errors[best]
    return chosen


def test_error(table, shares, chosen):
    """In the table's own metric."""
    blend = shares @ table.test[chosen]
    if table.metric != "1-AUC":
        return np.exp(table.log_error(blend))
    return 1 - roc_auc_score(table.y_test, np.where(table.y_test == 1, blend, 1 - blend)) + 1e-4


def blended(table, chosen, rows=slice(None)):
    terms = table.out_of_fold[chosen][:, rows]

    def losses(blends, weights):
        return (blends**2 if table.metric == "rmse" else -np.log(blends + TINY)) @ weights

    return blend_shares(np.random.default_rng(0), terms, losses, np.ones(terms.shape[1], "f4"))


def replay(table, candidates, entrants, heat=2, finished_share=None):
    """The test error after the race of `recipes/default/race.py`, and the length that it trains."""
    entrants = np.array(entrants)
    lengths = np.array([candidates[i].length for i in entrants])
    kept = np.arange(len(entrants))
    if heat < SETTINGS.folds:
        standings = blended(table, entrants, table.fold < heat)[1:]
        share = finished_share or SETTINGS.finished_share
        kept = np.r_[0, 1 + np.array(finalists(standings, lengths[1:], share), int)]
    trained = (
        heat * lengths.sum() + (SETTINGS.folds - heat) * lengths[kept].sum()
    ) / SETTINGS.folds
    return test_error(table, blended(table, entrants[kept]), entrants[kept]), trained

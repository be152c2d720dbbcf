"""Chooses the default fit's portfolio from the predictions that `portfolio_search.py` kept."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import header, parser, row, run
from sklearn.metrics import roc_auc_score

from jaxmlp.tabular.recipes.default.blend import blend_shares, finalists
from jaxmlp.tabular.recipes.default.configurations import Configuration
from jaxmlp.tabular.recipes.default.settings import CANDIDATES, FINISHED_SHARE, FOLDS

SHARES = np.float32([0, 0.1, 0.2, 0.35, 0.5, 0.7, 1])  # that a new bag may get in a blend
CLIP = 0.1  # a log ratio of errors levels off at this, so that no table decides alone
TINY = 1e-7
PORTFOLIO_SIZE = 24
FIELD = 20  # about the total length of the candidates at effort 1
PARTS = 4  # of the tables, each of which is left out in turn
WITHOUT = {
    "generated features": lambda one: not one.generated_gain,
    "ranks": lambda one: not one.ranked,
    "shallow members": lambda one: not one.bypass,
    "Huber loss": lambda one: one.steepest == np.inf,
    "last states": lambda one: one.stops_early,
    "members longer than usual": lambda one: one.length <= 1,
}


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
    """Greedily, by the fall in the mean test error, over the root of the length that is added.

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
        worth = (
            (error - errors) / np.sqrt(lengths)
            if chosen
            else np.where(lengths <= 2, -errors, -np.inf)
        )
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


def replay(table, lengths, tried, first):
    """The test error after `successive_halving`, and the length that it trains."""
    lengths, kept, folds = lengths[tried], np.arange(len(tried)), FOLDS
    if first < folds:
        shares = blended(table, tried, table.fold < first)[1:]
        kept = np.r_[0, 1 + np.array(finalists(shares, lengths[1:], FINISHED_SHARE), int)]
    trained = (first * lengths.sum() + (folds - first) * lengths[kept].sum()) / folds
    return test_error(table, blended(table, tried[kept]), tried[kept]), trained


def cross_validated(candidates, tables, allowed=lambda one: True, schedules=((FIELD, 2),)):
    """(schedules, tables, 2), as from `replay`. No table has a say in its own portfolio.

    A schedule is the total length of the candidates, and the folds of the first round.
    """
    rows = np.flatnonzero(list(map(allowed, candidates)))
    candidates = [candidates[i] for i in rows]
    tables = [t._replace(out_of_fold=t.out_of_fold[rows], test=t.test[rows]) for t in tables]
    lengths = np.array([one.length for one in candidates])
    found = np.zeros((len(schedules), len(tables), 2))
    for part in range(PARTS):
        others = [table for i, table in enumerate(tables) if i % PARTS != part]
        chosen = np.array(choose(candidates, others, CANDIDATES))
        for s, (field, first) in enumerate(schedules):
            tried = chosen[np.cumsum(lengths[chosen]) <= field]
            found[s, part::PARTS] = [replay(t, lengths, tried, first) for t in tables[part::PARTS]]
    return found


def ablations(candidates, tables):
    schedules = {
        "The recipe": (FIELD, 2),
        "A first round of one fold": (FIELD, 1),
        "No halving, in about the same time": (FIELD / 2, FOLDS),
        "No halving, with all the candidates": (FIELD, FOLDS),
    }
    results = dict(
        zip(schedules, cross_validated(candidates, tables, schedules=schedules.values()))
    )
    for name, allowed in WITHOUT.items():
        (results[f"No {name}"],) = cross_validated(candidates, tables, allowed)
    header("Change", "Error", "Standard error", "Length trained")
    for name, found in results.items():
        ratios = np.log(np.clip(found[:, 0] / results["The recipe"][:, 0], 0.8, 1.25))
        row(name, np.exp(ratios.mean()), ratios.std() / len(ratios) ** 0.5, found[:, 1].mean())


def main(arguments):
    candidates, tables = read_results(arguments.results)
    print(f"{len(candidates) // 2} configurations on {len(tables)} tables\n")
    if arguments.ablations:
        ablations(candidates, list(tables.values()))
        return
    for i in choose(candidates, tables.values(), PORTFOLIO_SIZE):
        given = candidates[i]._asdict().items()
        unusual = (f"{k}={v}" for k, v in given if v != Configuration._field_defaults.get(k))
        print(f"Configuration({', '.join(unusual)}),")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("results", type=Path)
    options.add_argument("--ablations", action="store_true", help="in place of the portfolio")
    run(options.parse_args(), main)

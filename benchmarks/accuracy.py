"""Test scores of the default fit. Each split's result is kept, so a broken run resumes.

A folder holds NAME.csv (the target last) and NAME.test_rows.txt (the test rows of one split a
line), and may hold published.csv (dataset, method, rmse, nll).
"""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, parser, read, rmse, row, run, standard_splits, timed, verdict
from sklearn.linear_model import LassoCV, RidgeCV

import jaxmlp as jm
from jaxmlp.sklearn import EnsembleRegressor


def score(x, y, x_test, y_test, likelihood):
    seconds, ensemble = timed(jm.fit, x, y, likelihood=likelihood, progress=False)
    nll, out_of_fold = -jm.log_prob(ensemble, x_test, y_test).mean(), ensemble.out_of_fold
    result = {"seconds": seconds, "nll": nll, "oof_nll": -out_of_fold.score, "cases": len(y_test)}
    if ensemble.classes is not None:
        return result | {"error": nll, "oof_error": -out_of_fold.score, "covered": np.nan}
    lower, upper = jm.interval(ensemble, x_test, 0.9)
    covered = int(np.sum((lower <= y_test) & (y_test <= upper)))
    error = rmse(jm.predict(ensemble, x_test), y_test)
    return result | {"error": error, "oof_error": out_of_fold.error, "covered": covered}


def tables_in(folder):
    for path in sorted(folder.glob("*.test_rows.txt")):
        name = path.name.removesuffix(".test_rows.txt")
        yield name, folder / f"{name}.csv"


def results_of(folder, likelihood, kept, splits_of):
    for name, path in tables_in(folder):
        for split, data in enumerate(islice(standard_splits(path), splits_of(name))):
            file = kept / f"{name}.{split}.json"
            if not file.exists():
                partial = file.with_suffix(".partial")
                partial.write_text(json.dumps(score(*data, likelihood)))
                partial.replace(file)
            yield {"dataset": name, "split": split} | json.loads(file.read_text())


def own_table(results):
    header("Table", "Splits", "Seconds", "Error", "Out of fold", "NLL", "Out of fold", "90% covers")
    for name, part in results.groupby("dataset"):
        mean, covered = part.mean(numeric_only=True), part.covered.sum() / part.cases.sum()
        coverage = (
            f"{covered:.1%}{'' if 0.87 <= covered <= 0.93 else ' MISSED'}" if covered else "-"
        )
        row(
            name,
            len(part),
            f"{mean.seconds:.0f}",
            mean.error,
            mean.oof_error,
            mean.nll,
            mean.oof_nll,
            coverage,
        )


def against_peers(results, peers):
    header("Table", "jaxmlp", *sorted(peers.method.unique()), "Ours / best")
    ratios = []
    for name, part in peers.merge(results, on=["dataset", "split"]).groupby("dataset"):
        theirs, ours = (
            part.groupby("method").score.mean(),
            part.drop_duplicates("split").error.mean(),
        )
        ratios.append(ours / theirs.min())
        row(
            name,
            ours,
            *(theirs.get(m, "-") for m in sorted(peers.method.unique())),
            f"{ratios[-1]:.3f}",
        )
    print("\nGeometric mean:", verdict(np.exp(np.mean(np.log(ratios))), most=0.88))
    print("Worst:", verdict(max(ratios), most=1.15))


def against_papers(results, published):
    ours = results.groupby("dataset")[["error", "nll"]].mean().rename(columns={"error": "rmse"})
    print()
    for method, theirs in published.set_index("dataset").groupby("method"):
        for measure in ("rmse", "nll"):
            pairs = pd.concat([ours[measure], theirs[measure]], axis=1, keys=["a", "b"]).dropna()
            # Papers print two decimals; where that is all there is, ours is rounded alike.
            rounded = pairs.a.round(2) if (pairs.b == pairs.b.round(2)).all() else pairs.a
            worse = pairs[rounded > pairs.b]
            lost = ", ".join(f"{name} {a:.3g} > {b:.3g}" for name, (a, b) in worse.iterrows())
            won = len(pairs) - len(worse)
            print(f"{measure} no worse than {method} on {won} of {len(pairs)}. {lost}")


def neal(folder):
    header("Neal's example", "Likelihood", "Mean test log probability")
    for name, likelihood, least in [
        ("bdata", "bernoulli", -0.255),
        ("rdata", "gaussian", 0.75),
        ("odata", "studentt", 0.4),
    ]:
        ensemble = jm.fit(
            *read(folder / f"{name}_train.csv"), likelihood=likelihood, progress=False
        )
        row(
            name,
            likelihood,
            verdict(jm.log_prob(ensemble, *read(folder / f"{name}_test.csv")).mean(), least),
        )


def small_tables(folder, sizes=(50, 100, 200), draws=2):
    header("Training rows", "90% covers", "Least", "Most", "Out-of-fold NLL less test NLL")
    for size in sizes:
        results = []
        for name, path in tables_in(folder):
            x, y = read(path)
            for draw in range(draws):
                rows = np.random.default_rng([size, draw]).permutation(len(x))
                known, new = rows[:size], rows[size : size + 500]
                result = score(x[known], y[known], x[new], y[new], "measurement")
                results.append({"dataset": name} | result)
        mean = pd.DataFrame(results).groupby("dataset").mean()
        covered = mean.covered / mean.cases
        shares = (f"{share:.1%}" for share in covered.agg(["mean", "min", "max"]))
        row(size, *shares, (mean.oof_nll - mean.nll).mean())


def motorcycle(path):
    lower, upper = jm.interval(jm.fit(*read(path), progress=False), np.r_[4:12:9j, 25:35:9j])
    before, after = (upper - lower).reshape(2, -1).mean(axis=1)
    print("\nmcycle, interval after the impact over before:", verdict(after / before, 3))


def simulated():
    """Cases in which a linear model with the right penalty is hard to beat."""
    rng = np.random.default_rng(0)

    def error(model, x, y, known):
        return rmse(model.fit(x[:known], y[:known]).predict(x[known:]), y[known:])

    header("Simulated", "RMSE", "Linear peer", "Ours / theirs")
    levels = rng.integers(400, size=(8000, 1))
    y = rng.normal(size=400)[levels[:, 0]] + 0.5 * rng.normal(size=8000)
    ours = error(EnsembleRegressor(categorical=[0]), levels, y, 4000)
    ridge = error(RidgeCV(np.logspace(-2, 2, 9)), np.eye(400)[levels[:, 0]], y, 4000)
    row("400 levels in 4,000 rows", ours, ridge, verdict(ours / ridge, most=1.1))

    x = rng.normal(size=(2500, 500))
    y = x[:, :5] @ rng.uniform(0.5, 1.5, 5) + 0.5 * rng.normal(size=2500)
    ours, lasso = (error(model, x, y, 500) for model in (EnsembleRegressor(), LassoCV()))
    row("5 of 500 columns in 500 rows", ours, lasso, verdict(ours / lasso, most=1.25))

    x = np.c_[rng.normal(size=(4000, 3)), rng.integers(2000, size=4000)]
    y = np.sin(2 * x[:, 0]) + x[:, 1] + rng.normal(size=4000)
    without = jm.fit(x[:, :3], y, progress=False).out_of_fold.error
    ids = jm.fit(x, y, categorical=[3], progress=False).out_of_fold.error
    print("\nOut-of-fold RMSE with random IDs over without:", verdict(ids / without, least=0.995))


def main(arguments):
    arguments.results.mkdir(parents=True, exist_ok=True)
    peers = pd.read_csv(arguments.peers) if arguments.peers else None

    def splits_of(name):
        needed = 0 if peers is None else len(set(peers.split[peers.dataset == name]))
        return arguments.splits and max(arguments.splits, needed)

    folders = [(arguments.regression, "measurement"), (arguments.classes, "categorical")]
    results = pd.DataFrame(
        result
        for folder, kind in folders
        if folder
        for result in results_of(folder, kind, arguments.results, splits_of)
    )
    if len(results):
        own_table(results)
        if peers is not None:
            against_peers(results, peers)
        if arguments.regression and (published := arguments.regression / "published.csv").exists():
            against_papers(results, pd.read_csv(published))
    if arguments.simulated:
        simulated()
    if arguments.small:
        small_tables(arguments.small)
    if arguments.fbm:
        neal(arguments.fbm)
    if arguments.mcycle:
        motorcycle(arguments.mcycle)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("regression", type=Path, nargs="?", help="a folder of regression tables")
    options.add_argument("--classes", type=Path, help="a folder of classification tables")
    options.add_argument("--peers", type=Path, help="a CSV file: dataset, split, method, score")
    options.add_argument("--simulated", action="store_true", help="many levels or columns")
    options.add_argument("--small", type=Path, help="regression tables to draw a few rows from")
    options.add_argument("--fbm", type=Path, help="a folder with Neal's bdata, rdata and odata")
    options.add_argument("--mcycle", type=Path, help="Silverman's motorcycle data, as CSV")
    options.add_argument(
        "--splits", type=int, help="at most so many a table, or those of the peers"
    )
    options.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    run(options.parse_args(), main)

"""Intervals in holes that are cut out of real tables, beyond their rows, and on ordinary splits.

A hole is the middle third of the rows, in the order of one of the three most important inputs.
Beyond the rows lies the top quarter of the input that is most correlated with y.
The folder is as for accuracy.py. Each result is kept, so a broken run resumes. To compare two
versions of jaxmlp, run each with its own --results, and give the second --against the first's.
"""

import json
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import tables_in
from common import header, parser, read, row, run, standard_splits, verdict
from sklearn.ensemble import ExtraTreesRegressor

import jaxmlp as jm


def trials(path, splits):
    """A kind, a number, and (x, y, x_test, y_test)."""
    for split, data in enumerate(islice(standard_splits(path), splits)):
        yield "ordinary", split, data
    x, y = read(path)
    # A forest ranks the inputs, so that every version of jaxmlp meets the same holes.
    forest = ExtraTreesRegressor(50, min_samples_leaf=3, random_state=0).fit(*at_most(2000, x, y))
    for column in np.argsort(-forest.feature_importances_)[:3]:
        order = np.lexsort([np.random.default_rng(0).random(len(x)), x[:, column]])
        hole = np.isin(np.arange(len(x)), np.array_split(order, 3)[1])
        yield "hole", int(column), (x[~hole], y[~hole], x[hole], y[hole])
    tops = x > np.quantile(x, 0.75, axis=0)
    column = max(np.flatnonzero(tops.any(axis=0)), key=lambda i: abs(np.corrcoef(x[:, i], y)[0, 1]))
    top = tops[:, column]
    yield "beyond", int(column), (x[~top], y[~top], x[top], y[top])


def at_most(rows, x, y):
    kept = np.sort(np.random.default_rng(0).permutation(len(x))[:rows])
    return x[kept], y[kept]


def score(ensemble, x, y):
    lower, upper = jm.interval(ensemble, x, 0.9)
    return {
        "log_prob": jm.log_prob(ensemble, x, y).mean(),
        "covered": np.mean((lower <= y) & (y <= upper)),
        "cases": len(y),
    }


def results_in(folder):
    results = pd.DataFrame(json.loads(file.read_text()) for file in folder.glob("holes.*.json"))
    return results.set_index(["kind", "table", "number"]).sort_index()


def report(results):
    compared = "log_prob_before" in results
    for kind, part in results.groupby("kind"):
        names = ["log_prob", "covered", *["log_prob_before", "covered_before"] * compared]
        means = part.groupby("table")[names].mean()
        header(kind.title(), "Log probability", "90% covers", *["Before", "Covered"] * compared)
        for table, values in means.iterrows():
            row(table, *(f"{v:.1%}" if "covered" in n else v for n, v in values.items()))
        if kind == "beyond":
            print("\nLeast coverage:", verdict(means.covered.min(), 0.6))
            print("Mean coverage:", verdict(means.covered.mean(), most=0.95))
            continue
        print("\nMean coverage:", verdict(means.covered.mean(), 0.85 if kind == "hole" else 0.87))
        if kind == "ordinary":
            print("Mean coverage:", verdict(means.covered.mean(), most=0.93))
        if compared:
            gain = (means.log_prob - means.log_prob_before).mean()
            print("Mean gain in nats:", verdict(gain, 0 if kind == "hole" else -0.01))


def main(arguments):
    arguments.results.mkdir(parents=True, exist_ok=True)
    for table, path in tables_in(arguments.tables):
        for kind, number, (x, y, *test) in trials(path, arguments.splits):
            file = arguments.results / f"holes.{table}.{kind}.{number}.json"
            if not file.exists():
                known = at_most(arguments.rows, x, y)
                options = {"effort": arguments.effort, "progress": False}
                fit = jm.fit(*known, likelihood="measurement", **options)
                result = {"kind": kind, "table": table, "number": number}
                file.write_text(json.dumps(result | score(fit, *at_most(3000, *test))))
    results = results_in(arguments.results)
    if arguments.against:
        results = results.join(results_in(arguments.against).add_suffix("_before"), how="inner")
    report(results)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("tables", type=Path, help="a folder of regression tables")
    options.add_argument("--splits", type=int, default=2, help="ordinary ones, of each table")
    options.add_argument("--rows", type=int, help="train on at most so many")
    options.add_argument("--effort", type=float, default=1.0)
    options.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    options.add_argument("--against", type=Path, help="the results of another version")
    run(options.parse_args(), main)

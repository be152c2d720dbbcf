"""Trains configurations of the default fit on many tables, and keeps their predictions.

    python benchmarks/portfolio_search.py DATA RESULTS --rounds 6

The first round draws configurations at random. Each later one changes a few settings of those
that the portfolio so far has chosen. A broken run resumes. `portfolio.py` reads the results.

DATA holds suite/ and tabarena/. A third of their tables is set aside, and never read here.
"""

import json
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import portfolio
import tabarena
from common import parser, run

from jaxmlp.ensemble.arguments import read_y
from jaxmlp.ensemble.outputs import member_outputs
from jaxmlp.runtime.supervisor import Supervisor
from jaxmlp.tabular.read.encoding import to_inputs
from jaxmlp.tabular.read.table import read_table
from jaxmlp.tabular.recipes.default.bags import Trainer, bags_of
from jaxmlp.tabular.recipes.default.configurations import Configuration
from jaxmlp.tabular.recipes.default.inputs import with_learned_inputs
from jaxmlp.tabular.recipes.default.settings import FOLDS, usual_steps
from jaxmlp.tabular.recipes.default.starts import Starts
from jaxmlp.tabular.recipes.options import Method, TableOptions
from jaxmlp.tabular.recipes.splitting import split_rows

# The values of each setting. One that is listed twice is drawn twice as often.
SPACE = {
    "step_size": [0.005, 0.008, 0.012, 0.018, 0.025, 0.035, 0.05],
    "weight_decay": [0.02, 0.05, 0.15, 0.4, 1, 2, 4],
    "sharpness": [0, 1, 1, 3, 3, 3, 8, 8],
    "dropout": [0, 0, 0.05, 0.1, 0.2, 0.35],
    "input_noise": [0, 0, 0, 0.05, 0.1, 0.25],
    "scale_multiplier": [1, 1, 2, 4, 8],
    "scale_decay": [0, 0, 0.3, 1, 3],
    "damping": [0, 0, 0.3, 1, 3, 10],
    "input_dropout": [0, 0, 0, 0, 0.05, 0.15],
    "bypass": [0, 0, 0.5, 1],
    "length": [0.25, 0.5, 0.5, 0.5, 1, 1, 1, 2, 2, 4],
    "steepest": [0.1, 0.5, 1.5, np.inf, np.inf, np.inf],
    "curve_amplitude": [0, 0.2, 0.4, 0.6, 1, 1.5],
    "wave_frequency": [0.1, 0.2, 0.4, 1, 2.5, 6],
    "step_fraction": [0, 0.25, 0.5, 0.75, 1],
    "generated_gain": [0, 0.5, 1, 2],
    "unselected_gain": [0, 0.3, 1, 1, 1],
    "ranked": [False, False, False, True],
    "whiten": [False, False, True],
    "weight_gain": [0.5, 1, 1, 1.5],
}
# The first round also has these, since random draws seldom train long with little regularisation,
# or are sparse and linear.
SEEDS = [
    Configuration(0.03, 0.05, 1, length=4, curve_amplitude=1, wave_frequency=0.4, generated_gain=1),
    Configuration(0.015, 0.1, 1, length=2, curve_amplitude=0.5, wave_frequency=0.2),
    Configuration(0.015, 0.05, 3, curve_amplitude=0.4, wave_frequency=2.5, step_fraction=0.25),
    Configuration(0.012, 0.2, 1, 0.05, whiten=True, weight_gain=1.5, generated_gain=1),
    Configuration(0.01, 0.1, 0, length=0.25, unselected_gain=0),
    *(
        Configuration(*settings, curve_amplitude=0.5, wave_frequency=0.4, step_fraction=0.6)
        for settings in [
            (0.025, 1.5, 3, 0.2, 0.1),
            (0.02, 3, 3, 0.2, 0.1, 2, 0.5, 3),
            (0.02, 0.3, 3, 0.15, 0, 4, 1),
            (0.015, 2, 0, 0.1, 0, 4, 3, 1, 0, 0, 0.25),
        ]
    ),
]
RANDOM, PER_ROUND, CHANGES, PARENTS = 24, 16, 4, 12
MOST_TRAINING_ROWS, MOST_TEST_ROWS = 6000, 4000
LIKELIHOODS = {"rmse": "gaussian", "1-AUC": "bernoulli", "log_loss": "categorical"}


def simulated(name):
    """Kinds of table that users have, and that the public ones lack."""
    rng = np.random.default_rng(1)
    if name == "sparse":
        x, known = rng.normal(size=(2300, 150)), 300
        y = x[:, :4] @ [1, -0.8, 0.6, 0.5] + 0.7 * rng.normal(size=len(x))
    else:  # Friedman's first function, with next to no noise
        x, known = rng.uniform(size=(3000, 7)), 1000
        y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
        y += 0.1 * rng.normal(size=len(x))
    x, y = pd.DataFrame(x), pd.Series(y)
    return "rmse", [], x[:known], y[:known], x[known:], y[known:]


def read(data, folder, name):
    """TabArena's test rows are left alone: some of its training rows stand in for them."""
    if folder == "simulated":
        return simulated(name)
    about, rng = tabarena.tables_in(data / folder)[name], np.random.default_rng(0)
    x, y, x_test, y_test = tabarena.read_split(data / folder, name)
    if folder == "tabarena":
        count = min(3 * len(x) // 4, MOST_TRAINING_ROWS)
        known, test = np.split(rng.permutation(len(x)), [count])
        x, y, x_test, y_test = x.iloc[known], y.iloc[known], x.iloc[test], y.iloc[test]
    test = rng.permutation(len(x_test))[:MOST_TEST_ROWS]
    return (
        about["metric"],
        tabarena.categories(about, x),
        x,
        y,
        x_test.iloc[test],
        y_test.iloc[test],
    )


def train_on(data_folder, folder, name, configurations, file):
    """Each configuration gives two candidates: its best states, and its last."""
    warnings.simplefilter("ignore")
    metric, categorical, x, y, x_test, y_test = read(data_folder, folder, name)
    options = TableOptions(LIKELIHOODS[metric], categorical=categorical)
    data, splits = split_rows(options.read(read_table("x", x), y, Method(None)), options, 0, FOLDS)
    data, inputs = with_learned_inputs(0, data, splits, lambda: False)
    steps, supervisor = usual_steps(len(x)), Supervisor(None, False, None)
    trainer = Trainer(splits, Starts(data, inputs), steps, 0, supervisor)
    test_table, numbers = data.encoder.read(x_test)
    x_test, mean = to_inputs(data.encoder.encoding, numbers), data.likelihood.mean

    out_of_fold, test, every_split = [], [], range(len(splits))
    for i, configuration in enumerate(configurations):
        state = trainer.train(data, [(configuration, every_split)], f"{file.stem} {i}")
        for stops_early in (True, False):
            (bag,) = bags_of(
                [(configuration._replace(stops_early=stops_early), every_split)], state
            )
            bag, f = trainer.scored(bag, data, np.arange(len(data.x)))
            out_of_fold.append(mean(f))
            test.append(mean(member_outputs(bag.members, x_test)).mean(axis=0))
    partial = file.with_suffix(".partial.npz")
    np.savez(
        partial,
        metric=metric,
        fold=splits.validation.argmax(axis=0),
        y=data.y[:, 0],
        y_test=read_y(data.encoder, y_test, test_table)[:, 0],
        out_of_fold=np.float32(out_of_fold),
        test=np.float32(test),
    )
    partial.replace(file)


def proposed(results, number):
    rng = np.random.default_rng(number)

    def changed(configuration, names):
        return configuration._replace(**{n: SPACE[n][rng.integers(len(SPACE[n]))] for n in names})

    if number == 0:
        return SEEDS + [changed(SEEDS[0], SPACE) for _ in range(RANDOM)]
    candidates, tables = portfolio.read_results(results)
    parents = [candidates[i] for i in portfolio.choose(candidates, tables.values(), PARENTS)]
    return [
        changed(parents[i % PARENTS], rng.choice(list(SPACE), CHANGES, replace=False))
        for i in range(PER_ROUND)
    ]


def main(arguments):
    arguments.results.mkdir(parents=True, exist_ok=True)
    tables = [("simulated", "sparse"), ("simulated", "smooth")]
    for folder in ("tabarena", "suite"):
        info = tabarena.tables_in(arguments.data / folder)
        tables += [(folder, name) for name in info if name not in tabarena.set_aside(info)]

    cores, os.environ["OMP_NUM_THREADS"] = os.cpu_count(), "1"  # a table to each core
    for number in range(arguments.rounds):
        listed = arguments.results / f"round{number}.json"
        if not listed.exists():
            drawn = proposed(arguments.results, number)
            listed.write_text(json.dumps([one._asdict() for one in drawn]))
        configurations = [Configuration(**one) for one in json.loads(listed.read_text())]
        files = {table: arguments.results / f"{table[1]}.{number}.npz" for table in tables}
        with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
            jobs = [
                pool.submit(train_on, arguments.data, *table, configurations, file)
                for table, file in files.items()
                if not file.exists()
            ]
            for job in jobs:
                job.result()
        print(f"Round {number} is done.", flush=True)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("data", type=Path)
    options.add_argument("results", type=Path, help="a folder outside the repository")
    options.add_argument("--rounds", type=int, default=6)
    run(options.parse_args(), main)

"""What the benchmarks share."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np


def parser(description):
    found = argparse.ArgumentParser(description=description)
    found.add_argument("--child", help=argparse.SUPPRESS)
    return found


def run(arguments, main, **children):
    """Call `main`; or, in a process that `in_new_process` started, one of `children`."""
    if arguments.child:
        name, *values = json.loads(arguments.child)
        print(json.dumps(children[name](*values)))
    else:
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, jax {version('jax')}\n")
        main(arguments)


def start_process(name, *values):
    command = [sys.executable, *sys.argv, "--child", json.dumps([name, *values])]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result_of(process):
    output, errors = process.communicate()
    if process.returncode:
        raise RuntimeError(errors)
    return json.loads(output.splitlines()[-1])


def in_new_process(name, *values):
    return result_of(start_process(name, *values))


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def fastest(functions, repeats=5):
    """The least time of each. They take turns, so that a busy spell slows all alike."""
    return np.min([[timed(function)[0] for function in functions] for _ in range(repeats)], axis=0)


def verdict(value, least=None, most=None):
    met = value >= least if most is None else value <= most
    bound = f"at least {least}" if most is None else f"at most {most}"
    return f"{value:.3g} ({bound}: {'met' if met else 'MISSED'})"


def row(*cells):
    print(
        "| " + " | ".join(f"{c:.4g}" if isinstance(c, float) else str(c) for c in cells) + " |",
        flush=True,
    )


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def read(path):
    """x and y from a CSV file whose last column is the target."""
    values = np.loadtxt(path, delimiter=",", skiprows=1)
    return values[:, :-1], values[:, -1]


def standard_splits(path):
    """(x, y, x_test, y_test) for each line of the NAME.test_rows.txt beside NAME.csv."""
    x, y = read(path)
    for line in Path(path).with_suffix(".test_rows.txt").read_text().splitlines():
        test = np.isin(np.arange(len(x)), np.array(line.replace(",", " ").split(), int))
        yield x[~test], y[~test], x[test], y[test]


def rmse(predictions, y):
    return float(np.sqrt(np.mean((predictions - y) ** 2)))


def scipy_bfgs(x, y, units, penalty, starts):
    """The minima of ½Σ(y - f)² + penalty that SciPy's BFGS finds, with a NumPy gradient."""
    from scipy.optimize import minimize

    inputs = x.shape[1]

    def value_and_gradient(flat):
        w, b = flat[: inputs * units].reshape(inputs, units), flat[inputs * units : -units - 1]
        v, c = flat[-units - 1 : -1], flat[-1]
        z = np.tanh(x @ w + b)
        error = z @ v + c - y
        back = np.outer(error, v) * (1 - z * z)
        parts = (x.T @ back + 2 * penalty * w).ravel(), back.sum(0), z.T @ error + 2 * penalty * v
        value = 0.5 * error @ error + penalty * (np.sum(w * w) + v @ v)
        return value, np.concatenate([*parts, [error.sum()]])

    draws = np.random.default_rng(0).uniform(-1, 1, (starts, units * (inputs + 2) + 1))
    return np.array([minimize(value_and_gradient, d, jac=True, method="BFGS").fun for d in draws])

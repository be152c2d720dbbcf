"""Whether `effect`'s band covers, whether `compare` sees what is not there, and one row's time.

python benchmarks/conclusions.py [--short | --row | --wide]
"""

import argparse
import time
import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
from common import fastest, verdict
from scipy import stats

import jaxmlp as jm

ROWS, TABLES = 400, 20
FITS = {"hidden=(8,)": {"hidden": (8,)}, "default": {}}


def truth(x: pd.DataFrame) -> np.ndarray:
    return np.asarray(np.sin(1.5 * x.a) + 0.5 * x.b + 0.3 * x.a * x.b + 0.5 * (x.kind == "p"))


def simulate(seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.uniform(-2, 2, (ROWS, 3)), columns=["a", "b", "idle"])
    x["kind"] = rng.choice(["p", "q", "r"], ROWS)
    return x, truth(x) + 0.5 * rng.normal(size=ROWS)


def bands_and_keys(name: str) -> None:
    covered: dict[str, list[bool]] = {"a": [], "b": [], "idle": [], "kind": []}
    ratios, errors, halves = [], [], []
    for seed in range(TABLES):
        x, y = simulate(seed)
        first, second = (jm.fit(x, y, key=key, progress=False, **FITS[name]) for key in (0, 1))
        for column, record in covered.items():
            found = jm.effect(first, x, column, grid=9)
            curve = np.array([truth(x.assign(**{column: value})).mean() for value in found.grid])
            record.extend((found.lower < curve) & (curve < found.upper))
            errors.extend(found.mean - curve)
            halves.extend((found.upper - found.lower) / 2)
        compared = jm.compare(first, second)
        ratios.append(compared.difference / compared.standard_error)
    each = ", ".join(f"{column} {np.mean(record):.0%}" for column, record in covered.items())
    overall = np.mean(np.concatenate(list(covered.values())))
    print(f"{name}: the 90% band holds {overall:.0%} of points (target 80 to 97%): {each}")
    spread = np.sqrt(np.var(np.reshape(errors, (TABLES, -1)), axis=0, ddof=1).mean())
    width = np.mean(halves) / (stats.norm.ppf(0.95) * spread)
    print(
        f"{name}: it is {width:.2f} times as wide as the curves' spread asks (target at most 1.5)"
    )
    print(
        f"{name}: two keys differ by over two standard errors in {np.sum(np.abs(ratios) > 2)} of "
        f"{TABLES} tables (target at most 3); by {np.sqrt(np.mean(np.square(ratios))):.2f} in rms"
    )


def one_row(name: str, x: pd.DataFrame, y: np.ndarray) -> None:
    model, row = jm.fit(x, y, progress=False), x[:1]
    jitted, numbers = jax.jit(jm.as_function(model)), model.encode(row).astype(np.float32)
    calls = [lambda: np.asarray(jitted(numbers)), lambda: jm.predict(model, row)]
    seconds = np.empty((10, len(calls), 50))
    for turn, call, repeat in np.ndindex(seconds.shape):
        began = time.perf_counter()
        calls[call]()
        seconds[turn, call, repeat] = time.perf_counter() - began
    floor, ours = np.median(seconds, axis=(0, 2))
    print(
        f"predict on one dataframe row of {name}: {1e3 * ours:.2f} ms, or {ours / floor:.1f} "
        f"times the jitted mean's {1e3 * floor:.2f} ms (target at most 4)"
    )


def wide_table(name: str, rows: int = 300, columns: int = 1000) -> None:
    """Beside a whole prediction for each probe, whose time is scaled up from one."""
    x = np.random.default_rng(0).normal(size=(rows, columns))
    y = np.sin(x[:, 0]) + x[:, 1]
    model = jm.fit(x, y, progress=False, **FITS[name])
    x, y = x[::-1], y[::-1]  # so that these count as new rows
    works = {
        "importance": (partial(jm.importance, model, x, y), partial(jm.log_prob, model, x, y), 3),
        "effect": (partial(jm.effect, model, x), partial(jm.predict, model, x[:100]), 7),
    }
    for work, (ours, predict, probes) in works.items():
        mine, whole = fastest([partial(ours, progress=False), predict], 2)
        ratio = verdict(whole * probes * columns / mine, least=10)
        print(f"{work} of {columns:,} columns, {name}: {mine:.1f} s; speed-up {ratio}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="simulate without the default fit")
    parser.add_argument("--row", action="store_true", help="only time one row")
    parser.add_argument("--wide", action="store_true", help="only time a table of 1,000 columns")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*still improving")
    if arguments.wide:
        for name in FITS:
            wide_table(name)
        raise SystemExit
    x, y = simulate(0)
    one_row("numbers", x.drop(columns="kind"), y)
    one_row("numbers and text", x, y)
    for name in [] if arguments.row else list(FITS)[: 1 if arguments.short else None]:
        bands_and_keys(name)

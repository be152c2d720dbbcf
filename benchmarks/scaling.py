"""Ten times the cases and the members, two processes, and oversized requests. Linux only."""

import os
import resource
import socket
import time

import numpy as np
from common import (
    fastest,
    header,
    in_new_process,
    parser,
    result_of,
    row,
    run,
    start_process,
    timed,
    verdict,
)

EPOCHS, BATCH = 3, 256
CLASSES = 1000


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def fit_and_predict(cases, inputs, options):
    """The least of three warm times, and the peak resident gigabytes."""
    import jaxmlp as jm

    rng = np.random.default_rng(0)
    x = rng.normal(size=(cases, inputs))
    y = np.sin(x).sum(axis=1) + 0.1 * rng.normal(size=cases)

    def work(**changes):
        return jm.predict(
            jm.fit(x, y, folds=4, stopping=None, progress=False, **options | changes), x
        )

    work(steps=1)
    return fastest([work], 3)[0], peak_gigabytes()


def many_categories(levels, options):
    import pandas as pd

    import jaxmlp as jm

    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {f"c{i}": pd.Categorical(rng.integers(levels, size=200_000)) for i in range(200)}
    )
    y = (x.c0 == 0) + 0.1 * rng.normal(size=len(x))
    jm.fit(x, y, progress=False, **options)
    return peak_gigabytes()


def many_classes(options, new_rows):
    import jaxmlp as jm

    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(CLASSES, 10)), rng.integers(CLASSES, size=20_000)
    x = centres[y] + 0.3 * rng.normal(size=(len(y), 10))
    model = jm.fit(x, y, likelihood="categorical", progress=False, **options)
    if new_rows:
        new = x[rng.integers(len(x), size=new_rows)]
        jm.predict(model, new)
        jm.sample(model, new[:100_000], 1)
    return peak_gigabytes()


def wide_table(limit):
    """The seconds by the clock, and those of all cores together."""
    import jaxmlp as jm

    x = np.random.default_rng(0).normal(size=(1000, 10_000))
    began = time.process_time()
    seconds = timed(jm.fit, x, x[:, 0] + x[:, 1], time_limit=limit, progress=False)[0]
    return seconds, time.process_time() - began


def one_core(rank, processes, port):
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    import jax

    import jaxmlp as jm

    if processes > 1:
        jax.distributed.initialize(f"127.0.0.1:{port}", processes, rank)
    problem = jm.init(0, (1, 20, 1), members=256), *jm.noisy_sine(0), "gaussian", jm.adam()
    jm.train(*problem, steps=100, progress=False)
    return timed(jm.train, *problem, steps=10_000, progress=False)[0]


def spread_over(processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    started = [start_process("one_core", rank, processes, port) for rank in range(processes)]
    return max(map(result_of, started))


def main(_):
    studies = {
        "cases": [(n, 20, {"hidden": (50,), "steps": EPOCHS * n // BATCH}) for n in (10**5, 10**6)],
        "members": [
            (100, 1, {"hidden": (3,), "starts": m // 4, "steps": 500}) for m in (10**4, 10**5)
        ],
    }
    header("Ten times the", "Seconds before", "after", "Ratio", "Peak GB")
    for name, sizes in studies.items():
        (before, _), (after, peak) = (in_new_process("fit", *size) for size in sizes)
        row(name, before, after, verdict(after / before, most=12), verdict(peak, most=3))
    few_steps = {"hidden": (20,), "steps": 100}
    requests = {
        "2e5 rows, 200 categories of 20 levels, hidden=": ("categories", 20, few_steps),
        "The same, by default": ("categories", 20, {"time_limit": 60}),
        "2e4 rows, 1,000 classes, by default": ("classes", {"effort": 0.05}, 0),
        "With hidden=, then labels for 2e5 rows and 1e5 draws": ("classes", few_steps, 200_000),
    }
    header("Request", "Peak GB")
    for name, request in requests.items():
        row(name, verdict(in_new_process(*request), most=1.5))
    seconds, busy = in_new_process("wide", 5)
    print(f"\ntime_limit=5 with 10,000 columns: {seconds:.1f} s, and {busy:.1f} s of CPU time")
    one, two = np.min([[spread_over(1), spread_over(2)] for _ in range(2)], axis=0)
    print(f"\nOne process {one:.1f} s, two {two:.1f} s. Speed-up:", verdict(one / two, 1.7))


if __name__ == "__main__":
    run(
        parser(__doc__).parse_args(),
        main,
        fit=fit_and_predict,
        one_core=one_core,
        categories=many_categories,
        classes=many_classes,
        wide=wide_table,
    )

"""Ten times the cases, ten times the members, and two processes. Linux only."""

import os
import resource
import socket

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
    return fastest([work], 3)[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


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
    one, two = np.min([[spread_over(1), spread_over(2)] for _ in range(2)], axis=0)
    print(f"\nOne process {one:.1f} s, two {two:.1f} s. Speed-up:", verdict(one / two, 1.7))


if __name__ == "__main__":
    run(parser(__doc__).parse_args(), main, fit=fit_and_predict, one_core=one_core)

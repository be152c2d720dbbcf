"""A stack of widths beside a loop over them, and `explain` beside `predict`."""

import os

import numpy as np
from common import fastest, in_new_process, parser, run, timed, verdict

import jaxmlp as jm

WIDTHS = range(1, 17)


def sweep(together):
    """Seconds, with compiling."""
    x, y = jm.noisy_sine(0)
    sizes = [jm.per_member(np.repeat(WIDTHS, 4))] if together else WIDTHS
    stacks = [jm.init(0, (1, size, 1), members=None if together else 4) for size in sizes]
    options = {"steps": 2000, "progress": False}
    return sum(timed(jm.train, nets, x, y, "gaussian", jm.adam(), **options)[0] for nets in stacks)


def explaining(columns, evaluations):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, columns))
    model = jm.fit(x, np.sin(x[:, 0] * x[:, 1]) + x[:, 2], progress=False)
    rows = x[rng.integers(1000, size=4 * evaluations)]
    calls = (
        lambda: jm.explain(model, x[:4], x[:100], progress=False),
        lambda: jm.predict(model, rows),
    )
    ours, plain = fastest(calls, 3)
    ratio = verdict(ours / plain, most=5)
    print(f"explain, {columns} columns: {ours / 4:.2f} s a row; over predict on its rows {ratio}")


def main(arguments):
    explaining(8, 2**8 * 100)
    explaining(30, 256 * 2 * 31)
    os.environ["JAXMLP_CACHE"] = "off"
    stack, loop = (in_new_process("sweep", together) for together in (True, False))
    print(f"16 widths: {stack:.1f} s; over a loop's {loop:.1f} s", verdict(stack / loop, most=0.25))


if __name__ == "__main__":
    run(parser(__doc__).parse_args(), main, sweep=sweep)

"""The suite's logged targets, given as they were before: is the fit as good as on the logs?

Both fits are scored by the pinball loss of their quantiles, on the log scale.
"""

from pathlib import Path

import numpy as np
from common import header, parser, row, run, verdict
from tabarena import (
    LEVELS,
    QUANTILE_ROWS,
    categories,
    geometric_mean,
    pinball,
    read_split,
    tables_in,
)

import jaxmlp as jm


def main(arguments):
    header("Table", "Pinball loss over the logged fit's")
    ratios = []
    for name, about in tables_in(arguments.folder).items():
        x, y, x_test, y_test = read_split(arguments.folder, name)
        if not y.name.startswith("log"):
            continue
        options = {"likelihood": "measurement", "categorical": categories(about, x)}
        x_test, y_test = x_test[:QUANTILE_ROWS], y_test.to_numpy()[:QUANTILE_ROWS]
        logged, unlogged = (
            jm.quantile(jm.fit(x, target, progress=False, **options), x_test, LEVELS.ravel())
            for target in (y, np.exp(y))
        )
        ratios.append(pinball(np.log(unlogged), y_test) / pinball(logged, y_test))
        row(name, f"{ratios[-1]:.3f}")
    print("\nGeometric mean:", verdict(geometric_mean(ratios), most=1.02))
    print("Worst:", verdict(max(ratios), most=1.05))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("folder", type=Path)
    run(options.parse_args(), main)

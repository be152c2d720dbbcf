"""`python -m jaxmlp`: the lecture's ensemble on the lecture's example."""

import argparse
import time
from importlib.util import find_spec

import numpy as np

import jaxmlp as jm

PICTURE = "jaxmlp-demo.png"


def main() -> None:
    argparse.ArgumentParser(
        "python -m jaxmlp", description=f"Fit a noisy sine, and draw {PICTURE}."
    ).parse_args()
    (x, y), (x_test, y_test) = jm.noisy_sine(0), jm.noisy_sine(1, 1000)
    print("Fitting 100 cases of sin(4x) + noise of sd 0.1 ...")
    began = time.perf_counter()
    ensemble = jm.fit(x, y, hidden=(15,), folds=4, starts=4)
    print(f"{ensemble}\nThat took {time.perf_counter() - began:.1f} s, compiling included.")

    error = np.sqrt(np.mean((jm.predict(ensemble, x_test) - y_test) ** 2))
    lower, upper = jm.interval(ensemble, x_test, 0.9)
    covered = np.mean((lower <= y_test) & (y_test <= upper))
    print(f"On 1,000 test cases: RMSE {error:.3f}; the 90% interval covers {covered:.0%}.")

    if find_spec("matplotlib") is None:
        print("For a picture, run: pip install matplotlib")
        return
    from matplotlib.figure import Figure

    from jaxmlp import plot

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    plot.fit(ensemble, x, y, ax=figure.subplots())
    figure.savefig(PICTURE, dpi=110)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()

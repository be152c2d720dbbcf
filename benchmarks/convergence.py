"""Whether CONVERGED can be trusted, on curve fits whose parameters differ widely in size.

SciPy's `least_squares`, in float64, goes on from every member that converged. It also sets out
from every start, to show how many of them lead to the optimum.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from common import header, parser, row, run, verdict
from scipy.optimize import least_squares

import jaxmlp as jm

METHODS = "levenberg_marquardt", "newton", "bfgs", "lbfgs", "conjugate_gradient"
CASES = 96
# The unit of y, and the noise as a share of y's standard deviation.
VARIANTS = (1.0, 0.02), (1e-4, 0.1), (1e6, 0.005), (1.0, 0.0)
# What counts as rounding: this share of the sum of squares, and errors of so many epsilons in y.
SHARE = {"float32": 1e-4, "float64": 1e-10}
EPSILONS = 64


class Curve(NamedTuple):
    formula: Callable  # of NumPy or jax.numpy, the parameters and t
    truth: tuple[float, ...]
    linear: tuple[int, ...]  # the parameters that have the unit of y
    span: tuple[float, float]  # of t
    spread: float | tuple[float, ...] = 5  # starts are within this factor of the truth


def bell(xp, t, centre, width):
    return xp.exp(-0.5 * ((t - centre) / width) ** 2)


CURVES = {
    "decay": Curve(
        lambda xp, p, t: p[0] * xp.exp(-p[1] * t) + p[2], (4e4, 3e-4, 900), (0, 2), (0, 2e4), 10
    ),
    "Michaelis-Menten": Curve(
        lambda xp, p, t: p[0] * t / (p[1] + t), (2e3, 2e-5), (0,), (1e-6, 2e-4), 30
    ),
    "logistic growth": Curve(
        lambda xp, p, t: p[0] * (1 + xp.tanh(p[1] * (t - p[2]) / 2)) / 2,
        (3e5, 3e-3, 2e3), (0,), (0, 5e3), (10, 5, 2),
    ),
    "peak": Curve(
        lambda xp, p, t: p[0] * bell(xp, t, p[1], p[2]) + p[3],
        (5e3, 6e-4, 5e-5, 200), (0, 3), (2e-4, 1e-3), (10, 1.3, 3, 10),
    ),
    "power law": Curve(
        lambda xp, p, t: p[0] * t ** p[1] + p[2], (2e-5, 2.2, 2e3), (0, 2), (10, 1e4), (10, 1.4, 10)
    ),
    "rational": Curve(
        lambda xp, p, t: (p[0] + p[1] * t) / (1 + p[2] * t + p[3] * t**2),
        (50, 2, 1e-3, 5e-7), (0, 1), (0, 8e3),
    ),
    "Arrhenius": Curve(
        lambda xp, p, t: p[0] * xp.exp(-p[1] / t), (5e11, 7e3), (0,), (290, 380), (10, 1.3)
    ),
    "two decays": Curve(
        lambda xp, p, t: p[0] * xp.exp(-p[1] * t) + p[2] * xp.exp(-p[3] * t),
        (8e3, 1e-3, 3e3, 8e-5), (0, 2), (0, 3e4),
    ),
    "Hill": Curve(
        lambda xp, p, t: p[0] / (1 + (p[1] / t) ** p[2]) + p[3],
        (900, 4e-6, 1.8, 40), (0, 3), (1e-7, 3e-5), (10, 5, 2, 10),
    ),
    "Gompertz": Curve(
        lambda xp, p, t: p[0] * xp.exp(-p[1] * xp.exp(-p[2] * t)),
        (7e4, 5, 6e-4), (0,), (0, 1e4),
    ),
    "damped wave": Curve(
        lambda xp, p, t: p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t + p[3]),
        (2e-4, 4e3, 3e4, 0.6), (0,), (0, 8e-4), (10, 3, 1.3, 3),
    ),
    "Lorentzian": Curve(
        lambda xp, p, t: p[0] / (1 + ((t - p[1]) / p[2]) ** 2) + p[3] * t,
        (3, 2e4, 900, 1e-4), (0, 3), (1.2e4, 2.8e4), (10, 1.15, 4, 10),
    ),
    "stretched decay": Curve(
        lambda xp, p, t: p[0] * xp.exp(-((t / p[1]) ** p[2])),
        (5e-3, 5e5, 0.7), (0,), (1e3, 3e6), (10, 10, 2),
    ),
    "cubic": Curve(
        lambda xp, p, t: p[0] + p[1] * t + p[2] * t**2 + p[3] * t**3,
        (300, -2, 5e-3, -3e-6), (0, 1, 2, 3), (200, 1.2e3), 100,
    ),
}  # fmt: skip


@cache
def model_of(name):
    return partial(CURVES[name].formula, jnp)


class Fit:
    """One curve's data and starts. They are float32 numbers, so both types solve one problem."""

    def __init__(self, name, unit, noise, starts, seed=0):
        self.name, self.curve, rng = name, CURVES[name], np.random.default_rng(seed)
        truth = np.array(self.curve.truth, float)
        truth[list(self.curve.linear)] *= unit
        self.t = np.linspace(*self.curve.span, CASES, dtype="f4").astype(float)
        self.y = self.curve.formula(np, truth, self.t)
        if noise:
            self.y = np.float32(self.y + noise * self.y.std() * rng.normal(size=CASES)).astype(
                float
            )
        factors = np.array(self.curve.spread, float) ** rng.uniform(-1, 1, (starts, len(truth)))
        self.starts = np.float32(truth * factors).astype(float)
        self.least = self.best_from(truth)
        self.of_scipy = np.array([self.scipy_from(start) for start in self.starts])

    def errors(self, parameters):
        with np.errstate(all="ignore"):
            return self.curve.formula(np, parameters, self.t) - self.y

    def cost(self, parameters):
        with np.errstate(over="ignore"):
            return np.sum(self.errors(parameters) ** 2) / 2

    def scipy_from(self, start, **options):
        with np.errstate(all="ignore"):
            try:
                return least_squares(self.errors, start, **options).cost
            except ValueError:  # the curve or its slopes are not finite there
                return np.inf

    def best_from(self, start):
        """The lower of what SciPy reaches by default, and with scaling and tight tolerances."""
        tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": None, "max_nfev": 100}
        return min(self.scipy_from(start), self.scipy_from(start, jac="cs", x_scale="jac", **tight))

    def exceeds(self, cost, least, dtype, share):
        """Whether `cost` is above `least` by more than this share and the rounding of y."""
        floor = np.sum((EPSILONS * np.finfo(dtype).eps * self.y) ** 2) / 2
        return np.logical_not(cost <= least * (1 + share) + floor)

    def train(self, optimizer, dtype):
        with jax.enable_x64(dtype == "float64"):
            nets = jax.vmap(partial(jm.Model, model_of(self.name)))(self.starts.astype(dtype))
            return jm.train(nets, self.t[:, None], self.y, "gaussian", optimizer, progress=False)

    def counts(self, method, dtype):
        result = self.train(getattr(jm, method)(), dtype)
        ends = np.asarray(result.last.params, float)
        costs = np.array([self.cost(end) for end in ends])
        converged = result.status == jm.Status.CONVERGED
        # At the optimum, SciPy's answer is known already.
        doubtful = converged & self.exceeds(costs, self.least, dtype, SHARE[dtype])
        best = np.array([self.best_from(end) for end in ends[doubtful]])
        reached = ~self.exceeds(costs, self.least, dtype, 1e-3)
        by_scipy = ~self.exceeds(self.of_scipy, self.least, "float32", 1e-3)
        return Counter(
            starts=len(ends),
            converged=converged.sum(),
            stalled=np.sum(result.status == jm.Status.STALLED),
            improved=self.exceeds(costs[doubtful], best, dtype, SHARE[dtype]).sum(),
            reached=reached.sum(),
            unrecognised=np.sum(reached & ~converged),
            by_scipy=by_scipy.sum(),
            by_both=np.sum(by_scipy & reached),
        )


def main(arguments):
    fits = {
        name: [Fit(name, *variant, arguments.starts, arguments.seed) for variant in VARIANTS]
        for name in arguments.curves
    }
    header(
        "Method", "Type", "Converged", "Stalled", "Converged, and SciPy improves it",
        "At the optimum, and not converged", "Of SciPy's successes", "On the worst curve",
    )  # fmt: skip
    improved, shares = 0, []
    for method in arguments.methods:
        for dtype in SHARE:
            each = {
                name: sum((fit.counts(method, dtype) for fit in variants), Counter())
                for name, variants in fits.items()
            }
            total = sum(each.values(), Counter())
            share = {name: n["by_both"] / n["by_scipy"] for name, n in each.items()}
            worst = min(share, key=share.get)
            row(
                method,
                dtype,
                *(f"{total[kind] / total['starts']:.1%}" for kind in ("converged", "stalled")),
                total["improved"],
                total["unrecognised"],
                f"{total['by_both'] / total['by_scipy']:.1%}",
                f"{share[worst]:.0%} ({worst})",
            )
            improved += total["improved"]
            shares += [share[worst]] if method == "levenberg_marquardt" else []
    print(f"\nEach row has {total['starts']:,} starts.")
    print("Converged members that SciPy improves:", verdict(improved, most=0))
    if shares:
        print("levenberg_marquardt's least share of SciPy's successes:", verdict(min(shares), 0.9))


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--starts", type=int, default=32)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--curves", nargs="+", default=list(CURVES), choices=CURVES)
    options.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    run(options.parse_args(), main)

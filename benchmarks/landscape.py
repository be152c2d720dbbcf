"""The census and the graph of minima, each beside a loop over NumPy and SciPy."""

import os
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import scipy.linalg
from common import header, in_new_process, parser, read, row, run, scipy_bfgs, timed, verdict
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

import jaxmlp as jm
from jaxmlp.landscape import following
from jaxmlp.optimizers import eigenvector_following as optimizer

UNITS, PENALTY = 3, 0.01
STARTS, SCALE = 2048, 5.0  # so wide a spread reaches the high minima too
SINE, RDATA = "tables/sine.csv", "fbm/rdata_train.csv"


class NumpyObjective:
    """The objective of a network with one input, and its derivatives by hand."""

    def __init__(self, x, y, relu=False):
        self.x, self.y, self.relu = x[:, 0], y, relu
        self.decay = np.r_[np.full(2 * UNITS, 2 * PENALTY), np.zeros(UNITS + 1)]

    def forward(self, point):
        a = self.x[:, None] * point[:UNITS] + point[2 * UNITS : -1]
        z = np.maximum(a, 0) if self.relu else np.tanh(a)
        error = z @ point[UNITS : 2 * UNITS] + point[-1] - self.y
        return (error @ error + point @ (self.decay * point)) / 2, error, z

    def derivatives(self, point, second=False):
        value, error, z = self.forward(point)
        x, v, slope = self.x, point[UNITS : 2 * UNITS], (z > 0) * 1.0 if self.relu else 1 - z * z
        jacobian = np.hstack([x[:, None] * slope * v, z, slope * v, np.ones((len(x), 1))])
        gradient = error @ jacobian + self.decay * point
        if not second:
            return value, gradient
        w, u, b = np.arange(3 * UNITS).reshape(3, UNITS)
        bend, rest = -2 * z * slope * v, np.diag(self.decay / 2)
        rest[w, w] += error * x * x @ bend / 2
        rest[b, b] = error @ bend / 2
        rest[w, b], rest[w, u], rest[b, u] = error * x @ bend, error * x @ slope, error @ slope
        return value, gradient, jacobian.T @ jacobian + rest + rest.T

    def follow(self, point, max_step, steps, uphill):
        """The steps of `EigenvectorFollowing`, for one point."""
        radius = max_step
        stalled_steps = 0
        for _ in range(steps):
            loss, gradient, hessian = self.derivatives(point, second=True)
            values, vectors = scipy.linalg.eigh(hessian, driver="evd", check_finite=False)
            g = gradient @ vectors
            rates = values.copy()
            signs = np.ones(len(point))
            if uphill is not None:
                negative = values < -optimizer.NEGATIVE_EIGENVALUE * abs(values).max()
                chosen = np.argmax(np.where(negative | ~negative.any(), abs(uphill @ vectors), -1))
                uphill = vectors[:, chosen]
                rates[chosen] = abs(values[chosen])
                signs[chosen] = -1
            step = signs * flow_step(g, rates, radius)
            trial = point + vectors @ step

            predicted = g * step + values * step**2 / 2
            size = abs(predicted).sum()
            noise = optimizer.ROUNDINGS * 2 * np.spacing(1.0) * abs(loss)
            error = abs(self.forward(trial)[0] - loss - predicted.sum()) - noise
            if error <= optimizer.SMALL_ERROR * size:
                radius = min(optimizer.GROW_FACTOR * radius, max_step)
            if error <= optimizer.ACCEPTABLE_ERROR * size:
                point = trial
            else:
                radius = max(np.linalg.norm(step) / optimizer.SHRINK_FACTOR, optimizer.TINY)
            stalled_steps = 0 if size > noise else stalled_steps + 1
            if stalled_steps >= optimizer.STALLED_STEPS:
                break
        return point


def flow_step(g, rates, radius):
    times = radius / (np.linalg.norm(g) + optimizer.TINY) * optimizer.FLOW_TIMES
    times = np.minimum(times, optimizer.MAX_FLOW_TIME / abs(rates).max())[:, None]
    rates[abs(rates) < optimizer.TINY] = optimizer.TINY
    trials = np.expm1(np.minimum(-rates * times, optimizer.MAX_EXPONENT)) * (g / rates)
    step = trials[min(np.sum(np.sum(trials**2, axis=1) > radius**2), len(times) - 1)]
    return step * (radius / max(np.linalg.norm(step), radius))


def graph_times(path):
    """Seconds for the first graph, a later one, and one whose eigenvector following is in NumPy.

    The last shares the library's bookkeeping, already compiled, which only flatters it.
    """
    x, y = read(path)
    options = {"starts": STARTS, "penalty": PENALTY, "scale": SCALE, "progress": False}
    optima = jm.find_optima(x, y, "gaussian", **options)
    by_hand = NumpyObjective(x, y)

    def follow(self, points, max_step, steps, uphill=None):
        ways = [None] * len(points) if uphill is None else uphill
        ends = [by_hand.follow(p, most, steps, way) for p, most, way in zip(points, max_step, ways)]
        return np.reshape(ends, points.shape)

    def search():
        return timed(jm.transitions, optima, x, y, "gaussian", PENALTY, progress=False)

    (cold, graph), (warm, _) = search(), search()
    with patch.object(following, "follow", follow):
        looped, theirs = search()
    gradients = [by_hand.derivatives(flat(net))[1] for net in graph.saddles]
    agree = theirs.passes.shape == graph.passes.shape and np.allclose(theirs.passes, graph.passes)
    about = (
        f"{graph}\nConnected: {not len(graph.unconnected)}. The loop finds the same passes: "
        f"{agree}. Largest gradient at a saddle: {np.linalg.norm(gradients, axis=1).max():.0e}."
    )
    return cold, warm, looped, about


def census_time(path):
    options = {"starts": STARTS, "penalty": 0.001, "progress": False}
    return timed(jm.find_optima, *read(path), "gaussian", **options)[0]


def flat(net):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(net)]).astype(float)


def relu(arguments):
    header("ReLU on", "Listed", "Rows", "First row", "SciPy's best", "Closest two rows")
    for name in (RDATA, SINE):
        x, y = read(arguments.data / name)
        starts = jm.init(0, (1, UNITS, 1), members=256, activation="relu", scale=1.0)
        optima = jm.find_optima(x, y, "gaussian", starts=starts, penalty=PENALTY, progress=False)
        by_hand = NumpyObjective(x, y, relu=True)
        best = min(minimize(by_hand.derivatives, flat(net), jac=True).fun for net in starts)
        rows = [np.r_[by_hand.forward(flat(net))[:2]] for net in optima.networks]
        listed, gap = verdict(optima.share.sum(), 0.9), f"{pdist(rows, 'chebyshev').min():.0e}"
        row(name, listed, len(optima), f"{optima.objective[0]:.6f}", f"{best:.6f}", gap)


def graph(arguments):
    cold, warm, looped, about = in_new_process("graph", str(arguments.data / RDATA))
    print(f"\n{about}")
    header("The graph", "Seconds", "Loop's seconds", "Speed-up")
    row("first call", cold, looped, verdict(looped / cold, 10))
    row("later calls", warm, looped, verdict(looped / warm, 10))


def census(arguments):
    cold = min(in_new_process("census", str(arguments.data / SINE)) for _ in range(2))
    looped = timed(scipy_bfgs, *read(arguments.data / SINE), UNITS, 0.001, STARTS)[0]
    header("The census", "Seconds", "Loop's seconds", "Speed-up")
    row("first call", cold, looped, verdict(looped / cold, 10))


def main(arguments):
    os.environ["JAXMLP_CACHE"] = "off"  # so that a first call compiles
    for part in (relu, graph, census):
        if arguments.only in (None, part.__name__):
            part(arguments)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("data", type=Path, help=f"the folder that holds {SINE} and {RDATA}")
    options.add_argument("--only", choices=["relu", "graph", "census"])
    run(options.parse_args(), main, graph=graph_times, census=census_time)

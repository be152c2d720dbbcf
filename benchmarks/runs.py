"""What a metric adds to a run, and what a warm call costs beside its steps."""

import jax.numpy as jnp
import numpy as np
import optax
from common import header, parser, row, run, timed, verdict
from speed import data, own_apply

import jaxmlp as jm

STEPS, RECORDED = 10_000, 64
# Cases, sizes and members.
SHAPES = [(100, (1, 3, 1), 256), (100, (1, 20, 1), 64), (500, (8, 16, 1), 16), (100, (1, 8, 1), 8)]


def medians(calls, repeats):
    """Of the seconds that each takes, and of its ratio to the first in the same round."""
    for call in calls:
        call()
    seconds = np.array([[timed(call)[0] for call in calls] for _ in range(repeats)])
    return np.median(seconds, axis=0), np.median(seconds / seconds[:, :1], axis=0)


def metric_row(cases, sizes, members, repeats):
    (x, y), (new_x, new_y) = data(cases, sizes[0]), data(cases, sizes[0], seed=1)
    nets, splits = jm.init(0, sizes, members=members, scale="fan_in"), jm.folds(0, cases, 4)
    options = {"steps": STEPS, "splits": splits, "stopping": None, "progress": False}
    watching = {
        "metrics": {"test": lambda net: jnp.mean((jm.apply(net, new_x)[:, 0] - new_y) ** 2)},
        "record": np.linspace(0, STEPS, RECORDED),
    }
    calls = [
        lambda more=more: jm.train(nets, x, y, "gaussian", jm.adam(), **options, **more)
        for more in ({}, watching)
    ]
    seconds, ratios = medians(calls, repeats)
    row(f"{cases}, {sizes} × {members}", *seconds, verdict(ratios[1], most=1.05))


def overhead_rows(repeats):
    x, y = data(100, 2)
    nets = jm.init(0, (2, 8, 1), members=8)
    models = jm.stack([jm.Model(own_apply, list(zip(n.weights, n.biases))) for n in nets])
    earlier = jm.train(nets, x, y, "gaussian", jm.adam(), steps=10)
    calls = {
        "Built-in parts": lambda: jm.train(nets, x, y, "gaussian", jm.adam(), steps=10),
        "Going on from a run": lambda: jm.train(earlier, x, y, steps=10),
        "A Model": lambda: jm.train(models, x, y, "gaussian", jm.adam(), steps=10),
        "A new optax.adam": lambda: jm.train(nets, x, y, "gaussian", optax.adam(0.01), steps=10),
        "Both": lambda: jm.train(models, x, y, "gaussian", optax.adam(0.01), steps=10),
    }
    seconds, _ = medians(list(calls.values()), 5 * repeats)
    for name, spent in zip(calls, 1000 * seconds):
        row(name, spent, verdict(spent - 1000 * seconds[0], most=30))


def main(arguments):
    print(f"Seconds for {STEPS:,} steps, warm, with a test error at {RECORDED} of them:")
    header("Cases, sizes × members", "Without", "With", "Ratio")
    for shape in SHAPES:
        metric_row(*shape, arguments.repeats)
    print("\nMilliseconds for a warm call of ten steps:")
    header("With", "In all", "More than the first")
    overhead_rows(arguments.repeats)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--repeats", type=int, default=9)
    run(options.parse_args(), main)

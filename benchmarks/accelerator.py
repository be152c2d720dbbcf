"""Checks and times jaxmlp on JAX's default devices. It needs no data, and under eight minutes.

    python benchmarks/accelerator.py
    python benchmarks/accelerator.py --virtual 2    # the same code path, on virtual CPU devices

It ends with status 1 if a result differs from the CPU's. Times are warm, unless called first.
"""

import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import fastest, header, parser, row, run, timed, verdict
from speed import data, loss, own_apply, textbook
from speed import ours as descend

import jaxmlp as jm

TARGET = 3  # over the textbook, for work in which members finish at different times
ROUNDING = 1e-4  # after 100 steps in float32; products in TF32 would be off by more
FOLDS, PATIENCE, CHECK_EVERY, MOST_STEPS = 4, 200, 10, 5000
PENALTY, STATIONARY = 0.001, 1e-7


def layers_of(nets):
    return list(zip(nets.weights, nets.biases))


def on_the_cpu(function):
    """As a machine without an accelerator would run it."""
    store, os.environ["JAXMLP_STORE"] = os.environ.get("JAXMLP_STORE", ""), "host"
    try:
        with jax.default_device(jax.devices("cpu")[0]):
            return function()
    finally:
        os.environ["JAXMLP_STORE"] = store


def agreement():
    """Whether each result is the CPU's, up to rounding."""
    x, y = data(500, 20)
    nets = jax.device_get(jm.init(0, (20, 64, 64, 1), members=6))
    models = jax.device_get(jax.vmap(partial(jm.Model, own_apply))(layers_of(nets)))
    sine, quiet = jm.noisy_sine(0), {"progress": False}
    file = Path(tempfile.mkdtemp()) / "run.npz"
    jm.save(descend(models, x, y, 100), file)
    fitted = jm.fit(x, y, effort=0.1, **quiet)
    minibatches = {"batch_size": 64, "splits": jm.folds(0, len(x), 3), "steps": 100, **quiet}
    questions = {
        "A stack of networks": lambda: descend(nets, x, y, 100).last,
        "A stack of your own models": lambda: descend(models, x, y, 100).last,
        "Their file, read back": lambda: jm.load(file, like=models[0]).last,
        "Minibatches and early stopping": lambda: (
            jm.train(nets, x, y, "gaussian", jm.gradient_descent(0.05), **minibatches).best
        ),
        "The best optimum": lambda: jm.find_optima(
            *sine, "gaussian", starts=64, penalty=PENALTY, **quiet
        ).objective[0],
        "Intervals of a default fit": lambda: jm.interval(fitted, x),
    }
    header("Against the CPU", "Largest difference")
    largest = 0.0
    for name, question in questions.items():
        gaps = jax.tree.map(lambda a, b: np.max(abs(a - b)), question(), on_the_cpu(question))
        gap = np.max(jax.tree.leaves(gaps))
        row(name, verdict(gap, most=ROUNDING))
        largest = np.maximum(largest, gap)
    return largest <= ROUNDING


def full_stack(scale):
    (x, y), steps = data(1000, 8), 200
    nets = jm.init(0, (8, 50, 1), members=16 * scale)
    return (
        lambda: jnp.mean(
            jax.vmap(loss, (0, None, None))(textbook(layers_of(nets), x, y, steps), x, y)
        ),
        lambda: np.mean(jm.objective(descend(nets, x, y, steps).last, x, y, "gaussian")) / len(x),
    )


@jax.jit
def textbook_early_stopping(layers, x, y, held_out):
    """Adam, with the rule of `Stopping`. Under vmap, all step on until the last has stopped."""
    adam = optax.adam(0.01)

    def mean_loss(layers, weights):
        return weights @ (own_apply(layers, x)[:, 0] - y) ** 2 / 2 / weights.sum()

    def member(layers, held_out):
        def step(_, pair):
            updates, state = adam.update(jax.grad(mean_loss)(pair[0], 1 - held_out), pair[1])
            return optax.apply_updates(pair[0], updates), state

        def steps_then_check(carry):
            count, pair, best = carry
            count, pair = count + CHECK_EVERY, jax.lax.fori_loop(0, CHECK_EVERY, step, pair)
            now = mean_loss(pair[0], held_out), count, pair[0]
            return count, pair, jax.tree.map(partial(jnp.where, now[0] < best[0]), now, best)

        def goes_on(carry):
            count, _, (_, best_step, _) = carry
            return (count <= 2 * best_step + PATIENCE) & (count < MOST_STEPS)

        start = 0, (layers, adam.init(layers)), (jnp.inf, 0, layers)
        return jax.lax.while_loop(goes_on, steps_then_check, start)[2]

    return jax.vmap(member)(layers, held_out)


def early_stopped(scale):
    x, y = data(300, 4)
    y = np.float32(y + 0.1 * np.random.default_rng(1).normal(size=len(y)))
    nets, splits = jm.init(0, (4, 20, 1), members=16 * scale), jm.folds(0, len(x), FOLDS)
    held_out = np.resize(splits.validation, (len(nets), len(x)))
    options = {"stopping": jm.Stopping(margin=np.inf, patience=PATIENCE), "steps": MOST_STEPS}
    options |= {"splits": splits, "check_every": CHECK_EVERY, "progress": False}

    def ours():
        scores = jm.train(nets, x, y, "gaussian", jm.adam(0.01), **options).best_score
        return -np.mean(scores) - np.log(2 * np.pi) / 2

    return lambda: textbook_early_stopping(layers_of(nets), x, y, held_out)[0].mean(), ours


@jax.jit
def textbook_census(layers, x, y):
    """optax's L-BFGS from every start. It only optimises, and tells no optima apart."""
    lbfgs = optax.lbfgs()

    def objective(layers):
        return len(x) * loss(layers, x, y) + PENALTY * sum(jnp.sum(w**2) for w, _ in layers)

    def step(pair):
        layers, state = pair
        value, gradient = optax.value_and_grad_from_state(objective)(layers, state=state)
        at = {"value": value, "grad": gradient, "value_fn": objective}
        updates, state = lbfgs.update(gradient, state, layers, **at)
        return optax.apply_updates(layers, updates), state

    def goes_on(pair):
        count, gradient = (optax.tree.get(pair[1], name) for name in ("count", "grad"))
        return (count == 0) | ((count < 1000) & (optax.tree.norm(gradient) > len(x) * STATIONARY))

    def member(layers):
        return objective(jax.lax.while_loop(goes_on, step, (layers, lbfgs.init(layers)))[0])

    return jax.vmap(member)(layers)


def census(scale):
    x, y = jm.noisy_sine(0)
    nets = jm.init(0, (1, 3, 1), members=32 * scale, scale=1.0)

    def theirs():
        with jax.enable_x64(True):
            layers = jax.tree.map(np.float64, layers_of(jax.device_get(nets)))
            return float(textbook_census(layers, np.float64(x), np.float64(y)).min())

    options = {"starts": nets, "penalty": PENALTY, "progress": False}
    return theirs, lambda: jm.find_optima(x, y, "gaussian", **options).objective[0]


def speeds(scale):
    header("Work", "Textbook's loss", "Ours", "Textbook's seconds", "Ours", "Speed-up")
    for work, target in ((full_stack, 1), (early_stopped, TARGET), (census, TARGET)):
        sides = [lambda side=side: float(side()) for side in work(scale)]
        losses = [side() for side in sides]
        theirs, ours = fastest(sides, 2)
        row(work.__name__.replace("_", " "), *losses, theirs, ours, verdict(theirs / ours, target))


def default_fits(rows):
    """Members follow their rounding errors far, so the two fits agree only in their error."""
    x, y = data(rows, 8)
    y = y + 0.1 * np.random.default_rng(1).normal(size=rows)
    fit = partial(timed, jm.fit, x, y, progress=False)
    header(f"The default fit of {rows:,} rows", "First, s", "Second, s", "Out-of-fold RMSE")
    errors = []
    for name, call in (("Default devices", fit), ("The CPU", partial(on_the_cpu, fit))):
        (first, _), (second, model) = call(), call()
        errors.append(model.out_of_fold.error)
        row(name, first, second, errors[-1])
    return abs(errors[0] / errors[1] - 1) < 0.05


def main(arguments):
    if arguments.virtual:
        jax.config.update("jax_num_cpu_devices", arguments.virtual)
        jax.config.update("jax_platforms", "cpu")
        os.environ["JAXMLP_STORE"] = "device"
    warnings.simplefilter("ignore", UserWarning)
    print("Devices:", *(device.device_kind for device in jax.local_devices()))
    has_accelerator = jax.default_backend() != "cpu"
    agrees = agreement()
    speeds(scale=256 if has_accelerator else 4)
    agrees &= default_fits(10_000 if has_accelerator else 1000)
    print("\nResults agree with the CPU's." if agrees else "\nRESULTS DIFFER from the CPU's.")
    sys.exit(0 if agrees else 1)


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--virtual", type=int, default=0, help="use so many CPU devices")
    run(options.parse_args(), main)

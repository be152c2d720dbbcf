"""Full-batch gradient steps: jm.train beside the textbook vmap, scikit-learn and torch.func.

XLA_FLAGS=--xla_cpu_max_isa=AVX2 imitates a processor without AVX-512.
"""

import os
import warnings
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
from common import fastest, header, in_new_process, parser, row, run, timed, verdict

import jaxmlp as jm

# Cases, sizes, members, and the speed-up to reach.
SHAPES = [
    (100, (1, 3, 1), 1024, 12),
    (100, (1, 20, 1), 64, 8),
    (1000, (8, 50, 1), 40, 4.5),
    (300, (5, 12, 7, 1), 64, 2.5),
    (500, (20, 25, 25, 1), 32, 2.5),
    (3000, (3, 10, 1), 50, 2.5),
    (40, (2, 8, 1), 300, 2.5),
    (100, (1, 3, 1), 1, 1),
    (1000, (8, 50, 1), 1, 1),
    (1000, (8, 256, 256, 1), 4, 1),
]
STEP_SIZE = 0.05


def data(cases, inputs, seed=0):
    x = np.random.default_rng(seed).normal(size=(cases, inputs)).astype(np.float32)
    return x, np.sin(x).sum(axis=1) / inputs


def loss(layers, x, y, tanh=jnp.tanh):
    for weights, bias in layers[:-1]:
        x = tanh(x @ weights + bias)
    return 0.5 * ((x @ layers[-1][0][:, 0] + layers[-1][1][0] - y) ** 2).mean()


@jax.jit
def textbook(layers, x, y, steps):
    def step(_, layers):
        return jax.tree.map(lambda w, g: w - STEP_SIZE * g, layers, jax.grad(loss)(layers, x, y))

    return jax.vmap(lambda layers: jax.lax.fori_loop(0, steps, step, layers))(layers)


def own_apply(layers, x):
    for weights, bias in layers[:-1]:
        x = jnp.tanh(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def ours(nets, x, y, steps, step_size=STEP_SIZE):
    return jm.train(
        nets, x, y, "gaussian", jm.gradient_descent(step_size), steps=steps, progress=False
    )


def scikit_learn(sizes, x, y, steps=200):
    from sklearn.neural_network import MLPRegressor

    options = {"solver": "sgd", "momentum": 0, "batch_size": len(x), "n_iter_no_change": steps}
    model = MLPRegressor(
        hidden_layer_sizes=sizes[1:-1], activation="tanh", max_iter=steps, **options
    )
    with warnings.catch_warnings(action="ignore"):
        return fastest([lambda: model.fit(x, y)], 2)[0] / steps


def torch_func(layers, x, y, steps=30):
    import torch

    layers, x, y = jax.tree.map(lambda a: torch.tensor(np.asarray(a)), (layers, x, y))
    gradient = torch.func.vmap(torch.func.grad(lambda layers: loss(layers, x, y, torch.tanh)))

    def train():
        for _ in range(steps):
            for w, g in zip(jax.tree.leaves(layers), jax.tree.leaves(gradient(layers))):
                w.sub_(g, alpha=STEP_SIZE)

    return fastest([train], 2)[0] / steps / len(layers[0][0])


def compare(cases, sizes, members, target, with_peers):
    x, y = data(cases, sizes[0])
    nets = jm.init(0, sizes, members=members)
    layers = list(zip(nets.weights, nets.biases))
    theirs, mine = textbook(layers, x, y, 100), ours(nets, x, y, 100).last
    np.testing.assert_allclose(mine.weights[0], theirs[0][0], atol=1e-4)

    steps = 10 * round(20 / timed(lambda: jax.block_until_ready(textbook(layers, x, y, 100)))[0])
    models = jax.vmap(lambda layers: jm.Model(own_apply, layers))(layers)
    ours(models, x, y, 10)
    calls = [
        lambda: jax.block_until_ready(textbook(layers, x, y, steps)),
        lambda: ours(nets, x, y, steps),
        lambda: ours(models, x, y, steps),
    ]
    theirs, mine, own = 1e6 * fastest(calls, 3) / steps / members
    peers = [
        1e6 * scikit_learn(sizes, x, y) if with_peers and find_spec("sklearn") else "-",
        1e6 * torch_func(layers, x, y) if with_peers and find_spec("torch") else "-",
    ]
    ratios = verdict(theirs / mine, target), verdict(theirs / own, min(target, 2))
    row(f"{cases}, {sizes} × {members}", *peers, theirs, mine, *ratios)


def compile_seconds(which):
    """Time spent tracing, lowering and compiling by two calls in a new process."""
    spans = []
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: spans.append((start, end)) if "/compile/" in event else None
    )
    totals = []
    for seed in (0, 1):
        x, y = data(300, 2, seed)
        if which == "fit":
            options = {"optimizer": jm.adam(0.01 + seed / 100), "penalty": seed / 10, "key": seed}
            with warnings.catch_warnings(action="ignore"):
                jm.fit(x, y, hidden=(15,), folds=4, steps=100, **options)
        else:
            shapes = [((4, 2, 15), (4, 15)), ((4, 15, 1), (4, 1))]
            textbook([tuple(np.zeros(s, np.float32) for s in layer) for layer in shapes], x, y, 1)
        reached = total = 0.0
        for start, end in sorted(spans):  # spans nest, and must count once
            total, reached = total + max(end - max(start, reached), 0), max(reached, end)
        totals.append(total)
        spans.clear()
    return totals


def main(arguments):
    print("Microseconds per network per step, warm:")
    names = "scikit-learn", "torch.func", "Textbook", "jaxmlp", "Speed-up", "As a Model"
    header("Cases, sizes × members", *names)
    for shape in SHAPES:
        compare(*shape, with_peers=not arguments.short)
    if arguments.short:
        return

    os.environ["JAXMLP_CACHE"] = "off"
    runs = [[in_new_process("compile", which) for which in ("fit", "textbook")] for _ in range(3)]
    (first, second), (theirs, _) = np.min(runs, axis=0)
    print(f"\nCompiling: first fit {first:.2f} s, second {second:.2f} s, textbook {theirs:.2f} s")
    print("First fit / textbook:", verdict(first / theirs, most=8))

    x, y = jm.noisy_sine(0)
    nets, sizes = jm.init(0, (1, 3, 1), members=512), [0.3, 1e6]
    every, one = (jm.per_member(sizes, index) for index in ([0] * 512, [0] + [1] * 511))
    times = fastest([lambda s=s: ours(nets, x, y, 50_000, s) for s in (every, one)], 2)
    print(
        "511 of 512 finish at once, over all 512 running:", verdict(times[1] / times[0], most=0.1)
    )


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--short", action="store_true", help="only the steps, beside the textbook")
    run(options.parse_args(), main, compile=compile_seconds)

"""The posterior: Neal's examples, speed beside BlackJAX's NUTS, calibration, and real tables.

    python benchmarks/posterior.py DATA [--parts examples nuts ranks tables] [--short]

DATA holds fbm/NAME_{train,test}.csv and uci/NAME.csv. The part "nuts" needs blackjax.
"""

import os
import warnings
from pathlib import Path

import common
import numpy as np

from jaxmlp.ensemble.ensemble import adjustment_of

EXAMPLES = {  # the options, and the least test log probability or the most error rate
    "rdata": ({"hidden": (8,)}, {"least": 0.81}),
    "bdata": ({"hidden": (15,)}, {"least": -0.242}),
    "odata": ({"hidden": (8,), "likelihood": "studentt"}, {"least": 0.49}),
    "cdata": ({"hidden": (8,), "likelihood": "categorical", "relevance": True}, {"most": 0.205}),
}
NUTS_CHAINS, NUTS_DRAWS = 2, 500  # as many in all as `posterior` keeps, after as many to warm up


def example(data, name):
    return [a for part in ("train", "test") for a in common.read(f"{data}/fbm/{name}_{part}.csv")]


def examples(arguments):
    import jaxmlp as jm

    common.header("Example", "Mean over keys", "Range", "Worst R-hat", "Least size", "Ranked last")
    for name, (options, target) in EXAMPLES.items():
        x, y, x_test, y_test = example(arguments.data, name)
        keys = range(1 if arguments.short else 3)
        fits = [jm.posterior(x, y, **options, key=key, progress=False) for key in keys]
        if "most" in target:
            scores = [np.mean(jm.predict(post, x_test) != y_test) for post in fits]
        else:
            scores = [jm.log_prob(post, x_test, y_test).mean() for post in fits]
        common.row(
            name,
            common.verdict(np.mean(scores), **target),
            f"{min(scores):.3f} to {max(scores):.3f}",
            max(post.diagnostics.r_hat for post in fits),
            min(post.diagnostics.effective_size for post in fits),
            "; ".join({", ".join(sorted(list(post.relevance or ())[-2:])) for post in fits}),
        )


def sizes_of(predictions):
    """The least and the median effective size, from (chains, draws, ...)."""
    from jaxmlp.ensemble.diagnostics import effective_size

    sizes = effective_size(np.reshape(predictions, (*predictions.shape[:2], -1)))
    return [float(sizes.min()), float(np.median(sizes))]


def ours(data, name):
    """Seconds with compiling, seconds without, and effective sizes at the training rows."""
    import jaxmlp as jm

    x, y, *_ = example(data, name)
    options = EXAMPLES[name][0] | {"progress": False}
    cold, _ = common.timed(jm.posterior, x, y, **options)
    # The same steps, less thinned, since the number of draws caps the effective size.
    options |= {"chains": 8, "draws": 4000}
    jm.posterior(x, y, **options, steps=1)
    warm, post = common.timed(jm.posterior, x, y, **options)
    members = jm.predict_members(post, x[:100])
    return cold, warm, *sizes_of(members.reshape(500, 8, -1).swapaxes(0, 1))


def nuts(data, name):
    """The same for NUTS, on the same model with non-centred weights, a chain to a device."""
    import jax

    jax.config.update("jax_num_cpu_devices", NUTS_CHAINS)
    import blackjax
    import jax.numpy as jnp

    x, y, *_ = example(data, name)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = (y - y.mean()) / y.std() if name in ("rdata", "odata") else y.astype(int)
    inputs, (units,), outputs = x.shape[1], EXAMPLES[name][0]["hidden"], 1 + 2 * (name == "cdata")
    shapes = [(inputs, units), (units,), (units, outputs), (outputs,)]
    log_scales = [jnp.full((inputs, 1) if name == "cdata" else (), -1.0), *[-1.0] * 3]
    log_scales += [-1.0] * (name in ("rdata", "odata"))

    def forward(point, x):
        w, b, v, c = (z * jnp.exp(s) for z, s in zip(*point))
        return jnp.tanh(x @ w + b) @ v + c

    def log_density(point):
        f, (standard, logs) = forward(point, x), point
        prior = sum(jnp.sum(z**2) / 2 for z in standard)
        prior += sum(jnp.sum(0.5 * (s + (0.05 * jnp.exp(-s)) ** 2 / 2)) for s in logs)
        prior += sum(jnp.sum(jnp.exp(2 * s)) for s in logs[:4]) / (2 * 3.0**2)  # its reach
        if name == "cdata":
            return jax.nn.log_softmax(f)[np.arange(len(y)), y].sum() - prior
        if name == "bdata":
            return jax.nn.log_sigmoid((2 * y - 1) * f[:, 0]).sum() - prior
        squares = ((y - f[:, 0]) * jnp.exp(-logs[-1])) ** 2
        losses = squares / 2 if name == "rdata" else 2.5 * jnp.log1p(squares / 4)
        return -jnp.sum(losses + logs[-1]) - prior

    def chain(key):
        first, second, *keys = jax.random.split(key, 6)
        start = [jax.random.normal(*pair) for pair in zip(keys, shapes)], log_scales
        adaptation = blackjax.window_adaptation(blackjax.nuts, log_density)
        (state, tuned), _ = adaptation.run(first, jax.tree.map(jnp.float32, start), NUTS_DRAWS)
        step = blackjax.nuts(log_density, **tuned).step

        def draw(state, key):
            state = step(key, state)[0]
            f = forward(state.position, x[:100])
            return state, jax.nn.softmax(f) if outputs > 1 else f

        return jax.lax.scan(draw, state, jax.random.split(second, NUTS_DRAWS))[1]

    keys = jax.random.split(jax.random.key(0), NUTS_CHAINS)
    compiling, program = common.timed(lambda: jax.pmap(chain).lower(keys).compile())
    warm, predictions = common.timed(lambda: np.asarray(program(keys)))
    return compiling + warm, warm, *sizes_of(predictions)


def beside_nuts(arguments):
    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
    os.environ["JAXMLP_CACHE"] = "off"
    names = "Seconds", "NUTS", "Ratio", "Least size/s", "NUTS", "Ratio", "Median size/s", "NUTS"
    common.header("Example", *names)
    for name in ["bdata"] if arguments.short else EXAMPLES:
        cold, warm, *sizes = common.in_new_process("ours", arguments.data, name)
        peer_cold, peer_warm, *peer = common.in_new_process("nuts", arguments.data, name)
        rates, peer_rates = np.divide(sizes, warm), np.divide(peer, peer_warm)
        common.row(
            name,
            *(cold, peer_cold, common.verdict(cold / peer_cold, most=1)),
            *(rates[0], peer_rates[0], common.verdict(rates[0] / peer_rates[0], least=8)),
            *(rates[1], peer_rates[1]),
        )


def ranks(arguments):
    """Simulation-based calibration (Talts and others 2018): the truth ranks uniformly."""
    from scipy import stats

    import jaxmlp as jm

    rng, found = np.random.default_rng(0), []
    prior = jm.Prior(weights=1.0, biases=0.5, shape=4.0, noise=0.3, noise_shape=6.0)
    x = rng.normal(size=(12, 2))

    def scale(width, shape, size=None):
        return width / np.sqrt(rng.gamma(shape / 2, 2 / shape, size))

    for key in range(100 if arguments.short else 2000):
        w = rng.normal(0, scale(1.0, 4, (2, 1)), (2, 3))
        v = rng.normal(0, scale(1.0, 4), 3)
        b, c = (rng.normal(0, scale(0.5, 4), size) for size in (3, 1))
        f, noise = np.tanh(x @ w + b) @ v + c, scale(0.3, 6)
        options = {"relevance": True, "standardize": False, "chains": 2, "draws": 18, "key": key}
        post = jm.posterior(
            x, rng.normal(f, noise), hidden=(3,), prior=prior, steps=4000, replicas=2, **options
        )
        (ws, vs), (bs, _) = post.networks.weights, post.networks.biases
        pairs = [
            (jm.predict_members(post, x[:1])[:, 0], f[0]),
            (adjustment_of(post).values[:, 0], noise),
            *(
                (np.sum(drawn**2, axis=1), np.sum(true**2))
                for drawn, true in [(ws[:, 0], w[0]), (vs[..., 0], v), (bs, b)]
            ),
        ]
        found.append([np.sum(drawn < true) for drawn, true in pairs])
    common.header("Quantity", "p of uniform ranks")
    names = "A prediction", "Noise", "An input's weights", "Output weights", "Hidden biases"
    for name, column in zip(names, np.transpose(found)):
        chance = stats.chisquare(np.bincount(column, minlength=19)).pvalue
        common.row(name, common.verdict(chance, least=0.002))


def tables(arguments):
    import jaxmlp as jm

    common.header("Table", "Method", "Test NLL", "90% coverage", "Worst R-hat", "Seconds")
    for name in ("yacht", "energy", "concrete"):
        splits = list(common.standard_splits(Path(arguments.data, "uci", f"{name}.csv")))
        for method, likelihood in ((jm.posterior, "gaussian"), (jm.fit, "measurement")):
            results = []
            for x, y, x_test, y_test in splits[: 1 if arguments.short else arguments.splits]:
                seconds, model = common.timed(method, x, y, likelihood=likelihood, progress=False)
                lower, upper = jm.interval(model, x_test, 0.9)
                nll = -jm.log_prob(model, x_test, y_test).mean()
                r_hat = model.diagnostics.r_hat if model.diagnostics else np.nan
                results.append((nll, np.mean((lower < y_test) & (y_test < upper)), r_hat, seconds))
            nll, coverage, _, seconds = np.mean(results, axis=0)
            common.row(name, method.__name__, nll, coverage, np.max(results, axis=0)[2], seconds)


PARTS = {"examples": examples, "nuts": beside_nuts, "ranks": ranks, "tables": tables}


def main(arguments):
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Do not rely on this posterior")  # the tables give R-hat
    parser = common.parser(__doc__)
    parser.add_argument("data")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--short", action="store_true", help="one key, example or split")
    common.run(parser.parse_args(), main, ours=ours, nuts=nuts)

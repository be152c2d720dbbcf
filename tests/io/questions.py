"""What the released files and pickles are asked, and the data and user code that they hold.

Only documented names are used, so that the releases themselves could answer. Nothing depends
on what `jm.init` or `jm.folds` draw. Pickles name this module, so it must not be renamed.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from released import NEW, ROW, TARGETS, X, Y, old_splits

import jaxmlp as jm

NEAR_AND_FAR = np.concatenate([X[:4], [[-3.0], [1.5], [4.0], [30.0]]])
COUNTS = TARGETS["counts"]

_random = np.random.RandomState(0)  # NumPy promises that this generator's stream never changes
_size, _noise = _random.uniform(size=400), _random.normal(size=400)
_shop, _maker = _random.randint(40, size=400), _random.randint(35, size=400)
SALES = pd.DataFrame(
    {"size": _size, "shop": [f"shop {i}" for i in _shop], "maker": [f"m{i}" for i in _maker]}
)
PRICE = np.sin(4 * _size) + _shop % 5 / 2 + _maker % 3 / 2 + _noise * (0.05 + _size**2)
GRADE = np.array(["löw", "mid", "high"])[np.digitize(PRICE, [1.4, 2.5])]
NEW_SALES = pd.concat(
    [SALES[:4], SALES[4:8].assign(size=[-2, 1.5, 4, 30], shop=["shop 1", "new", None, "SHOP 2"])]
)

# By the name of the ensemble: its likelihood, with the arguments, and its targets.
LIKELIHOODS = {
    "student_t": ("StudentT", {"df": 3.0}, 10 * Y + 5),
    "heteroscedastic": ("Heteroscedastic", {}, Y * (1 + 3 * X[:, 0])),
    "poisson": ("Poisson", {}, COUNTS),
    "gamma": ("Gamma", {}, np.exp(Y)),
    "negative_binomial": ("NegativeBinomial", {}, COUNTS * (1 + ROW % 4) ** 2),
    "multilabel": ("Bernoulli", {}, np.c_[Y > 0.7, X[:, 0] > 0.4]),
    "given_sd": ("Gaussian", {"sd": 0.5}, 10 * Y + 5),
}
# By the name of the run: its likelihood, its targets and the name of its splits.
RUNS = {
    "run_poisson": ("poisson", COUNTS, "folds"),
    "run_folds": ("gaussian", Y, "folds"),
    "run_time_folds": ("gaussian", Y, "time_folds"),
    "run_bootstrap": ("gaussian", Y, "bootstrap"),
}


def wave(params, x):
    return params["height"] * jnp.sin(x @ params["w"])


def make_wave(key=None, inputs=1, outputs=1):
    params = {"height": jnp.ones(()), "w": jnp.ones((inputs, outputs)), "order": np.arange(2)}
    return jm.Model(wave, params)


def bump(a):
    return jnp.exp(-a * a)


def decay(step):
    return 0.1 / (1 + step)


class Absolute(jm.Likelihood):
    scale: float = 1.0

    def loss(self, f, y):
        return abs(y - f) / self.scale


class Named(jm.Gaussian):
    """A user's subclass of a built-in likelihood."""

    number: float = 0.0


def of_numbers(model, x, y):
    return {
        "predict": jm.predict(model, x),
        "interval": jm.interval(model, x),
        "log_prob": jm.log_prob(model, x, y[: len(x)]),
        "uncertainty": jm.uncertainty(model, x),
    }


def of_classes(model, x, y):
    return {
        "predict": jm.predict(model, x) == y[: len(x)],
        "predict_proba": jm.predict_proba(model, x),
        "log_prob": jm.log_prob(model, x, y[: len(x)]),
        "uncertainty": jm.uncertainty(model, x),
    }


def of_run(run, likelihood, y, splits):
    further = jm.train(run, X, y, likelihood, jm.adam(), splits=old_splits(splits), steps=10)
    ensemble = jm.as_ensemble(run, X, y)
    return {
        "further": (further.last, further.best, further.steps_taken),
        "predict": jm.predict(ensemble, NEAR_AND_FAR),
        "out_of_fold": ensemble.out_of_fold.predictions,
    }


def ask_file(name, result):
    if name in RUNS:
        return of_run(result, *RUNS[name])
    if name == "encoded_numbers":
        return of_numbers(result, NEW_SALES, PRICE)
    if name == "encoded_classes":
        return of_classes(result, NEW_SALES, GRADE)
    if name == "own_model":
        return of_numbers(result, NEAR_AND_FAR, Y)
    if name == "regressor":
        return of_numbers(result.ensemble_, NEW_SALES, PRICE) | {"own": result.predict(NEW_SALES)}
    if name == "classifier":
        right = result.predict(NEW) == TARGETS["classes"][:8]
        return {"predict": right, "predict_proba": result.predict_proba(NEW)}
    ask = of_classes if name == "multilabel" else of_numbers
    return ask(result, NEAR_AND_FAR, LIKELIHOODS[name][2])


def attributes(names):
    return lambda value: [getattr(value, name) for name in names.split()]


def fixed_network(outputs=1):
    weights = np.cos(np.arange(3.0))[None], np.sin(1.0 + np.arange(3 * outputs)).reshape(3, -1)
    biases = np.array([0.1, -0.5, 0.3]), np.zeros(outputs)
    return jax.tree.map(np.float32, jm.Network(weights, biases))


def nll_of(y, outputs=1):
    return lambda likelihood: jm.nll(fixed_network(outputs), X, y, likelihood)


def two_steps(optimizer):
    return jm.train_one(fixed_network(), X, Y, "gaussian", optimizer, steps=2, penalty=0.1).last


def outputs_of(net):
    return jm.apply(net, X[:4])


# By the key in the pickled dict of everything. Release 1 lacks some of them.
PICKLED = {
    "network": outputs_of,
    "jax_network": outputs_of,
    "own_activation": outputs_of,
    "model": lambda model: (outputs_of(model), model.params),
    "run": lambda run: of_run(run, "gaussian", Y, "folds")["further"],
    "run_of_one": attributes("best last status steps_taken best_step best_score"),
    "history": attributes("steps estimation validation networks"),
    "splits": attributes("estimation validation"),
    "stopping": attributes("margin patience"),
    "status": lambda status: status is jm.Status.STOPPED,
    "per_member": lambda penalty: jm.l2_penalty(fixed_network(), jax.tree.leaves(penalty)[0][1]),
    "gaussian": nll_of(Y),
    "gaussian_sd": nll_of(Y),
    "student_t": nll_of(Y),
    "heteroscedastic": nll_of(Y, 2),
    "bernoulli": nll_of(Y > 0.7),
    "categorical": nll_of(ROW % 3, 3),
    "poisson": nll_of(COUNTS),
    "gamma": nll_of(np.exp(Y)),
    "negative_binomial": nll_of(COUNTS),
    "own_likelihood": nll_of(Y),
    "own_subclass": lambda likelihood: (nll_of(Y)(likelihood), likelihood.number),
    "gradient_descent": two_steps,
    "adam": two_steps,
    "scheduled": two_steps,
    "conjugate_gradient": two_steps,
    "bfgs": two_steps,
    "lbfgs": two_steps,
    "newton": two_steps,
    "levenberg_marquardt": two_steps,
    "prior": attributes("weights biases shape noise noise_shape"),
    "ensemble": lambda model: of_numbers(model, NEW, Y),
    "out_of_fold": attributes("predictions log_prob score error"),
    "posterior": lambda model: (of_numbers(model, NEAR_AND_FAR, Y), model.diagnostics.r_hat),
    "search": lambda found: (jm.predict(found, NEAR_AND_FAR), found.best),
    "importance": attributes("values standard_error out_of_fold"),
    "effect": attributes("grid mean lower upper"),
    "comparison": attributes("difference standard_error"),
    "uncertainty": attributes("noise disagreement"),
    "backprop": attributes("a z f dE_df dE_dz dE_da gradient"),
    "symmetry": lambda symmetry: jm.apply_symmetry(fixed_network(), symmetry),
    "optima": attributes("objective count networks"),
    "curved_path": attributes("objective saddle is_saddle"),
    "transitions": attributes("passes edges minima"),
    "plane": attributes("u v objective corners"),
    "straight_path": attributes("position before after"),
    "laplace": lambda found: (found.log_evidence, found.variance(X[:4])),
    "interrupted": lambda error: (error.run.last, jm.predict(error.ensemble, NEW)),
}

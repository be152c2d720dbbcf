"""The calls whose results commit 47de415 wrote to `files/v3`, and what is asked of them.

Only public names are used, so that the release itself could answer. A table is known again by its
exact bits, so the data are rounded. Pickles name the user code in `questions`.
"""

import pickle
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
import questions
from questions import attributes, fixed_network, nll_of, outputs_of
from released import FILES, NEW, ROW, X, Y, old_splits

import jaxmlp as jm

X, Y = X.astype(float).round(3), Y.astype(float).round(3)
FOLDS = old_splits("folds")

_random, _row = np.random.RandomState(3), np.arange(300)
_a, _b = _random.uniform(0.5, 2, (2, 300))
_noise, _shop = _random.normal(size=300), _random.randint(30, size=300)
_signal = np.log(_a / _b) + _shop % 3 / 2 - 0.5
SHOPS = pd.DataFrame(
    {
        "a": _a.round(3),
        "b": _b.round(3),
        "gappy": np.where(_row % 9, _random.normal(size=300).round(2), np.nan),
        "wörd": np.where(_row % 7, np.array(["up", "down", "flät"])[_shop % 3], None),
        "shop": [f"shop {i}" for i in _shop],
        "day": pd.date_range("2020-01-01", periods=300, freq="71h")[_random.permutation(300)],
        "zoned": pd.date_range("2020-03-01", periods=300, freq="5h", tz="America/Denver"),
        "written": [f"{1 + i % 28:02}.{1 + i % 11:02}.2024" for i in _row],
        "code": _row % 4 * 10,
        "flag": _row % 5 < 2,
        "same": 1,
    }
)
FEW = SHOPS[["a", "b", "gappy", "wörd"]]
YEARS, TRIALS, WEIGHTS = 1 + _row % 3 / 2, 5 + _row % 11, 0.5 + _row % 4 / 4
MEASURED = (10 + 3 * _signal + _noise * _a / 2).round(3)
SKEWED = np.maximum(2 * _signal + _a * _random.exponential(size=300) - 0.5, 0).round(3)
RATIO = (np.sin(5 * np.log(_a / _b)) + _shop % 5 / 4 + _noise / 10).round(3)
AMOUNTS = np.exp(_signal + _noise / 3).round(3)
COUNTS = _random.poisson(YEARS * np.exp(1 + _signal).round(2))
SUCCESSES = _random.binomial(TRIALS, (1 / (1 + np.exp(-_signal))).round(2))
YES = _signal + _noise / 2 > 0
GRADES = np.array(["löw", "mid", "high"])[np.digitize(_signal + _noise / 2, [-0.4, 0.4])]
ORDERED = pd.Series(pd.Categorical(GRADES, ["löw", "mid", "high"], ordered=True))
TWO = np.c_[MEASURED, np.where(_row % 8, (100 * _b + 20 * _noise).round(1), np.nan)]
WEEKS = pd.DataFrame({"date": pd.date_range("2018-01-01", periods=300, freq="W"), "a": SHOPS.a})
SOLD = (50 + _row / 10 + 5 * np.sin(2 * np.pi * _row / 52.18) + _a + _noise).round(2)
CENSORED = {"censored": AMOUNTS > 2}


class Call(NamedTuple):
    """`make(x, y, **options, **by_row)`. Predictions take the arrays of `by_row` again."""

    make: Any
    x: Any
    y: Any
    options: dict
    by_row: dict


def calls_of(make, x=FEW, **usual):
    def call(y, by_row=None, x=x, **options):
        return Call(make, x, y, usual | options, by_row or {})

    return call


def averaged(x, y, likelihood, outputs=1, stack=False, **options):
    nets = jm.init(0, (1, 3, outputs), members=4, scale=1.0)
    run = jm.train(nets, x, y, likelihood, jm.adam(0.05), steps=100, **options)
    return jm.as_ensemble(run.best, x, y, likelihood) if stack else jm.as_ensemble(run, x, y)


def converted(x, y, path):
    """An older release's ensemble, which holds records that no new fit has."""
    return jm.load(FILES / path)


plain = calls_of(jm.fit, hidden=(3,), folds=3, steps=100, optimizer=jm.adam(0.05))
linear = calls_of(jm.fit, hidden=(), folds=3)
default = calls_of(jm.fit, SHOPS, effort=0.05, folds=2, categorical=["code"])
average = calls_of(averaged, X, likelihood="gaussian")
sampled = calls_of(jm.posterior, hidden=(2,), chains=2, draws=20)
searched = calls_of(jm.search, X, hidden=(2,), penalty=[0.01, 10.0], starts=1, folds=3, steps=50)
forecast = calls_of(jm.fit, WEEKS, splits=jm.time_folds(300, 2))

ENSEMBLES = {
    "average": average(Y, splits=FOLDS),
    "average_no_splits": average(Y),
    "average_stack": average(Y, likelihood=jm.Gaussian(0.1), stack=True),
    "average_classes": average(ROW // 34, likelihood="categorical", outputs=3, splits=FOLDS),
    "arrays": plain(Y, x=X, starts=2),
    "unscaled": plain(Y, x=X, standardize=False, activation="relu", hidden=(3, 2)),
    "table": plain(MEASURED, x=SHOPS, categorical=["code"]),
    "groups": plain(MEASURED, groups=_shop),
    "validation": plain(Y[:70], x=X[:70], validation=(X[70:], Y[70:]), folds=None),
    "weights": plain(MEASURED, sample_weight=WEIGHTS),
    "offset": plain(MEASURED, {"offset": YEARS}),
    "given_sd": plain(MEASURED, likelihood=jm.Gaussian(0.5)),
    "two_targets": plain(TWO),
    "student_t": plain(MEASURED, likelihood="studentt"),
    "heteroscedastic": plain(MEASURED, likelihood="heteroscedastic"),
    "poisson": plain(COUNTS, {"exposure": YEARS}, likelihood="poisson"),
    "negative_binomial": plain(COUNTS, likelihood="negative_binomial"),
    "gamma": plain(AMOUNTS, likelihood="gamma"),
    "weibull": plain(AMOUNTS, likelihood="weibull"),
    "censored": plain(np.minimum(AMOUNTS, 2), CENSORED),
    "tobit": plain(np.minimum(AMOUNTS, 2), CENSORED, likelihood="gaussian"),
    "bernoulli": plain(YES),
    "multilabel": plain(np.c_[YES, _a > 1]),
    "categorical": plain(GRADES),
    "ordinal": plain(ORDERED),
    "trials": plain(SUCCESSES, {"trials": TRIALS}),
    "shares": plain(SUCCESSES / TRIALS, {"trials": TRIALS}),
    "named_columns": plain(
        COUNTS,
        x=FEW.assign(years=YEARS, weight=WEIGHTS),
        likelihood="poisson",
        exposure="years",
        sample_weight="weight",
    ),
    "own_likelihood": plain(Y, x=X, likelihood=questions.Absolute(0.5)),
    "own_activation": plain(Y, x=X, activation=questions.bump),
    "own_model": plain(Y, x=X, hidden=None, model=questions.make_wave),
    "linear": linear(MEASURED),
    "linear_two_targets": linear(TWO),
    "linear_poisson": linear(COUNTS, {"exposure": YEARS}, likelihood="poisson", groups=_shop),
    "linear_bernoulli": linear(YES, sample_weight=WEIGHTS),
    "linear_categorical": linear(GRADES),
    "linear_ordinal": linear(ORDERED),
    "linear_trials": linear(SUCCESSES, {"trials": TRIALS}),
    "linear_censored": linear(np.minimum(AMOUNTS, 2), CENSORED),
    "default_skewed": default(SKEWED),
    "default_generated": default(RATIO),
    "default_counts": default(COUNTS, {"exposure": YEARS}, likelihood="poisson"),
    "default_classes": default(questions.GRADE, x=questions.SALES, categorical=None),
    "default_encoded": default(questions.PRICE.round(3), x=questions.SALES, categorical=None),
    "forecast": forecast(SOLD, hidden=(3,), steps=100),
    "forecast_classes": forecast(_row / 100 + _noise > 1.5, hidden=(3,), steps=100),
    "forecast_default": forecast(SOLD, effort=0.05, splits=jm.time_folds(300, 1)),
    "search": searched(Y),
    "posterior": sampled(Y, x=X),
    "posterior_table": sampled(YES, relevance=True),
    "from_format_1": calls_of(converted, NEW)(Y, path="v1/more/numbers.npz"),
    "from_format_2": calls_of(converted, questions.SALES)(
        questions.PRICE, path="v2/more/encoded_numbers.npz"
    ),
}
# What `load` needs again, by the name of the file.
OWN_CODE = {
    "own_likelihood": {"likelihood": questions.Absolute(0.5)},
    "own_activation": {"activation": questions.bump},
    "own_model": {"like": questions.make_wave},
    "stack_of_models": {"like": questions.make_wave},
    "run_own_model": {"like": questions.make_wave},
}


def new_rows(x):
    """Three rows as they are, and three with far or late values, new levels and gaps."""
    if not isinstance(x, pd.DataFrame):
        return questions.NEAR_AND_FAR[[0, 1, 2, 4, 5, 6]]
    changed = {
        "a": [0.1, 2.5, 6.0],
        "size": [-2, 1.5, 4],
        "gappy": [np.nan, 0.0, 1.0],
        "wörd": ["UP ", "new", None],
        "shop": ["shop 1", "new", None],
        "date": pd.to_datetime(["2023-10-01", "2024-06-02", "2026-01-04"]),
    }
    return pd.concat([x[:3], x[3:6].assign(**{k: v for k, v in changed.items() if k in x})])


def ensemble_questions(name, result):
    """Each is a function without arguments. `expected.json` has those that apply."""
    call, model = ENSEMBLES[name], result.model if name == "search" else result
    new, y, scores = new_rows(call.x), np.asarray(call.y)[:6], model.out_of_fold
    by_row = {key: values[:6] for key, values in call.by_row.items()}
    marks = {key: values for key, values in by_row.items() if key != "censored"}
    shifts = {key: values for key, values in marks.items() if key != "trials"}
    shifts |= {"exposure": YEARS[:6]} if name == "named_columns" else {}
    figures = "score error constant_score constant_error coverage flatters optimism"

    def importance():
        weights = call.options.get("sample_weight") if name != "named_columns" else None
        found = jm.importance(
            result, call.x, call.y, repeats=1, sample_weight=weights, **call.by_row
        )
        return found.values, found.out_of_fold

    def as_function():
        with jax.enable_x64(bool({"day", "date"} & set(model.columns))):  # for their seconds
            return np.asarray(jax.jit(jm.as_function(result))(model.encode(new), **shifts))

    return {
        "summary": lambda: str(result),
        "parts": lambda: (len(model), model.columns, model.classes, model.weights[:6]),
        "encode": lambda: model.encode(new),
        "codes": lambda: [(key, *codes.items()) for key, codes in model.codes.items()],
        "predict": lambda: jm.predict(result, new, **marks),
        "predict_one": lambda: jm.predict(result, new[:1], **{k: v[:1] for k, v in marks.items()}),
        "predict_proba": lambda: jm.predict_proba(result, new, **shifts),
        "predict_members": lambda: jm.predict_members(result, new, **marks)[:4],
        "interval": lambda: jm.interval(result, new, 0.8, **marks),
        "quantile": lambda: jm.quantile(result, new, [0.03, 0.5], **marks),
        "log_prob": lambda: jm.log_prob(result, new, y, **by_row),
        "uncertainty": lambda: attributes("noise disagreement")(
            jm.uncertainty(result, new, **marks)
        ),
        "sample": lambda: jm.sample(result, new, 2, key=7, **marks),
        "as_function": as_function,
        "out_of_fold": lambda: attributes(figures)(scores),
        "checks": lambda: attributes("below total auc average_precision warnings")(scores),
        "rows": lambda: (scores.predictions[-6:], scores.log_prob[-6:]),
        "compare": lambda: attributes("difference rows groups")(jm.compare(result, result)),
        "importance": importance,
        "coefficients": lambda: [*model.coefficients.items(), *model.standard_errors.items()],
        "run": lambda: attributes("status steps_taken best_step best_score")(model.run),
        "diagnostics": lambda: attributes("r_hat effective_size divergences")(model.diagnostics),
        "relevance": lambda: list(model.relevance.items()),
        "table": lambda: (result.table, result.best),
    }


# By the name of the run: its optimiser and its options.
RUNS = {
    "run_gradient_descent": (jm.gradient_descent(0.1), {"record": [0, 2, 5]}),
    "run_adam": (jm.adam(0.05), {"splits": FOLDS, "stopping": jm.Stopping(patience=3)}),
    "run_minibatch": (jm.adam(questions.decay), {"splits": FOLDS, "batch_size": 16}),
    "run_conjugate_gradient": (jm.conjugate_gradient(), {"penalty": 0.1}),
    "run_bfgs": (jm.bfgs(), {"penalty": 0.1}),
    "run_lbfgs": (jm.lbfgs(memory=3), {"penalty": (0.01, jm.per_member([0.1, 0.2, 0.3, 0.4]))}),
    "run_newton": (jm.newton(), {"penalty": 0.1}),
    "run_levenberg_marquardt": (jm.levenberg_marquardt(), {"penalty": 0.1}),
    "run_optax": (optax.sgd(0.1, momentum=0.9), {}),
    "run_holdout": (jm.adam(0.05), {}),
    "run_bootstrap": (jm.adam(0.05), {"splits": old_splits("bootstrap")}),
    "run_time_folds": (jm.adam(0.05), {"splits": old_splits("time_folds")}),
    "run_weighted": (jm.adam(0.05), {"sample_weight": WEIGHTS[:100], "offset": X[:, 0] / 2}),
    "run_widths": (jm.adam(0.05), {}),
    "run_own_model": (jm.adam(0.05), {}),
}


def train(name, nets, steps, **more):
    optimizer, options = RUNS[name]
    return jm.train(nets, X, Y, "gaussian", optimizer, steps=steps, **options | more)


def checkpointed(path):
    return train("run_minibatch", jm.load(FILES / "v3" / "stack.npz"), 20, checkpoint=path)


def of_run(run):
    figures = attributes("status steps_taken best_step best_score last_score")(run)
    history = attributes("steps estimation validation")(run.history)
    return outputs_of(run.last), outputs_of(run.best), figures, history


def run_questions(name, run):
    def further():
        more = {"record": None, "splits": run.splits}
        return of_run(train(name, run, 3, **more))

    def of_splits():
        return [side @ np.cos(ROW) for side in (run.splits.estimation, run.splits.validation)]

    return {
        "summary": lambda: str(run),
        "state": lambda: of_run(run),
        "recorded": lambda: run.history.networks.weights,
        "splits": of_splits,
        "further": further,
    }


def of_network(net):
    return outputs_of(net), repr(net)


def of_older_run(run, **options):
    return outputs_of(jm.train(run, *jm.noisy_sine(0), "gaussian", steps=3, **options).last)


EFFECT = attributes("column grid mean lower upper coverage labels")
# By the name of the file: networks, and the other results.
RESULTS = {
    "network": of_network,
    "float64": lambda net: (of_network(net), net.weights[0].dtype.name),
    "bfloat16": lambda net: (net.weights, net.weights[0].dtype.name),
    "stack": of_network,
    "stack_of_widths": lambda nets: (outputs_of(nets), [net.sizes for net in nets]),
    "stack_of_models": lambda nets: (outputs_of(nets), nets.params),
    "run_of_one": of_run,
    "run_of_stream": of_run,
    "run_from_format_1": partial(of_older_run, optimizer=jm.adam(questions.decay), splits=FOLDS),
    "run_from_format_2": partial(of_older_run, optimizer=jm.adam(), splits=FOLDS),
    "laplace": lambda found: (
        attributes("log_evidence copies share mass")(found),
        outputs_of(found.networks),
        found.variance(X[:4]),
    ),
    "optima": lambda found: (
        attributes("objective count live_units kind function of_start index way_down")(found),
        attributes("eigenvalues lowest_unlisted share chance_of_new")(found),
        outputs_of(found.networks),
        str(found),
    ),
    "path": lambda path: (
        attributes("objective position straight is_saddle")(path),
        outputs_of(path.saddle),
    ),
    "transitions": lambda graph: (
        attributes("minimum_objective saddle_objective edges of_optimum finished passes")(graph),
        outputs_of(graph.minima),
        str(graph),
    ),
    "effect": lambda effect: (EFFECT(effect), str(effect)),
    "effect_of_levels": lambda effect: (EFFECT(effect), str(effect)),
    "comparison": lambda found: (attributes("difference standard_error rows")(found), str(found)),
}

# By the key in the pickled dict of what `save` does not take.
_SHARED = """jax_network own_activation model history splits stopping status per_member gaussian
gaussian_sd student_t heteroscedastic bernoulli categorical poisson gamma negative_binomial
own_likelihood own_subclass gradient_descent adam scheduled conjugate_gradient bfgs lbfgs newton
levenberg_marquardt out_of_fold uncertainty backprop symmetry plane straight_path"""
PICKLED = {name: questions.PICKLED[name] for name in _SHARED.split()} | {
    "weibull": nll_of(np.exp(Y)),
    "binomial": nll_of(ROW % 6),
    "ordinal": lambda likelihood: jm.nll(fixed_network(2), X, ROW % 3, likelihood),
    "prior": attributes("weights biases shape noise noise_shape reach"),
    "importance": lambda found: (
        attributes("columns values standard_error out_of_fold")(found),
        str(found),
    ),
    "explanation": lambda found: (
        attributes("columns values standard_error base")(found),
        str(found),
    ),
    "interaction": attributes("columns grids mean lower upper coverage labels"),
    "interrupted": lambda error: (of_run(error.run), jm.predict(error.ensemble, X[:4])),
    "regressor": lambda found: (found.predict(new_rows(FEW)), found.score(FEW, MEASURED)),
    "default_regressor": lambda found: (found.predict(new_rows(FEW)), str(found.ensemble_)),
    "classifier": lambda found: (
        found.classes_,
        found.predict(new_rows(FEW)),
        found.predict_proba(new_rows(FEW)),
    ),
}


def questions_for(name, result):
    if name in ENSEMBLES:
        return ensemble_questions(name, result)
    if name in RUNS:
        return run_questions(name, result)
    return {"all": partial(RESULTS[name], result)}


def opened(file):
    """`file` is `name.npz`, `name.rows.npz` or `name.pickle`."""
    path = FILES / "v3" / file
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return jm.load(path, **OWN_CODE.get(file.split(".")[0], {}))


def as_lists(answer):
    """The leaves of an answer, as JSON holds them: nested lists of floats or of text."""
    leaves = map(np.asarray, jax.tree.leaves(answer))
    return [a.astype(str if a.dtype.kind in "OUM" else float).tolist() for a in leaves]

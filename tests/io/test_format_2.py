"""The files that format 2 was released with, and what they answered then. Never regenerate them."""

import json
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import questions
from released import ROW, TABLE, X, Y, numbers
from support import ROOT, assert_close, may_learn_nothing, stops_short

import jaxmlp as jm

pytestmark = pytest.mark.usefixtures("unoptimised")
FILES = ROOT / "tests" / "files" / "v2"
POLICIES = TABLE.assign(shop=[f"shop {row % 40}" for row in ROW], years=1 + ROW % 3 / 2)
NEW = POLICIES[:8].assign(x=2 * POLICIES.x[:8])


def wave(params, x):
    return params["height"] * jnp.sin(x @ params["w"])


def make(key=None, inputs=1, outputs=1):
    return jm.Model(wave, {"height": jnp.ones(()), "w": jnp.ones((inputs, outputs))})


def of_numbers(model, x, y):
    return jm.predict(model, x), jm.interval(model, x), jm.log_prob(model, x, y)


QUESTIONS = {
    "default": lambda model: of_numbers(model, NEW, Y[:8]),
    "claims": lambda model: (of_numbers(model, NEW, ROW[:8]), jm.compare(model, model).rows),
    "model": lambda model: of_numbers(model, X[:8], Y[:8]),
    "posterior": lambda post: (
        of_numbers(post, X[:8], Y[:8]),
        post.diagnostics.r_hat,
        list(post.relevance.values()),
    ),
    "run": lambda run: jm.train(run, X, Y, "gaussian", jm.adam(), steps=10).last,
    "laplace": lambda lap: (lap.log_evidence, lap.variance(X[:8])),
    "effect": lambda effect: (effect.grid, effect.mean, effect.lower, effect.upper),
    "comparison": lambda found: (found.difference, found.standard_error),
    "optima": lambda optima: (optima.objective, optima.index, optima.way_down, optima.networks),
    "path": lambda path: (path.objective, path.saddle, path.is_saddle),
    "graph": lambda graph: (graph.passes, graph.edges, graph.minima),
}


def answers(name):
    result = jm.load(FILES / f"{name}.npz", like=make if name == "model" else None)
    return numbers(QUESTIONS[name](result))


@pytest.mark.parametrize("name", QUESTIONS)
def test_files_of_version_2_keep_opening(name):
    expected = json.loads((FILES / "expected.json").read_text())[name]
    assert_close(answers(name), np.array(expected), 1e-3)


MORE = json.loads((FILES / "more" / "expected.json").read_text())


def assert_old_answers(name, result):
    found = questions.ask_file(name, result)
    assert found.keys() == MORE[name].keys()
    for question, expected in MORE[name].items():
        np.testing.assert_allclose(numbers(found[question]), expected, 1e-3, 1e-4, err_msg=question)


@pytest.mark.parametrize(
    "name",
    [*questions.LIKELIHOODS, *questions.RUNS, "encoded_numbers", "encoded_classes", "own_model"],
)
@may_learn_nothing
@stops_short
def test_files_give_their_old_answers_and_can_be_saved_again(name, tmp_path):
    like = questions.make_wave if name == "own_model" else None
    result = jm.load(FILES / "more" / f"{name}.npz", like=like)
    assert_old_answers(name, result)
    jm.save(result, tmp_path / "again", rows=True)
    assert_old_answers(name, jm.load(tmp_path / "again", like=like))


@pytest.mark.parametrize("name", ["regressor", "classifier", "own_model"])
@pytest.mark.filterwarnings("ignore:.*(its pickle can give away|may be values of single rows)")
def test_pickles_give_their_old_answers_and_can_be_pickled_again(name):
    result = pickle.loads((FILES / "more" / f"{name}.pickle").read_bytes())
    assert_old_answers(name, result)
    assert_old_answers(name, pickle.loads(pickle.dumps(result)))

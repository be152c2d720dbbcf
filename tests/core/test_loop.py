"""The loop's own functions, whose state is a `Run`."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from support import assert_close, train_sine

import jaxmlp as jm
from jaxmlp.core.cases import one_split, weighted_cases
from jaxmlp.core.descent import Optimizer
from jaxmlp.core.problem import build_problem
from jaxmlp.core.train import BEFORE_START, advance, moving_part, start

pytestmark = pytest.mark.usefixtures("unoptimised")
X, Y = jm.noisy_sine(0)
NET = jm.init(0, (1, 3, 1), scale=1.0)


def problem_of(**settings):
    cases, weights = weighted_cases(NET, X, Y, jm.Gaussian(), None, None)
    data = one_split(NET, cases, weights, jm.holdout(0, 100))
    problem = build_problem(NET, data, jm.Gaussian(), jm.adam(), steps=40, batch_size=16)
    return replace(problem, **settings)


@jax.jit
def trained(problem):
    return advance(problem, start(problem, NET, 0), BEFORE_START, 40)


class TestStart(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_has_the_shapes_and_types_of_every_later_run(self):
        run = self.variant(start)(problem_of(), NET, 0)
        chex.assert_trees_all_equal(run.best, run.last, NET)
        chex.assert_trees_all_equal_shapes_and_dtypes(run, trained(problem_of()))


def test_a_run_is_the_carry_of_a_scan():
    problem = problem_of()

    def stretch(run, span):
        run = advance(problem, run, span[0], span[1])
        return run, run.steps_taken

    spans = np.array([[BEFORE_START, 10], [10, 30], [30, 40]])
    run, steps = jax.lax.scan(stretch, start(problem, NET, 0), spans)
    assert steps.tolist() == [10, 30, 40]
    assert_close(run, trained(problem), nan=True)


def test_steps_carry_only_what_they_change():
    run = start(problem_of(), NET, 0)
    changed = run.last, run._optimizer_state, run._cursor
    chex.assert_trees_all_equal(jax.tree.leaves(moving_part(run)), jax.tree.leaves(changed))


def test_listed_rows_and_an_own_end_change_no_step():
    plain = problem_of()
    rows = {
        f"{side}_rows": np.flatnonzero(getattr(plain, side))
        for side in ("estimation", "validation")
    }
    listed, whole = trained(problem_of(**rows, member_steps=20)), trained(plain)
    assert (listed.status, listed.steps_taken) == (jm.Status.OUT_OF_STEPS, 20)
    assert_close(listed.history.validation[:3], whole.history.validation[:3])


def test_a_subclass_is_all_that_an_optimiser_needs():
    class Descent(Optimizer):
        step_size: float
        name = "descent"

        def init(self, key, net):
            return ()

        def step(self, key, net, state, objective):
            return jax.tree.map(
                lambda w, g: w - self.step_size * g, net, objective.gradient(net)
            ), ()

    sizes = jm.per_member([0.1, 0.3] * 4)
    halfway = train_sine(8, Descent(sizes), steps=50)
    run = train_sine(halfway, Descent(sizes), steps=50)
    assert_close(run.last, train_sine(8, jm.gradient_descent(sizes)).last)

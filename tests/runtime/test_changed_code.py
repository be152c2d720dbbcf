"""Each call runs the user's code as it is at that call, and equal code shares its programs."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close, compilations, output_of, python

import jaxmlp as jm
from jaxmlp._util import programs
from jaxmlp._util.own_code import one_call, trace
from jaxmlp.core import AnyModel, Group, Optimizer, as_stack
from jaxmlp.ensemble.outputs import member_outputs

pytestmark = pytest.mark.usefixtures("unoptimised")

X, Y = jm.noisy_sine(0, 16)
X1 = X[:, 0]
ONES = np.ones(3, np.float32)
START = 0.5


def line(apply=lambda p, x: x @ p["w"]):
    return jm.Model(apply, {"w": jnp.full((1, 1), START)})


def slope(c=1.0, w=START):
    """Of the mean Gaussian loss of the outputs c w x."""
    return np.mean((c * w * X1 - Y) * c * X1)


def with_backward_factor(knob):
    same = jax.custom_vjp(lambda a: a)
    same.defvjp(lambda a: (a, None), lambda _, back: (knob.c * back,))
    return same


def with_tangent_factor(knob):
    same = jax.custom_jvp(lambda a: a)
    same.defjvps(lambda tangent, *_: knob.c * tangent)
    return same


def own_likelihood(knob):
    class Scaled(jm.Likelihood):
        def loss(self, f, y):
            return knob.c * (y - f) ** 2 / 2

    return Scaled()


def own_optimizer(knob):
    class Descent(Optimizer):
        def init(self, key, net):
            return ()

        def step(self, key, net, state, objective):
            return jax.tree.map(lambda w, g: w - knob.c * g, net, objective.gradient(net)), state

    return Descent()


def own_model_class(knob):
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class Line(AnyModel):
        w: jax.Array

        def outputs(self, x, key=None):
            return knob.c * self.w @ x

        def groups(self):
            return [Group(0, "weight")]

        @property
        def stack_shape(self):
            return self.w.shape[:-2]

    return Line(jnp.full((1, 1), START))


def through(function):
    return {"net": line(lambda p, x: function(x @ p["w"]))}


# For each kind of code: the arguments that read `knob.c`, and the first step that they should take.
KINDS = {
    "apply": (lambda knob: through(lambda f: knob.c * f), slope),
    "optax": (lambda knob: {"optimizer": optax.sgd(lambda _: knob.c)}, lambda c: c * slope()),
    "penalty": (
        lambda knob: {"penalty": lambda net: knob.c * net.params["w"].sum()},
        lambda c: slope() + c / len(X),
    ),
    "schedule": (
        lambda knob: {"optimizer": jm.gradient_descent(lambda _: knob.c)},
        lambda c: c * slope(),
    ),
    "likelihood": (lambda knob: {"likelihood": own_likelihood(knob)}, lambda c: c * slope()),
    "optimizer": (lambda knob: {"optimizer": own_optimizer(knob)}, lambda c: c * slope()),
    "model class": (lambda knob: {"net": own_model_class(knob)}, slope),
    "custom_vjp": (lambda knob: through(with_backward_factor(knob)), lambda c: c * slope()),
    "custom_jvp": (lambda knob: through(with_tangent_factor(knob)), lambda c: c * slope()),
}
QUICK = [("train", "apply"), ("train", "optax"), ("train_one", "custom_vjp")]
EVERY_KIND = [
    pytest.param(trainer, kind, marks=() if (trainer, kind) in QUICK else pytest.mark.slow)
    for trainer in ("train", "train_one", "train_stream")
    for kind in KINDS
    if trainer != "train_stream" or kind == "apply"
]


def one_step(trainer, net=line(), likelihood="gaussian", optimizer=None, **options):  # noqa: B008
    data = ([(X, Y)],) if trainer == "train_stream" else (X, Y)
    optimizer = optimizer or jm.gradient_descent(1.0)
    return getattr(jm, trainer)(net, *data, likelihood, optimizer, steps=1, **options)


def taken(run):
    return START - jax.tree.leaves(run.last)[0].item()


@pytest.fixture
def lowered():
    """Gets an entry for each program that is lowered, even if it then comes from a cache."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(("trainer", "kind"), EVERY_KIND)
def test_training_runs_changed_code_and_shares_equal_code(trainer, kind, lowered):
    make, expected = KINDS[kind]
    knob = SimpleNamespace(c=2.0)
    arguments = make(knob)
    for knob.c in (2.0, 3.0):
        assert_close(taken(one_step(trainer, **arguments)), expected(knob.c))
    assert lowered

    anew = make(SimpleNamespace(c=2.0))
    lowered.clear()
    run = one_step(trainer, **anew)
    assert not lowered
    assert_close(taken(run), expected(2.0))
    # The result must hold the caller's code, and not that which the program was made from.
    assert jax.tree.structure(run.last) == jax.tree.structure(anew.get("net", line()))


def test_train_one_is_differentiated_through_what_the_code_closes_over():
    knob = SimpleNamespace()
    arguments = KINDS["penalty"][0](knob)

    def weight(c):
        knob.c = c
        return one_step("train_one", **arguments).last.params["w"].sum()

    for _ in range(2):
        assert_close(jax.jit(jax.grad(weight))(2.0), -1 / len(X))


@pytest.mark.slow
def test_a_state_whose_class_is_defined_again_is_the_new_class():
    def make():
        class Count(NamedTuple):
            steps: jax.Array

        return optax.GradientTransformation(
            lambda _: Count(jnp.zeros(())),
            lambda gradient, state, _: (gradient, Count(state.steps + 1)),
        )

    for options in ({}, {"batch_size": len(X) - 1}):
        assert one_step("train", optimizer=make(), **options).steps_taken == 1


def test_a_fitted_model_predicts_alike_at_every_batch_size():
    factor = np.ones(1, np.float32)
    # With so many parameters, built-in code would predict one row by a program of its own.
    params = {"w": np.full((1, 1), START, np.float32), "spare": np.zeros(2**15, np.float32)}
    net = jm.Model(lambda p, x: factor * x @ p["w"], params)
    run = jm.train(net, X, Y, jm.Gaussian(1.0), jm.gradient_descent(1.0), steps=0)
    ensemble = jm.as_ensemble(run, X, Y)
    for factor[0] in (1.0, 3.0):
        for rows in (1, 3, 16):
            assert_close(jm.predict(ensemble, X[:rows]), factor * START * X1[:rows])


def test_the_fixed_arrays_and_the_outputs_are_those_of_the_code_now():
    knob = SimpleNamespace(frozen=False, outputs=1)

    def apply(p, x):
        w = jax.lax.stop_gradient(p["w"]) if knob.frozen else p["w"]
        return jnp.tile(x @ w, (1, knob.outputs))

    for knob.frozen, knob.outputs in ((False, 1), (True, 1), (True, 2)):
        y = np.tile(START * X, (1, knob.outputs))
        value = jm.objective(line(apply), X, y, "gaussian", 1.0)
        assert_close(value, 0 if knob.frozen else START**2)


def test_a_model_may_need_all_cases_at_once():
    net = line(lambda p, x: x @ p["w"] + Y[:, None])
    assert_close(jm.objective(net, X, Y, "gaussian"), np.sum((START * X1) ** 2) / 2)


def test_the_geometry_follows_an_activation():
    factor = np.ones(1, np.float32)
    net = jm.Network(([[1.0]], [[1.0]]), ([0.0], [0.0]), lambda a: factor * a)
    for factor[0] in (1.0, 2.0):
        assert_close(jm.hessian(net, X, Y, "gaussian")[1, 1], np.sum((factor * X1) ** 2))
        path = jm.straight_path(net, net, X, Y, "gaussian", points=2)
        assert_close(path.before[0], np.sum((factor * X1 - Y) ** 2) / 2)


@pytest.mark.slow
def test_aligning_compiles_nothing_for_a_new_activation():
    def align():
        net = jm.init(0, (1, 3, 1), activation=lambda a: jnp.sin(a))
        return [n.activation is net.activation for n in (jm.align(net, net), jm.canonicalize(net))]

    align()
    with compilations() as names:
        assert all(align())
    assert not names


@pytest.mark.slow
def test_optima_and_laplace_follow_a_penalty():
    def penalty(net):
        return strength * jnp.sum(net.params["w"] ** 2) / 2

    nets = jax.tree.map(lambda w: jnp.stack([w, -w]), line())
    for strength in (1.0, 30.0):
        precision = X1 @ X1 + strength
        optima = jm.find_optima(X, Y, "gaussian", starts=nets, penalty=penalty)
        assert_close(optima.networks.params["w"].item(), X1 @ Y / precision, 1e-3)
        approximation = jm.laplace(optima.networks[0], X, Y, "gaussian", penalty)
        assert_close(approximation.covariance.item(), 1 / precision)


@pytest.mark.slow
def test_fit_follows_a_penalty():
    def lasso(net):
        return strength * sum(jnp.abs(w).sum() for w in net.weights)

    errors = []
    for strength in (0.001, 1000.0):  # noqa: B007
        errors.append(jm.fit(*jm.noisy_sine(0), hidden=(3,), penalty=lasso).out_of_fold.error)
    assert errors[1] > 2 * errors[0]


def called_back(function):
    return lambda a: jax.pure_callback(function, jax.ShapeDtypeStruct(a.shape, a.dtype), a)


def with_second_derivative(c):
    inner = with_tangent_factor(SimpleNamespace(c=c))
    outer = jax.custom_jvp(lambda a: a)
    outer.defjvps(lambda tangent, _, a: tangent * inner(a))
    return outer


HIDDEN = {
    "last digit": lambda c: lambda a: a * (1 + c * 2.0**-23),
    "middle of an array": lambda c: lambda a: a[0] * np.insert(np.zeros(4000), 2000, c),
    "inner jit": lambda c: jax.jit(lambda a: a * (c * ONES)),
    "branch": lambda c: lambda a: jax.lax.cond(a[0] > 0, lambda: c * ONES, lambda: a),
    "key": lambda c: lambda a, key=jax.random.key(c): jax.random.normal(key),  # noqa: B008
    "callback": lambda c: called_back(lambda a: c * a),
    "backward rule": lambda c: with_backward_factor(SimpleNamespace(c=c)),
    "rule in a jit": lambda c: jax.jit(with_tangent_factor(SimpleNamespace(c=c))),
    "rule in a rule": with_second_derivative,
    "name of a result": lambda c: lambda a: {f"result {c}": a},
}


@pytest.mark.parametrize("make", HIDDEN.values(), ids=HIDDEN)
def test_a_digest_shows_what_the_text_of_a_jaxpr_does_not(make):
    first, again, other = (trace(make(c), ONES).digest for c in (1, 1, 2))
    assert first == again != other


@pytest.mark.slow
def test_a_digest_is_the_same_in_another_process():
    code = """
import jax, jaxmlp as jm, optax
from jaxmlp.core import Metrics, as_optimizer, update_trace
net = jm.init(0, (3, 4, 1), activation="relu")
print(update_trace(as_optimizer(optax.noisy_sgd(0.1, key=0)), net).digest)
print(Metrics((("a", lambda net: jm.nll(net, [[1, 2, 3]], [1], "bernoulli")),)).trace(net).digest)
"""
    assert output_of(python(code)) == output_of(python(code))


def called(function, a):
    return function(a)


def test_callbacks_that_look_alike_share_no_program():
    for scale in ([1.0], [2.0]):
        function = jax.tree_util.Partial(called_back(lambda a, own=scale: own[0] * a))
        assert_close(programs.call(called, function, ONES), scale * ONES)


def test_a_loop_within_one_call_traces_once():
    traces = []
    function = jax.tree_util.Partial(lambda a: traces.append(a) or -a)
    programs.call(called, function, ONES)
    traces.clear()
    with one_call():
        for _ in range(3):
            programs.call(called, function, ONES)
    assert len(traces) == 1


@pytest.mark.slow
def test_code_that_changes_during_a_call_spoils_no_later_call():
    knob = SimpleNamespace(c=5.0)
    net = line(lambda p, x: knob.c * x @ p["w"])

    def batches():
        yield X[:4], Y[:4]
        knob.c = 7.0
        assert_close(member_outputs(as_stack(net), X)[0], 7 * START * X)  # nor a call within it
        yield X, Y  # a longer batch needs a new program

    options = {"likelihood": "gaussian", "optimizer": jm.gradient_descent(1.0), "check_every": 1}
    jm.train_stream(net, batches(), **options)
    knob.c = 5.0
    assert_close(taken(jm.train_stream(net, [(X, Y)], **options)), slope(5.0))

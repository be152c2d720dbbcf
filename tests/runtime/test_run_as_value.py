"""However a run is cut up, joined, stored and continued, each member ends as if it were not."""

import collections
import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import assert_close, compilations, slow, stops_short, train_sine

import jaxmlp as jm

pytestmark = [pytest.mark.usefixtures("unoptimised"), stops_short]
X, Y = jm.noisy_sine(0, 32)
SPLITS = jm.folds(0, 32, 3)
MEMBERS = 4
SIZES = jm.per_member([0.02, 0.05, 0.1, 0.2])
METRICS = {"size": lambda net: {"in": net.weights[0][0], "out": jnp.sum(net.weights[1] ** 2)}}
OPTIMIZERS = {
    "gradient_descent": lambda: jm.gradient_descent(SIZES),
    "adam": lambda: jm.adam(SIZES),
    "schedule": lambda: jm.adam((lambda step: 0.1 / (1 + step / 20), SIZES)),
    "optax": lambda: optax.noisy_sgd(0.1, key=1),
    "schedule_free": lambda: optax.contrib.schedule_free_adamw(0.03),
    "from_optax": lambda: jm.from_optax(optax.adamw, learning_rate=0.03, weight_decay=SIZES),
    "conjugate_gradient": jm.conjugate_gradient,
    "bfgs": jm.bfgs,
    "lbfgs": jm.lbfgs,
    "newton": jm.newton,
    # It nears the minimum slowly, and rounding decides which of its last steps are accepted. That
    # moves the weights by the square root of the machine epsilon, so here it ends before those.
    "levenberg_marquardt": lambda: jm.levenberg_marquardt(tolerance=1e-5),
}
FOR_MINIBATCHES = list(OPTIMIZERS)[:6]
QUICK = [("adam", 5), ("lbfgs", None)]
CASES = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
    for case in [(name, None) for name in OPTIMIZERS] + [(name, 5) for name in FOR_MINIBATCHES]
]


def first_run(optimizer, batch_size, steps, members=MEMBERS):
    return jm.train(
        jm.init(0, (1, 2, 1), members=members, scale=1.0),
        X,
        Y,
        jm.Gaussian(0.3),
        OPTIMIZERS[optimizer](),
        steps=steps,
        penalty=jm.per_member([0.1, 0.3, 0.2, 1.0]),
        splits=SPLITS,
        stopping=jm.Stopping(patience=jm.per_member([10, 1000, 30, 1000])),
        batch_size=batch_size,
        key=7,
        metrics=METRICS,
    )


def outcome(run):
    fields = "best", "last", "status", "steps_taken", "best_step", "best_score", "last_score"
    return {name: getattr(run, name) for name in fields}


def assert_same_history(ours, theirs):
    """At the steps that both have an entry for. Returns their number."""
    _, here, there = np.intersect1d(ours.steps, theirs.steps, return_indices=True)
    both = ~np.isnan(ours.estimation[here] + theirs.estimation[there])
    found, expected = (
        jax.tree.map(lambda a, i=slots[both]: a[i], (h.validation, h.objective, h.metrics))
        for h, slots in ((ours, here), (theirs, there))
    )
    assert_close(found, expected, 1e-8)
    return both.sum()


@jax.jit
def each_goes_on(run, steps):
    return jax.vmap(lambda member, n: jm.train_one(member, X, Y, steps=n))(run, steps)


@pytest.mark.parametrize(("optimizer", "batch_size"), CASES)
@jax.enable_x64(True)
def test_any_sequence_gives_what_an_unbroken_run_gives(optimizer, batch_size, tmp_path):
    rng = np.random.default_rng([len(optimizer), batch_size or 0])
    # Every run keeps four members, so that all share their programs.
    run, origins, allowed = first_run(optimizer, batch_size, 13), np.arange(4), np.full(4, 13)
    earlier, is_pure_once = [(run, origins, allowed)], False
    for action in [*rng.permutation(["train", "slice", "stack", "save", "replace"] * 2), "pure"]:
        steps = rng.integers(0, 25, MEMBERS) if rng.integers(2) else np.full(4, rng.integers(25))
        if action == "slice":
            index = rng.integers(MEMBERS, size=MEMBERS)
            run, origins, allowed = run[index], origins[index], allowed[index]
        elif action == "stack":
            other, more_origins, more_allowed = earlier[rng.integers(len(earlier))]
            run = jm.stack([run[0], other[2:], run[1:2]])
            origins = np.r_[origins[0], more_origins[2:], origins[1]]
            allowed = np.r_[allowed[0], more_allowed[2:], allowed[1]]
        elif action == "replace":
            run = run.replace(last=jax.tree.map(np.array, run.last))
        elif action == "save":
            jm.save(run, tmp_path / "run")
            again = {"metrics": METRICS}
            if optimizer in ("optax", "schedule_free"):
                again["optimizer"] = OPTIMIZERS[optimizer]()
            elif optimizer == "schedule":
                own = jm.per_member(SIZES.values[origins])
                again["optimizer"] = jm.adam((OPTIMIZERS[optimizer]().step_size[0], own))
            run = jm.train(jm.load(tmp_path / "run"), X, Y, steps=jm.per_member(steps), **again)
        elif action == "train":
            run = jm.train(run, X, Y, steps=jm.per_member(steps))
        else:
            run = each_goes_on(run, steps)
            run = jm.train(run, X, Y, steps=jm.per_member(steps))
            steps, is_pure_once = 2 * steps, True
        allowed = allowed + steps * (action in ("save", "train", "pure"))
        earlier.append((run, origins, allowed))

    assert is_pure_once
    for member, origin, steps in zip(run, origins, allowed):
        whole = first_run(optimizer, batch_size, int(steps))[origin]
        assert_close(outcome(member), outcome(whole), 1e-8)
        assert assert_same_history(member.history, whole.history) >= 2


@jax.enable_x64(True)
def test_a_best_step_between_two_checks_is_reported_but_does_not_outlast_a_longer_run():
    # The output passes 0.66, which suits the validation cases, at step 13.
    y, early = np.r_[np.ones(16), np.full(16, 0.66)], np.arange(32) < 16
    arguments = np.zeros(32), y, "gaussian", jm.gradient_descent(0.08)
    options = {"splits": jm.Splits(early, ~early), "stopping": None}
    short = jm.train_one(jm.init(0, (1, 1), scale=0.0), *arguments, steps=13, **options)
    assert (short.best_step, short.best_score) == (13, short.last_score)
    assert_close(short.best.biases[0], [1 - 0.92**13], 1e-12)
    longer = jm.train_one(short, *arguments[:2], steps=27)
    assert longer.best_step == 10
    assert_close(longer.best.biases[0], [1 - 0.92**10], 1e-12)


def test_a_run_is_the_carry_of_a_scan_in_which_a_traced_index_selects_members():
    nets, rates = jm.init(0, (1, 2, 1), members=4, scale=1.0), jnp.asarray(SIZES.values)
    options = {"splits": SPLITS[0], "stopping": None, "record": np.arange(0, 61, 20)}

    def first(net, rate):
        return jm.train_one(net, X, Y, "gaussian", jm.adam(rate), steps=20, **options)

    def more(member, rate):
        return jm.train_one(member, X, Y, optimizer=jm.adam(rate), steps=20)

    def generation(run, order):
        return jax.vmap(more)(run[order], rates), None

    orders = jnp.array([[3, 2, 1, 0], [1, 1, 0, 0]])
    pure = jax.jit(lambda: jax.lax.scan(generation, jax.vmap(first)(nets, rates), orders)[0])()
    options["record"] = [0, 20]
    run = jm.train(nets, X, Y, "gaussian", jm.adam(SIZES), steps=20, **options)
    for last, order in zip((40, 60), np.asarray(orders)):
        run = jm.train(run[order], X, Y, optimizer=jm.adam(SIZES), steps=20, record=[last])
    assert_close(outcome(pure), outcome(run), 1e-4)
    for series in ("validation", "objective", "networks"):
        assert_close(getattr(pure.history, series), getattr(run.history, series), 1e-4)


def test_under_train_one_the_history_keeps_its_length_and_spans_the_run():
    run = jm.train_one(jm.init(0, (1, 2, 1)), X, Y, "gaussian", jm.adam(), steps=50)
    whole = jm.train_one(
        jm.init(0, (1, 2, 1)), X, Y, "gaussian", jm.adam(), steps=1050, record=range(0, 1051, 10)
    )
    with compilations() as names:
        for _ in range(20):
            run = jm.train_one(run, X, Y, steps=50)
    assert len(names) < 8
    steps = np.asarray(run.history.steps)
    assert (len(steps), steps[0], steps[-1]) == (6, 0, 1050)
    assert (np.diff(steps) > 0).all() and steps[2] <= 100 <= steps[-2]
    assert_close(run.history.objective, whole.history.objective[steps // 10], 1e-3)


@jax.enable_x64(True)
def test_a_derivative_passes_through_going_on():
    def loss(rate, first_steps):
        net = jm.init(0, (1, 2, 1), scale=1.0)
        run = jm.train_one(net, X, Y, "gaussian", jm.adam(rate), steps=first_steps)
        run = jm.train_one(run, X, Y, steps=200 - first_steps) if first_steps < 200 else run
        return jm.nll(run.last, X, Y, "gaussian")

    assert_close(jax.grad(loss)(0.01, 33), jax.grad(loss)(0.01, 200), 1e-8)


@pytest.mark.parametrize("optimizer", [jm.adam(), slow(jm.bfgs())])
@jax.enable_x64(True)
def test_runs_of_different_widths_stack_and_go_on(optimizer):
    def trained(width, steps):
        nets = jm.init(width, (1, width, 1), members=2, scale=1.0)
        return jm.train(nets, X, Y, "gaussian", optimizer, steps=steps, penalty=0.1)

    both = jm.train(jm.stack([trained(2, 10), trained(3, 10)]), X, Y, steps=10)
    assert both.table["width"].tolist() == [2, 2, 3, 3]
    assert_close((both.last[:2], both.last[2:]), (trained(2, 20).last, trained(3, 20).last), 1e-8)


def test_models_stack_whatever_their_axes_and_widths():
    one, two = jm.init(0, (1, 3, 1)), jm.init(1, (1, 5, 1), members=2)
    joined = jm.stack([one, two, jm.stack([one])])
    assert_close(tuple(joined), (one, *two, one), 0)

    def make(slope):
        return jm.Model(lambda p, x: slope * x * p["w"], {"w": jnp.ones(1)})

    assert len(jm.stack([make(2.0), make(2.0)])) == 2
    for bad in ([make(2.0), make(3.0)], [one, jm.init(0, (2, 3, 1))], [one, make(2.0)]):
        with pytest.raises(ValueError, match="cannot be stacked"):
            jm.stack(bad)
    with pytest.raises(TypeError, match="stack takes"):
        jm.stack([])


@pytest.mark.parametrize(
    ("other", "name"),
    [
        ({"optimizer": jm.adam()}, "optimizer"),
        ({"likelihood": jm.StudentT()}, "likelihood"),
        ({"splits": jm.folds(0, 100, 4)}, "splits"),
        ({"check_every": 7}, "check_every"),
        ({"penalty": lambda net: 0.0}, "penalty"),
    ],
)
def test_runs_that_cannot_be_stacked_say_why(other, name):
    with pytest.raises(ValueError, match=f"cannot be stacked.*{name}"):
        jm.stack([train_sine(steps=0), train_sine(steps=0, **other)])


@pytest.mark.slow
def test_other_weights_go_on_with_the_optimisers_state_even_if_the_member_had_ended():
    x, y = jm.noisy_sine(0)
    run = train_sine(8, jm.adam(), steps=20)
    others = jax.tree.map(lambda w: w[::-1], run.last)
    further = jm.train(run.replace(last=others), x, y, steps=1)

    def by_hand(start, other):
        def step(net, state):
            updates, state = adam.update(jax.grad(jm.objective)(net, x, y, "gaussian"), state)
            return optax.apply_updates(net, updates), state

        adam = optax.adam(0.01)
        carry = jax.lax.fori_loop(0, 20, lambda _, c: step(*c), (start, adam.init(start)))
        return step(other, carry[1])[0]

    starts = jm.init(0, (1, 3, 1), members=8, scale=1.0)
    assert_close(further.last, jax.vmap(by_hand)(starts, others), 1e-4)

    ended = train_sine(8, jm.bfgs(), penalty=0.01, steps=5000)
    moved = jax.tree.map(lambda w: np.r_[w[:4], w[4:] * 1.1], ended.last)
    again = jm.train(ended.replace(last=moved), x, y)
    assert ((again.steps_taken > ended.steps_taken) == (np.arange(8) >= 4)).all()
    assert (again.status == jm.Status.CONVERGED).all()
    with pytest.raises(ValueError, match="last must be like"):
        run.replace(last=run.last[:2])


def test_another_stopping_rule_lets_stopped_members_go_on():
    x, y = jm.noisy_sine(0)
    options = {"splits": jm.folds(0, 100, 4), "stopping": jm.Stopping(patience=0)}
    with pytest.warns(match="stopping=None"):
        run = train_sine(8, jm.gradient_descent((0.0, 0.0)), **options)
        assert (jm.train(run, x, y, steps=50).steps_taken == 10).all()
    assert "stopping=None" in str(run)
    assert (jm.train(run, x, y, steps=50, stopping=None).steps_taken == 60).all()


def test_other_data_than_the_splits_are_for_are_refused():
    (x, y), splits, order = jm.noisy_sine(0), jm.folds(0, 100, 4), np.r_[1, 0, 2:100]
    run = train_sine(splits=splits)
    pure = jm.train_one(run[0], x, y, steps=10)
    for call in (
        lambda: jm.train(run, x[order], y[order]),
        lambda: jm.train(run[2:], x[:90], y[:90]),
        lambda: jm.train_one(run[0], x, -y),
        lambda: jm.as_ensemble(run, x[order], y[order]),
        lambda: jm.as_ensemble(pure, -x, y),
    ):
        with pytest.raises(ValueError, match="splits are for other data"):
            call()
    assert (jm.train(run, x, -y, splits=splits, steps=100).steps_taken == 100).all()
    same = jnp.asarray(x), y.tolist()
    assert jm.train_one(pure, *same, steps=10).steps_taken == 120


def test_weights_and_offsets_stay_but_reach_a_file_only_with_rows(tmp_path):
    x, y = jm.noisy_sine(0)
    weights = jm.per_member(np.random.default_rng(0).uniform(size=(2, 100)), [0, 1] * 4)
    options = {"sample_weight": weights, "offset": x[:, 0]}
    run, whole = (train_sine(steps=steps, **options) for steps in (10, 20))
    jm.save(run, tmp_path / "whole", rows=True)
    for held in (run, jm.load(tmp_path / "whole"), pickle.loads(pickle.dumps(run))):
        assert_close(jm.train(held[::-1], x, y, steps=10).last, whole.last[::-1])
    pure = jm.train_one(run[3], x, y, steps=10)
    assert pure.steps_taken == 20
    assert_close(pure.last, whole.last[3])

    jm.save(run, tmp_path / "run")
    with np.load(tmp_path / "run") as file:
        assert not [name for name in file if 100 in file[name].shape]
    with pytest.raises(ValueError, match="sample_weight= again"):
        jm.train(jm.load(tmp_path / "run"), x, y)
    assert (jm.train(jm.load(tmp_path / "run"), x, y, steps=10, **options).steps_taken == 20).all()


def test_own_code_stays_in_memory_and_is_asked_for_after_pickling():
    x, y = jm.noisy_sine(0)
    run, whole = (train_sine(8, optax.adam(0.01), steps=steps) for steps in (10, 20))
    assert_close(jm.train(copy.deepcopy(run), x, y, steps=10).last, whole.last)
    with pytest.raises(ValueError, match="optimizer= again"):
        jm.train(pickle.loads(pickle.dumps(run)), x, y)
    with pytest.raises(TypeError, match="optimizer="):
        jm.train(run.last, x, y, "gaussian")


def test_a_run_holds_no_tracer_that_a_function_closed_over():
    def member(strength):
        def penalty(net):
            return strength * jnp.sum(net.weights[0] ** 2)

        net = jm.init(0, (1, 2, 1))
        return jm.train_one(net, X, Y, "gaussian", jm.adam(), penalty=penalty, steps=10)

    run = jax.vmap(member)(jnp.array([0.1, 1.0]))
    with pytest.raises(ValueError, match="penalty= again"):
        jm.train(run, X, Y)


def test_members_of_an_own_likelihood_are_saved_with_their_numbers(tmp_path):
    class Scaled(jm.Likelihood):
        factor: float

        def loss(self, f, y):
            return self.factor * (f - y) ** 2

    x, y = jm.noisy_sine(0)
    likelihood = Scaled(jm.per_member(np.linspace(0.1, 0.8, 8)))
    run, whole = (train_sine(likelihood=likelihood, steps=steps) for steps in (10, 20))
    jm.save(run[::-1], tmp_path / "run")
    further = jm.train(jm.load(tmp_path / "run", likelihood=likelihood), x, y, steps=10)
    assert_close((further.last, further.steps_taken), (whole.last[::-1], whole.steps_taken))
    with pytest.raises(ValueError, match=r"likelihood\.factor differs by member"):
        jm.as_ensemble(run, x, y)


@jax.enable_x64(True)
def test_in_float64_the_least_change_of_the_data_is_another_objective():
    run = jm.train(jm.init(0, (1, 1)), X, Y, "gaussian", jm.newton(tolerance=1e-14))
    for further in (jm.train(run, X, Y + 1e-10), jm.train_one(run[0], X, jnp.array(Y + 1e-10))):
        assert_close(1e10 * (further.last.biases[0] - run.last.biases[0]).item(), 1, 1e-3)
    assert jm.train_one(run[0], jnp.array(X), jnp.array(Y)).steps_taken == run.steps_taken[0]


def test_other_rows_and_splits_are_refused_under_vmap_and_for_kept_weights():
    (x, y), splits = jm.noisy_sine(0), jm.folds(0, 100, 4)
    run, weighted = train_sine(splits=splits), train_sine(sample_weight=np.arange(100))
    with pytest.raises(ValueError, match="splits are for other data"):
        jax.vmap(lambda member: jm.train_one(member, x[::-1], y[::-1]))(run)
    with pytest.raises(ValueError, match="validate on cases that they have trained on"):
        jm.train_one(run[0], x, y, splits=splits[1])
    for rows in (slice(None, None, -1), slice(90)):
        for train, start in ((jm.train, weighted), (jm.train_one, weighted[0])):
            with pytest.raises(ValueError, match="sample_weight is for other data"):
                train(start, x[rows], y[rows])


def test_arithmetic_on_a_stack_of_several_widths_leaves_its_widths():
    run = train_sine(jm.init(0, (1, jm.per_member([1, 3] * 4), 1)), steps=0)
    moved = run.replace(last=jax.tree.map(lambda w: 0.3 * w + 0.1, run.last))
    for i in (0, 1):
        assert_close(moved.last[i], jax.tree.map(lambda w: 0.3 * w + 0.1, run.last[i]))
    assert_close(jm.apply(moved.last, X)[0], jm.apply(moved.last[0], X))
    assert run.replace(last=run.last[::-1]).table["width"].tolist() == [3, 1] * 4
    assert_close(run[0].replace(last=run.last[0]).last, run[0].last, 0)


def test_a_model_whose_code_has_changed_is_another_objective():
    slope = 1.0
    net = jm.Model(lambda p, x: slope * x * p["w"], {"w": jnp.ones(1)})
    run = jm.train(net, X, Y, "gaussian", jm.adam(), steps=10)
    assert jm.train(run, X, Y, steps=10).steps_taken == 20
    slope = 5.0
    assert jm.train(run, X, Y, steps=10).steps_taken == 10


def test_train_one_records_the_steps_that_it_is_given_or_says_that_it_cannot():
    x, y = jm.noisy_sine(0)
    run = train_sine(steps=30)[0]
    assert jm.train_one(run, x, y, steps=20, record=[35, 41]).history.steps.tolist() == [
        0,
        30,
        35,
        41,
    ]
    with pytest.raises(ValueError, match="record lists 5 steps"):
        jm.train_one(run, x, y, steps=20, record=range(40, 45))


@pytest.mark.slow
@jax.enable_x64(True)
def test_an_optimum_has_its_derivative_although_an_earlier_call_was_cut_short():
    def loss(penalty, steps):
        net = jm.init(0, (1, 2, 1), scale=1.0)
        run = jm.train_one(net, X, Y, "gaussian", jm.bfgs(), penalty=penalty, steps=steps)
        return jm.nll(jm.train_one(run, X, Y).last, X, Y, "gaussian")

    assert_close(jax.grad(loss)(0.01, 10), (loss(0.0101, 10) - loss(0.0099, 10)) / 2e-4, 1e-3)


def test_no_members_no_steps_and_no_such_member():
    x, y = jm.noisy_sine(0)
    run = train_sine(steps=20)
    none = run[run.status == jm.Status.DIVERGED]
    assert len(run[[]]) == len(none.table["status"]) == 0 and "Run" in repr(none)
    assert_close(jm.train(jm.stack([none, run]), x, y, steps=0), run, 0, nan=True)
    with pytest.raises(IndexError):
        run[jnp.array([0, 8])]


def test_a_full_batch_optimiser_goes_on_from_minibatches():
    run = jm.train(train_sine(batch_size=16, penalty=0.01), *jm.noisy_sine(0), optimizer=jm.bfgs())
    assert (run.status == jm.Status.CONVERGED).all() and (run.steps_taken > 100).all()


def test_any_container_of_a_metric_is_saved_and_goes_on_but_not_another_shape(tmp_path):
    x, y = jm.noisy_sine(0)
    pair = collections.namedtuple("Pair", "second first")
    metrics = {"both": lambda net: pair(net.biases[1], {2: 2.0, 10: 10.0})}
    run, whole = (train_sine(steps=steps, metrics=metrics) for steps in (10, 20))
    jm.save(run, tmp_path / "run")
    further = jm.train(jm.load(tmp_path / "run"), x, y, steps=10, metrics=metrics)
    assert_close(further.history.metrics, whole.history.metrics)
    with pytest.raises(ValueError, match=r"metrics\['both'\] has had results of another shape"):
        jm.train(run, x, y, metrics={"both": lambda net: net.biases[0]})

"""Runs the user's code on fixed numbers, to check it, and to know it again.

Code cannot be saved or compared, but its values can. They differ in rounding between devices, so a
fingerprint keeps them as numbers, and is compared with a tolerance. Files hold fingerprints: any
change to the numbers that are tried needs a new format. Built-in code is never run here.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import Array, Tree, holds_own_code, programs, trees
from jaxmlp.core import AnyModel, Likelihood, Penalty, model_trace, penalty_trace

# For each part of the code, (2, values): the values, and how far rounding may move each.
Fingerprint: TypeAlias = dict[str, np.ndarray]

CASES = 16  # enough to meet both sides of most kinks, and few enough for a large model
TOLERANCE = 1e-4  # relative: a thousand roundings in float32
NUDGE = 3e-6  # a relative change of the arguments, which shows where rounding is magnified
SAFETY = 5  # a value may move this many times as far as the nudge moved it, which is one trial
# Another way to write a formula may overflow at other places, but not at this share of them.
MOST_OVERFLOWS = 0.25
# An array below this share of a starting weight's size would hide the layers before it.
FAINT = 0.05
ANY_KEY = np.array([1, 2], np.uint32)


def differences(saved: Fingerprint, offered: Fingerprint) -> list[str]:
    """The names of the saved parts that `offered` lacks, or has other values for."""
    return [name for name in saved if name not in offered or not _agree(saved[name], offered[name])]


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    if one.shape != other.shape:
        return False
    finite = np.isfinite(one[0]), np.isfinite(other[0])
    both = finite[0] & finite[1]
    if np.sum(finite[0] != finite[1]) > MOST_OVERFLOWS * len(both):
        return False
    (values, slack), (others, other_slack) = one[:, both], other[:, both]
    return bool(np.all(abs(values - others) <= np.maximum(slack, other_slack)))


def with_slack(values: Array, nudged: Array) -> np.ndarray:
    """One part of a fingerprint, from values and from what they become after a nudge."""
    values, nudged = (np.ravel(np.asarray(a, float)) for a in (values, nudged))
    with np.errstate(invalid="ignore"):
        slack = TOLERANCE * _plus_median(values) + SAFETY * _plus_median(nudged - values)
    return np.stack([values, np.nan_to_num(slack, nan=np.inf, posinf=np.inf)])


def _plus_median(values: np.ndarray) -> np.ndarray:
    """Their sizes, with a typical one added: a value that is small by chance is no more exact."""
    finite = abs(values[np.isfinite(values)])
    return abs(values) + (np.median(finite) if len(finite) else 0.0)


def evaluate(function: Callable[..., Tree], *arguments: object, code: programs.Code = None) -> Tree:
    """Compiled, and in full precision: an accelerator would round products to three digits."""
    with jax.default_matmul_precision("highest"):
        return programs.call(function, *arguments, options=programs.UNOPTIMISED, code=code)


def fingerprint(
    function: Callable[..., dict[str, Array]], *arguments: object, code: programs.Code = None
) -> Fingerprint:
    """Of the named values that `function` returns. The arguments are pytrees of NumPy arrays."""
    rng = numbers()

    def nudge(leaf: np.ndarray) -> np.ndarray:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        return np.asarray(leaf * (1 + NUDGE * rng.uniform(-1, 1, leaf.shape)), leaf.dtype)

    try:
        values = evaluate(function, *arguments, code=code)
        nudged = evaluate(function, *jax.tree.map(nudge, arguments), code=code)
    except jax.errors.JaxRuntimeError:
        return {}  # code that checks its arguments as it runs may refuse made-up ones
    return {name: with_slack(values[name], nudged[name]) for name in values}


def numbers() -> np.random.RandomState:
    """Unlike a `Generator`, this gives the same numbers in every release of NumPy."""
    return np.random.RandomState(0)


def _usual_size(leaf: Array) -> float:
    return 1 / math.sqrt(max((1, *leaf.shape)))


def random_like(tree: Tree, rng: np.random.RandomState, factor: float = 1.0) -> Tree:
    """Numbers of both signs in the shapes of `tree`, `factor` times the size of first weights."""

    def draw(leaf: Array) -> np.ndarray:
        return np.asarray(factor * _usual_size(leaf) * rng.normal(size=leaf.shape), leaf.dtype)

    return jax.tree.map(draw, tree)


def first_member(nets: AnyModel) -> AnyModel:
    """With its real weights, but random ones for zeros, and for arrays that are faint or NaN."""
    stand_ins = random_like(nets.member_shapes(), numbers())

    def member(leaf: Array, stand_in: np.ndarray) -> np.ndarray:
        own = np.asarray(leaf).ravel()[: stand_in.size]
        shows = np.isfinite(own).all() and np.any(abs(own) > FAINT * _usual_size(stand_in))
        own = own.reshape(stand_in.shape) if shows else stand_in
        chosen = np.where(own == 0, stand_in, own)
        return chosen.astype(np.promote_types(chosen.dtype, np.float32))

    return jax.tree.map(member, nets, stand_ins)


def _signed_cases(rng: np.random.RandomState, shape: tuple[int, ...]) -> np.ndarray:
    """Cases last, from small to large. Every fourth is positive, for code that takes a log."""
    values = rng.normal(size=(*shape, CASES)) * np.geomspace(0.1, 50, CASES)
    values[..., ::4] = abs(values[..., ::4])
    return values


def of_model(nets: AnyModel, x: Array, in_training: bool = False) -> Fingerprint:
    """For inputs of the shape and type of `x`. Its values are not used, so none reach a file."""
    if not holds_own_code(nets):
        return {}
    net = first_member(nets)
    with trees.precision_of(net):
        inputs, dtype = _signed_cases(numbers(), x.shape[1:]), net.input_type(x)
        inputs = abs(inputs) if dtype.kind in "iu" else inputs  # integers may be indices
        key = ANY_KEY if in_training and net.is_random else None
        code = functools.partial(model_trace, net, x)
        return fingerprint(_model_values, net, inputs.astype(dtype), key, code=code)


def _model_values(net: AnyModel, x: Array, key: Array | None) -> dict[str, Array]:
    return {"model": net.outputs(x, key)}


def of_activation(activation: Callable[[Array], Array]) -> Fingerprint:
    sizes = np.geomspace(0.01, 100, 2 * CASES, dtype=np.float32)
    summed_inputs = np.stack([-sizes, sizes])
    return fingerprint(_activation_values, jax.tree_util.Partial(activation), summed_inputs)


def _activation_values(activation: Callable[[Array], Array], a: Array) -> dict[str, Array]:
    return {"activation": activation(a)}


def of_likelihood(
    likelihood: Likelihood, outputs: int, methods: Iterable[str] = ("loss", "constant")
) -> Fingerprint:
    if not holds_own_code(likelihood):
        return {}
    rng, targets = numbers(), likelihood.target_count(outputs)
    # Labels, counts, shares, and amounts of both signs, up to sizes that pass most thresholds.
    kinds = [
        rng.randint(2, size=(CASES, targets)),
        rng.poisson(2, size=(CASES, targets)),
        rng.uniform(size=(CASES, targets)),
        _signed_cases(rng, (targets,)).T,
        _signed_cases(rng, (targets,)).T * np.geomspace(1, 10_000, CASES)[:, None],
    ]
    y = np.concatenate(kinds)
    f = rng.uniform(-3, 3, (len(y), outputs))
    likelihood, f, y = jax.tree.map(lambda a: np.asarray(a, np.float32), (likelihood, f, y))
    return fingerprint(_likelihood_values(tuple(methods)), (likelihood, f), y.view(np.int32))


@functools.cache  # programs are looked up by function
def _likelihood_values(methods: tuple[str, ...]) -> Callable[..., dict[str, Array]]:
    def values(nudged: tuple[Likelihood, Array], bits: Array) -> dict[str, Array]:
        # The targets come as their bits, since a label or a count must not be nudged.
        likelihood, f = nudged
        y = jax.lax.bitcast_convert_type(bits, jnp.float32)
        takes: dict[str, Any] = {"constant": (y,), "mean": (f,), "variance": (f,)}
        return {
            f"likelihood.{name}": jax.vmap(getattr(likelihood, name))(*takes.get(name, (f, y)))
            for name in methods
        }

    return values


def of_penalty(penalty: Penalty, nets: AnyModel) -> Fingerprint:
    """At made-up weights, so that it holds for any part of a run, however far that has come."""
    if not holds_own_code(penalty):
        return {}
    rng, shapes = numbers(), nets.member_shapes()
    trials = [random_like(shapes, rng, factor) for factor in (0.1, 1.0, 10.0)]
    trials += [jax.tree.map(abs, trial) for trial in trials]
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *trials)
    with trees.precision_of(nets):
        return fingerprint(
            _penalty_values, penalty, stack, code=lambda: penalty_trace(penalty, nets)
        )


def _penalty_values(penalty: Penalty, nets: AnyModel) -> dict[str, Array]:
    return {"penalty": jax.vmap(penalty)(nets)}

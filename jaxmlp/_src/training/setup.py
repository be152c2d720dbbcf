"""From a user's arguments to a checked `Problem`, before anything compiles."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.keys import generator, key_words
from jaxmlp._src.base.types import Array, Key, Tree
from jaxmlp._src.model.cases import Cases, as_offset, as_targets
from jaxmlp._src.model.likelihoods import Likelihood, targets_for
from jaxmlp._src.model.network import (
    Network,
    as_inputs,
    check_stack_fits,
    from_flat,
    is_stack,
    layer_scales,
    parameter_count,
)
from jaxmlp._src.model.objective import per_layer
from jaxmlp._src.optimizers.first_order import as_optimizer
from jaxmlp._src.optimizers.optimizer import Optimizer
from jaxmlp._src.training.members import PerMember, is_per_member, varying
from jaxmlp._src.training.problem import Problem
from jaxmlp._src.training.run import NEVER, marks_for
from jaxmlp._src.training.splits import Splits
from jaxmlp._src.training.stopping import Limits, Stopping

Settings = tuple[Likelihood, Optimizer, Any]  # and the penalty

DENSE_LIMIT = 2_000  # parameters
VECTOR = 16  # cases are padded to whole vectors


def draw_starts(
    key: Key, sizes: tuple[int, ...], members: int, scale: Any, activation: Any, dtype: Any
) -> Network:
    """What `init` does, but with NumPy, which has nothing to compile."""
    check_stack_fits(sizes, members)
    flat = generator(key, "starts").uniform(-1, 1, (members, parameter_count(sizes)))
    return from_flat(flat.astype(dtype), sizes, layer_scales(scale, sizes), activation)


def as_stack(nets: Network, members: int = 1) -> Network:
    """A stack in NumPy arrays of one float type. One network becomes `members` copies."""
    stacked = is_stack(nets)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(nets)):
        raise TypeError("train runs on the host. Under jit, grad or vmap, use train_one.")
    if nets.weights[0].ndim > 3 or (stacked and len(nets) == 0):
        raise ValueError("nets must be one network, or a stack with one or more members.")
    dtype = np.result_type(np.float32, *(leaf.dtype for leaf in jax.tree.leaves(nets)))
    nets = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), nets)
    return nets if stacked else jax.tree.map(lambda leaf: np.repeat(leaf[None], members, 0), nets)


def _each(function: Callable[[np.ndarray], np.ndarray], data: Any) -> Any:
    """Apply a function of one data set to an array, or to each data set of a `per_member`."""
    if is_per_member(data):
        return PerMember(np.stack([function(values) for values in data.values]), data.index)
    return None if data is None else function(data)


def host_cases(
    sizes: tuple[int, ...], x: Any, y: Any, likelihood: Likelihood, offset: Any = None
) -> Cases:
    """Cases of the right shapes, in NumPy."""
    x = _each(lambda x: as_inputs(checks.numbers("x", x), sizes[0]), x)
    if (cases := case_count(x)) == 0:
        raise ValueError("x has no rows.")
    targets = targets_for(likelihood, sizes[-1])
    return Cases(
        x,
        _each(lambda y: as_targets(checks.numbers("y", y), cases, targets), y),
        _each(
            lambda o: as_offset(checks.numbers("offset", o), cases, sizes[-1], likelihood), offset
        ),
    )


def case_count(x: Any) -> int:
    return (x.values if is_per_member(x) else x).shape[-2]


def clean_cases(
    cases: Cases, used: np.ndarray, length: int, likelihood: Likelihood, outputs: int, dtype: Any
) -> Cases:
    """Cast, zero the unused rows, check the others, and pad to `length` rows."""

    def clean(name: str, values: np.ndarray) -> np.ndarray:
        padded = np.zeros((length, values.shape[1]), dtype)
        with np.errstate(over="ignore"):
            np.copyto(padded[: len(used)], values, where=used[:, None])
        mend = f"Replace it with a number that {np.dtype(dtype)} holds, or give that case weight 0."
        checks.finite(name, padded, mend)
        if name == "y":
            likelihood.check(values[used], outputs)
        return padded

    return Cases(*(_each(partial(clean, name), part) for name, part in cases._asdict().items()))


def checked_optimizer(optimizer: Any, net: Network, batch_size: int | None) -> Optimizer:
    optimizer = as_optimizer(optimizer).prepared(len(net.weights))
    if optimizer.converges and batch_size is not None:
        raise ValueError(
            f"{optimizer.name} needs the same cases at every step. Leave out batch_size, "
            "or use gradient_descent or adam for minibatches and streams."
        )
    if optimizer.dense and net.parameter_count > DENSE_LIMIT:
        raise ValueError(
            f"{optimizer.name} builds a parameters × parameters matrix, and this network has "
            f"{net.parameter_count:,} parameters (the limit is {DENSE_LIMIT:,}). "
            "Use L-BFGS: lbfgs()."
        )
    return optimizer


def limits_for(
    steps: int, check_every: int, stopping: Stopping | None, optimizer: Optimizer, validated: bool
) -> Limits:
    if stopping is not None and not isinstance(stopping, Stopping):
        raise TypeError(f"stopping must be a Stopping(...) or None, not {stopping!r}.")
    if not validated and stopping not in (None, Stopping()):
        raise ValueError("stopping needs validation cases. Pass some, or leave stopping out.")
    margin, patience = math.inf, NEVER
    if validated and stopping is not None:
        margin = stopping.margin
        patience = optimizer.patience if stopping.patience is None else stopping.patience
    steps, check_every = checks.count("steps", steps, 0), checks.count("check_every", check_every)
    return Limits(np.int32(steps), np.int32(check_every), np.float32(margin), np.int32(patience))


def batching(batch_size: int | None, check_every: int | None, cases: int) -> tuple[Any, int]:
    """The batch size, None for all cases; and the steps between checks, which read all cases."""
    if batch_size is not None and checks.count("batch_size", batch_size) < cases:
        size = int(batch_size)
        return size, max(10, -(-cases // size)) if check_every is None else check_every
    return None, 10 if check_every is None else check_every


def cast_settings(settings: Settings, members: int, dtype: Any) -> Settings:
    """Likelihood, step sizes and penalties as arrays of the network's float type."""
    for node in varying(settings):
        if node.values.ndim != 1:
            raise ValueError(
                "A per_member step size or penalty takes one number per member. "
                "For one per layer too, use a tuple of them."
            )
        checks.positive("Each per_member step size or penalty", node.values, or_zero=True)
    check_members(settings, members)
    return jax.tree.map(
        lambda node: (
            PerMember(node.values.astype(dtype), node.index)
            if is_per_member(node)
            else np.asarray(node, dtype)
        ),
        settings,
        is_leaf=is_per_member,
    )


def check_members(tree: Tree, members: int) -> None:
    for node in varying(tree):
        if len(node.index) != members:
            raise ValueError(
                f"A per_member gives values to {len(node.index):,} members, but there are "
                f"{members:,}. Give one value per member, or an index into the values."
            )


def padded_length(cases: int, batch_size: int | None) -> int:
    # With minibatches only the checks see the padding, so similar sizes can share a program.
    grain = VECTOR if batch_size is None else max(VECTOR, 2 ** (cases.bit_length() - 4))
    return grain * -(-cases // grain)


def weighted_data(
    cases: Cases,
    likelihood: Likelihood,
    outputs: int,
    splits: Splits | None,
    weights: np.ndarray,
    members: int,
    batch_size: int | None,
    dtype: Any,
) -> tuple[Cases, Any, Any]:
    """The `cases`, `estimation` and `validation` of a problem. `splits` is already checked."""
    length = padded_length(len(weights), batch_size)

    def padded(part: np.ndarray) -> np.ndarray:
        return np.pad((part * weights).astype(dtype), ((0, 0), (0, length - len(weights))))

    check_members(cases, members)
    if splits is None:
        cases = clean_cases(cases, weights > 0, length, likelihood, outputs, dtype)
        return cases, padded(np.ones((1, 1)))[0], np.zeros(length, dtype)

    if members < len(splits):
        raise ValueError(f"{len(splits)} splits need at least as many members, not {members}.")
    parts = [padded(splits.estimation), padded(splits.validation)]
    for part, given in zip(parts, (splits.estimation, splits.validation)):
        if (part.any(axis=1) != given.any(axis=1)).any():
            raise ValueError("sample_weight is zero for a whole side of a split. Use fewer folds.")
    used = (parts[0] + parts[1])[:, : len(weights)].max(axis=0) > 0
    split_of = np.arange(members, dtype=np.int32) % len(splits)
    cases = clean_cases(cases, used, length, likelihood, outputs, dtype)
    return cases, PerMember(parts[0], split_of), PerMember(parts[1], split_of)


def seed_of(key: Key) -> Array:
    words = key_words(key)
    return words[1] ^ (words[0] * np.array([0x9E3779B9], np.uint32))[0]


def network_problem(
    nets: Network,
    cases: Cases,
    likelihood: Likelihood,
    optimizer: Any,
    *,
    steps: int,
    penalty: Any = 0.0,
    splits: Splits | None = None,
    stopping: Stopping | None = None,
    weights: np.ndarray | None = None,
    batch_size: int | None = None,
    check_every: int | None = None,
    record: Any = None,
    key: Key = 0,
) -> Problem:
    """The problem of training a stack from `as_stack` on cases from `host_cases`."""
    dtype, count = trees.float_type(nets), case_count(cases.x)
    optimizer = checked_optimizer(optimizer, nets, batch_size)
    batch_size, check_every = batching(batch_size, check_every, count)
    limits = limits_for(steps, check_every, stopping, optimizer, splits is not None)
    penalty = per_layer("penalty", penalty, len(nets.weights))
    weights = np.ones(count) if weights is None else weights
    return Problem(
        *cast_settings((likelihood, optimizer, penalty), len(nets), dtype),
        *weighted_data(
            cases, likelihood, nets.sizes[-1], splits, weights, len(nets), batch_size, dtype
        ),
        limits=limits,
        marks=marks_for(record, 0, int(limits.steps), int(limits.check_every)),
        seed=seed_of(key),
        count=np.int32(count),
        batch_size=batch_size,
        record_params=record is not None,
    )

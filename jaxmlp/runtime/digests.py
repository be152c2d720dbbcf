"""How a saved run or a checkpoint knows its problem again.

What is given exactly, as data and settings are, goes into a digest. What is computed, and so
rounded, goes into a fingerprint: see probe.py.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import holds_own_code, own_code, trees
from jaxmlp.core import (
    AnyModel,
    Formulas,
    Problem,
    Run,
    first_value,
    is_per_member,
    moving_part,
)
from jaxmlp.runtime import probe
from jaxmlp.runtime.probe import Fingerprint
from jaxmlp.runtime.probe_optimizer import of_optimizer

START_TOLERANCE = 1e-5  # of an array's length: about a hundred roundings in float32


def objective_fingerprint(problem: Problem, nets: AnyModel) -> Fingerprint:
    """Of the likelihood and the penalty, where they are the user's."""
    parts = probe.of_penalty(problem.penalty, nets)
    if holds_own_code(problem.likelihood):
        with trees.precision_of(nets):
            outputs = nets.output_count(first_value(problem.cases.x))
        likelihood = jax.tree.map(first_value, problem.likelihood, is_leaf=is_per_member)
        parts |= probe.of_likelihood(likelihood, outputs)
    return parts


def call_digest(problem: Problem, run: Run) -> str:
    """With `call_fingerprint`, it covers all that decides where training ends."""
    whole_numbers = [leaf for leaf in jax.tree.leaves(moving_part(run)) if not _is_float(leaf)]
    structure = _structure_without_code((problem, run))
    metrics = problem.metrics.trace(run.best).digest
    progress = run.status, run.steps_taken, run._member
    return trees.fingerprint(structure + metrics, problem, whole_numbers, progress)


def _structure_without_code(tree: object) -> str:
    """The classes and static settings of `tree`, as text that is the same in every process."""

    def has_fingerprint(part: object) -> bool:
        return own_code.is_own(part) and (not isinstance(part, type) or issubclass(part, Formulas))

    parts = own_code.static_parts(jax.tree.structure(tree))
    text = " ".join("code" if has_fingerprint(part) else repr(part) for part in parts)
    return re.sub(r" at 0x\w+", "", text)


def call_fingerprint(problem: Problem, run: Run) -> Fingerprint:
    """Of all the user's code, and of where the members start."""
    nets = run.best
    return (
        _of_starts(run)
        | probe.of_model(nets, first_value(problem.cases.x), in_training=True)
        | objective_fingerprint(problem, nets)
        | of_optimizer(problem.optimizer, nets, int(problem.limits.steps))
    )


def _of_starts(run: Run) -> Fingerprint:
    """A random projection of each member's part of each array."""
    rng, parts = probe.numbers(), {}
    for name, leaf in trees.named(moving_part(run)).items():
        if _is_float(leaf) and leaf.size:
            rows = leaf.reshape(len(leaf), -1)
            direction = rng.normal(size=rows.shape[1])
            with np.errstate(all="ignore"):
                values = np.array([row.astype(float) @ direction for row in rows])
                lengths = np.array([np.linalg.norm(row.astype(float)) for row in rows])
            parts[f"starts.{name}"] = np.stack([values, START_TOLERANCE * lengths])
    return parts


def _is_float(leaf: np.ndarray) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.floating)

"""Digests, by which a saved run or a checkpoint knows its problem again."""

import re
from functools import partial

import jax
import numpy as np

from jaxmlp._src.base import programs, trees
from jaxmlp._src.base.members import each_value, first_value, is_per_member
from jaxmlp._src.base.state import State
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import Penalty
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.optimizers.identity import probe_schedules


def objective_digest(problem: Problem, nets: AnyModel, length: int | None = None) -> str:
    """Of the likelihood, the penalty, the data and the splits.

    Rows that no member uses count as zeros, and so does any padding up to `length`.
    """
    assert problem.unpadded is not None
    count, sides = int(problem.unpadded), (problem.estimation, problem.validation)
    weights = np.vstack([side.values if is_per_member(side) else side for side in sides])
    used = np.flatnonzero(weights[:, :count].any(axis=0))

    def used_rows(values: np.ndarray) -> np.ndarray:
        rows = np.zeros((length or count, *values.shape[1:]), values.dtype)
        rows[used] = values[used]
        return rows

    data = problem.cases, *sides
    data = jax.tree.map(partial(each_value, used_rows), data, is_leaf=is_per_member)
    likelihood = type(problem.likelihood).__name__, problem.likelihood
    return trees.fingerprint(likelihood, problem.penalty, data, _probe(problem.penalty, nets[0]))


def call_digest(problem: Problem, state: State) -> str:
    """Of all that decides where training ends. Functions are known by some of their values."""
    structure = re.sub(r" at 0x\w+", "", str(jax.tree.structure((problem, state))))
    probes = (
        probe_schedules(problem.optimizer),
        state.best.probe(first_value(problem.cases.x)),
        _probe(problem.penalty, state.best[0]),
    )
    return trees.fingerprint(structure, probes, problem, state.iterate, state.progress.status)


def _probe(penalty: Penalty, net: AnyModel) -> list[Array]:
    """A value of the user's function, if there is one."""
    if penalty.function is None:
        return []
    return [programs.call(Penalty.__call__, penalty, trees.patterned(net))]

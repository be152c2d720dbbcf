"""How formats 1 and 2 knew the user's code again: by fewer values, of which some were hashed."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import programs, trees
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import Penalty
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.models.model import Model
from jaxmlp._src.runtime.digests import objective_parts
from jaxmlp._src.storage.record_type import Fields
from jaxmlp._src.training.resume import ResumeState


@trees.register
@dataclass(frozen=True, eq=False)
class HashedResumeState(ResumeState):
    """It has no fingerprint. Its digest took in one value of the user's penalty."""

    def has_objective(self, problem: Problem, nets: AnyModel) -> bool:
        return self.digest == old_digest(problem, nets)


def old_digest(problem: Problem, nets: AnyModel, length: int | None = None) -> str:
    values = []
    if problem.penalty.function is not None:
        values.append(programs.call(Penalty.__call__, problem.penalty, trees.patterned(nets[0])))
    return trees.fingerprint(objective_parts(problem, length), values)


def old_values(value: Any, saved: Fields) -> list[np.ndarray]:
    """What the record of the user's code would hold as `values`, had it been made of `value`."""
    if saved["argument"] == "likelihood":
        return jax.tree.leaves(value)
    if saved["argument"] == "activation":
        return [np.asarray(value(jnp.linspace(-3, 3, 8, dtype=jnp.float32)))]
    if saved["inputs"] is None:
        return []
    with trees.precision_of(value), jax.default_matmul_precision("highest"):
        arguments = trees.patterned(value.placeholders(saved["inputs"], 3))
        return [np.asarray(programs.call(Model.plain_outputs, *arguments))]

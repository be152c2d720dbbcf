"""What only formats 1 and 2 have: their noise, and how they knew the user's code again."""

from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._src.base import checks, programs, trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.network import AnyModel
from jaxmlp._src.core.objective import Penalty
from jaxmlp._src.core.problem import Problem
from jaxmlp._src.core.run import Provenance, Run
from jaxmlp._src.likelihoods.adjustment import Adjustment
from jaxmlp._src.likelihoods.rescaled import Rescaled
from jaxmlp._src.likelihoods.student_t import StudentT
from jaxmlp._src.models.model import Model
from jaxmlp._src.optimizers.from_optax import Optax
from jaxmlp._src.runtime.digests import objective_parts
from jaxmlp._src.storage.record_type import Fields
from jaxmlp._src.training.resume import has_objective, kept_state, optimizer_identity


@trees.register
@dataclass(frozen=True, eq=False)
class StudentNoise(Adjustment):
    """log scale = slopes · (1, mean, mean², the noise networks' output), for each target."""

    slopes: np.ndarray  # (4, targets)
    bounds: np.ndarray  # (2, 4, targets), of those terms
    df: np.ndarray | None  # (targets,) of a Student's t; None for the likelihood's own shape
    spread: np.ndarray  # (targets,): 1 leaves the members where they are
    size_networks: Any = None  # one per split

    @property
    def networks(self) -> tuple[Any, ...]:
        return (self.size_networks,)

    def of_splits(self, splits: np.ndarray) -> Adjustment:
        return replace(self, size_networks=trees.take(self.size_networks, splits))

    def mixture(self, family: Any, f: Array, weights: Array, *guesses: Array | None) -> Mixture:
        xp, unit = numpy_for(f), Mixture(family.with_parameter(None), f, weights)
        means, mean = unit.member_means(), unit.mean()
        log_size = xp.zeros_like(mean) if guesses[0] is None else guesses[0]
        terms = xp.stack([xp.ones_like(mean), mean, mean**2, log_size])
        terms = xp.clip(terms, *self.bounds[:, :, None])
        scale = xp.exp((self.slopes[:, None] * terms).sum(axis=0))[None]
        shift, base_scale = (self.spread - 1) * (means - mean), family.unit_scale(f)
        if self.df is None:
            return Mixture(Rescaled(unit.likelihood, shift, scale, base_scale, 0.0), f, weights)  # type: ignore[arg-type]
        noise = Rescaled(StudentT(self.df), shift, scale * base_scale, 1.0, 0.0)  # type: ignore[arg-type]
        return Mixture(noise, means, weights)


@trees.register
@dataclass(frozen=True, eq=False)
class HashedProvenance(Provenance):
    """It has no fingerprint. Its digest took in one value of the user's penalty."""


@has_objective.register
def _has_old_objective(provenance: HashedProvenance, problem: Problem, nets: AnyModel) -> bool:
    values = []
    if problem.penalty.function is not None:
        values.append(programs.call(Penalty.__call__, problem.penalty, trees.patterned(nets[0])))
    # The digest of format 1 also took in the padding: that for all cases, or for minibatches.
    cases = int(cast(int, problem.unpadded))
    multiples = 1, 16, max(16, 2 ** (cases.bit_length() - 4))
    lengths = dict.fromkeys(multiple * -(-cases // multiple) for multiple in multiples)
    digests = (trees.fingerprint(objective_parts(problem, length), values) for length in lengths)
    return provenance.digest in digests


@kept_state.register
def _kept_old_state(
    provenance: HashedProvenance, saved: dict | list, problem: Problem, fresh: Run
) -> object | None:
    """Format 1 held the leaves in a list, and did not tell optax's transformations apart."""
    if isinstance(saved, dict):
        return kept_state.dispatch(Provenance)(provenance, saved, problem, fresh)
    optimizer, like = problem.optimizer, fresh._optimizer_state
    paths = list(trees.named(like))
    state = trees.refill(like, dict(zip(paths, saved))) if len(paths) == len(saved) else None
    if state is None or provenance.optimizer == optimizer_identity(optimizer, like):
        return state
    if not isinstance(optimizer, Optax) or provenance.optimizer != optimizer.name:
        return None
    checks.warn(
        "This run's file does not say which optax transformation trained it, so its state is "
        "taken to be this one's. If it was another, pass run.last in place of the run."
    )
    return state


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

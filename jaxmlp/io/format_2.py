"""What only formats 1 and 2 have: their noise, and how they knew the user's code again."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxmlp._util import as_record, checks, numpy_for, programs, trees
from jaxmlp.core import AnyModel, Penalty, Problem, Run, Settings
from jaxmlp.ensemble import Adjustment, MeanOutputs, Predictive, Rescaled, unit_scale
from jaxmlp.io.format_3 import Provenance, added_since, objective_parts, optimizer_identity
from jaxmlp.io.tree import Fields
from jaxmlp.likelihoods import StudentT, with_noise
from jaxmlp.models import Model
from jaxmlp.optimizers import Optax


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class StudentNoise(Adjustment):
    """log scale = slopes · (1, mean, mean², the noise networks' output), for each target."""

    slopes: np.ndarray  # (4, targets)
    bounds: np.ndarray  # (2, 4, targets), of those terms
    df: np.ndarray | None  # (targets,) of a Student's t; None for the likelihood's own shape
    spread: np.ndarray  # (targets,): 1 leaves the members where they are
    size_networks: Any = None  # one per split

    def of_splits(self, splits: np.ndarray) -> Self:
        return replace(self, size_networks=trees.take(self.size_networks, splits))

    def noise(self, predictive: Predictive, mean_outputs: MeanOutputs) -> Predictive:
        xp, unit = numpy_for(predictive.f), with_noise(predictive.likelihood, None)
        means, mean, networks = predictive.member_means(), predictive.mean(), self.size_networks
        log_size = xp.zeros_like(mean) if networks is None else mean_outputs(networks)
        terms = xp.stack([xp.ones_like(mean), mean, mean**2, log_size])
        terms = xp.clip(terms, *self.bounds[:, :, None])
        scale = xp.exp((self.slopes[:, None] * terms).sum(axis=0))[None]
        shift, base_scale = (self.spread - 1) * (means - mean), unit_scale(unit, predictive.f)
        if self.df is None:
            return replace(predictive, likelihood=Rescaled(unit, shift, scale, base_scale, 0.0))  # type: ignore[arg-type]
        noise = Rescaled(StudentT(self.df), shift, scale * base_scale, 1.0, 0.0)  # type: ignore[arg-type]
        return Predictive(noise, means, predictive.weights)


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class HashedProvenance(Provenance):
    """It has no fingerprint. Its digest took in one value of the user's penalty."""

    def has_objective(self, problem: Problem, nets: AnyModel) -> bool:
        values = []
        if problem.penalty.function is not None:
            net = trees.patterned(nets[0])
            values.append(programs.call(Penalty.__call__, problem.penalty, net))
        # The digest of format 1 also took in the padding: that for all cases, or for minibatches.
        cases = int(cast(int, problem.unpadded))
        multiples = 1, 16, max(16, 2 ** (cases.bit_length() - 4))
        lengths = dict.fromkeys(multiple * -(-cases // multiple) for multiple in multiples)
        digests = (trees.fingerprint(objective_parts(problem, n), values) for n in lengths)
        return self.digest in digests

    def kept_state(
        self, new: Settings, saved: dict | list, problem: Problem, fresh: Run
    ) -> object | None:
        """Format 1 held the leaves in a list, and did not tell optax's transformations apart."""
        if isinstance(saved, dict):
            return super().kept_state(new, saved, problem, fresh)
        optimizer, like = problem.optimizer, fresh._optimizer_state
        added = added_since(like)
        paths = [path for path in trees.named(like) if path not in added]
        fits = len(paths) == len(saved)
        state = trees.refill(like, added | dict(zip(paths, saved))) if fits else None
        if state is None or self.optimizer == optimizer_identity(optimizer, like):
            return state
        if not isinstance(optimizer, Optax) or self.optimizer != optimizer.name:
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

"""How a run of formats 1 to 3 knows its problem again. It holds no settings but its likelihood."""

import zlib
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import numpy as np

from jaxmlp._util import as_record, trees
from jaxmlp.core import (
    AnyModel,
    Likelihood,
    Optimizer,
    Problem,
    Run,
    Same,
    Settings,
    each_value,
    is_per_member,
    taken_up,
)
from jaxmlp.optimizers import Optax
from jaxmlp.runtime import (
    has_other_directions,
    kept_state,
    objective_fingerprint,
    probe,
    what_is_same,
)

# In place of the digest, in the run of an ensemble that was saved without its rows.
SPLITS_NOT_SAVED = "splits not saved"


@as_record
@trees.register
@dataclass(frozen=True, eq=False)
class Provenance:
    """What all members of a run were trained with."""

    likelihood: Likelihood
    digest: str = field(metadata=trees.STATIC)  # of the objective; "" for a stream
    optimizer: str = field(metadata=trees.STATIC)  # its identity
    inputs: np.ndarray | None  # no rows of x: it gives their shape and type
    code: dict[str, np.ndarray]  # the fingerprint of the user's likelihood, penalty and optimiser

    @property
    def withheld(self) -> tuple[str, ...]:
        return ("splits",) if self.digest == SPLITS_NOT_SAVED else ()

    def without_rows(self, *names: str) -> Self:
        return replace(self, digest=SPLITS_NOT_SAVED) if names else self

    def without_digests(self) -> Self:
        return self if self.withheld else replace(self, digest="")

    def has_objective(self, problem: Problem, nets: AnyModel) -> bool:
        """Whether the likelihood, the penalty, the data and the splits are those of `problem`."""
        if self.digest != trees.fingerprint(objective_parts(problem)):
            return False
        code = {name: part for name, part in self.code.items() if not name.startswith("optimizer")}
        return not probe.differences(code, objective_fingerprint(problem, nets))

    def kept_state(self, new: Settings, saved: dict, problem: Problem, fresh: Run) -> object | None:
        """The optimiser's `saved` state in the form of the `fresh` run's, unless another's."""
        state = fresh._optimizer_state
        if self.optimizer != optimizer_identity(problem.optimizer, state):
            return None
        if has_other_directions(self.code, new):
            return None
        return taken_up(added_since(state) | saved, state)


@what_is_same.register
def _what_is_same(held: Provenance, new: Settings, problem: Problem, nets: AnyModel) -> Same:
    each = np.full(len(nets), not problem.is_stream and held.has_objective(problem, nets))
    return Same(each, each, np.ones_like(each))


@kept_state.register
def _kept_state(
    held: Provenance, new: Settings, saved: dict, problem: Problem, fresh: Run
) -> object | None:
    return held.kept_state(new, saved, problem, fresh)


def added_since(state: object) -> dict[str, np.ndarray]:
    """The leaves of a fresh state that the full-batch methods did not have then."""
    added = [f"convergence.{name}" for name in ("stalled", "stuck_at", "scale", "size", "nullity")]
    return {name: leaf for name, leaf in trees.named(state).items() if name in added}


def objective_parts(problem: Problem, length: int | None = None) -> tuple[object, ...]:
    """Rows that no member uses count as zeros, and so does any padding up to `length`."""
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
    return type(problem.likelihood).__name__, problem.likelihood, problem.penalty, data


def optimizer_identity(optimizer: Optimizer, state: object) -> str:
    """With equal directions too, two optimisers differ at most in step size, and share a state."""
    if isinstance(optimizer, Optax):
        nodes = jax.tree.map(lambda _: 0, state, is_leaf=lambda node: isinstance(node, AnyModel))
        return f"{optimizer.name} {zlib.crc32(repr(nodes).encode()):08x}"
    if not optimizer.converges:
        return optimizer.name
    # Both were static, and so were written as the user gave them.
    settings = dict(vars(optimizer))
    if isinstance(tolerance := settings.get("tolerance"), np.ndarray):
        settings["tolerance"] = float(str(tolerance))
    if "slots" in settings:
        settings["memory"] = settings.pop("slots")
    return f"{optimizer.name}{list(settings.values())}"

"""A file from which an interrupted call goes on."""

import hashlib
import re
import time
from typing import Any

import jax
import numpy as np

from jaxmlp._src.archive import file
from jaxmlp._src.base import checks
from jaxmlp._src.base.types import Tree
from jaxmlp._src.model.activations import activation_probe
from jaxmlp._src.model.network import Network
from jaxmlp._src.optimizers.first_order import Optax, Schedule
from jaxmlp._src.training.loop import State
from jaxmlp._src.training.problem import Problem

INTERVAL = 3.0  # seconds between writes
SLOWDOWN = 10  # but at least this many times as long as a write takes


def fingerprint(*parts: Tree) -> str:
    """A digest of the shapes, types and values of all leaves."""
    digest = hashlib.sha256()
    for leaf in map(np.ascontiguousarray, jax.tree.leaves(parts)):
        digest.update(f"{leaf.dtype}{leaf.shape}".encode())
        digest.update(leaf.data)
    return digest.hexdigest()


def call_fingerprint(problem: Problem, state: State) -> str:
    """All that decides where training ends. Functions are known by some of their values."""
    names = re.sub(r" at 0x\w+", "", str(jax.tree.structure((problem, state))))
    probes = [
        node.function(np.int32(step))
        for node in jax.tree.leaves(problem.optimizer, lambda node: isinstance(node, Schedule))
        if isinstance(node, Schedule)
        for step in (0, *(4 ** np.arange(15)))
    ]
    if isinstance(state.best, Network) and callable(state.best.activation):
        probes.append(activation_probe(state.best.activation))
    return fingerprint(names, probes, problem, state.moving, state.progress.status)


class Checkpoint:
    """The state of each stage of one call. `fit`, for one, trains in several stages."""

    def __init__(self, path: file.FilePath) -> None:
        self.path = file.writable(path)
        self.stages: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.due = time.monotonic() + INTERVAL
        self.matched = False
        if self.path.exists():
            content, self.arrays = file.read(self.path)
            del self.arrays[file.HEADER]
            if not isinstance(content, dict) or "checkpoint" not in content:
                raise ValueError(
                    f"{path} holds a saved result, not a checkpoint. Use another path."
                )
            self.stages = content["checkpoint"]

    def resume(self, stage: str, digest: str, problem: Problem, fresh: State) -> State | None:
        """The stage's saved state, if it has one."""
        if stage not in self.stages and (self.matched or not self.stages):
            self.matched = True
            return None
        if self.stages.get(stage) != digest:
            raise ValueError(
                f"The checkpoint {self.path} is from other data or settings, and is left as it "
                "is. Repeat the call that wrote it, or use another path."
            )
        self.matched = True
        if isinstance(problem.optimizer, Optax):
            checks.warn(
                "Resuming with an optax transformation: the structure of its state matches the "
                "checkpoint, but its settings cannot be checked."
            )
        leaves, structure = jax.tree.flatten(fresh)
        saved = (self.arrays[f"{stage}.{i}"] for i in range(len(leaves)))
        return jax.tree.unflatten(structure, saved)

    def write(self, stage: str, digest: str, state: State, *, now: bool) -> None:
        began = time.monotonic()
        if jax.process_index() > 0 or not (now or began >= self.due):
            return
        self.stages[stage] = digest
        self.arrays |= {f"{stage}.{i}": leaf for i, leaf in enumerate(jax.tree.leaves(state))}
        try:
            file.write(self.path, {"checkpoint": self.stages}, self.arrays)
        except OSError as error:
            # A full disk must not cost the training that is still in memory.
            checks.warn(f"The checkpoint could not be written ({error}). Training goes on.")
        ended = time.monotonic()
        self.due = ended + max(INTERVAL, SLOWDOWN * (ended - began))

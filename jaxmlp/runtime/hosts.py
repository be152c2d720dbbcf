"""Agreement between the processes of `jax.distributed`. With one process, nothing to do."""

import itertools

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather, reached_preemption_sync_point

from jaxmlp._util import trees
from jaxmlp.runtime.probe import Fingerprint, differences

_visits = itertools.count()


def preempted() -> bool:
    """Whether any process got SIGTERM, which `jax.distributed` catches. All must ask alike."""
    watching = (
        jax.distributed.is_initialized() and jax.config.values["jax_enable_preemption_service"]
    )
    return bool(watching and reached_preemption_sync_point(next(_visits)))


def _gather(values: np.ndarray) -> np.ndarray:
    """(processes, *values.shape). Sent as bytes, so that no float64 is rounded on the way."""
    if jax.process_count() == 1:
        return values[None]
    return np.asarray(process_allgather(values.view(np.uint8))).view(values.dtype)


def largest(*numbers: float) -> np.ndarray:
    """Each number's maximum over processes. Clocks differ, but decisions must not."""
    return _gather(np.array(numbers, float)).max(axis=0)


def check_same(digest: str, fingerprint: Fingerprint, position: int) -> None:
    if jax.process_count() == 1:
        return
    sizes = [part.size for part in fingerprint.values()]
    mine = np.frombuffer(trees.fingerprint(digest, sizes, position).encode(), np.uint8)
    same = (_gather(mine) == mine).all()
    if same:  # only then do their arrays have the same shape
        all_parts = _gather(np.hstack(list(fingerprint.values())).ravel())
        first = np.split(all_parts[0].reshape(2, -1), np.cumsum(sizes[:-1], dtype=int) // 2, axis=1)
        same = not largest(len(differences(dict(zip(fingerprint, first)), fingerprint)))[0]
    if not same:
        raise ValueError(
            "The processes disagree. Each must make the same call, with the same data and key, "
            "and see the same checkpoint file."
        )


def my_share(rows: np.ndarray) -> np.ndarray:
    return np.array_split(rows, jax.process_count())[jax.process_index()]


def exchange(state: object, rows: np.ndarray) -> None:
    """Fill in, in place, the shares of `rows` that the other processes have trained."""
    if jax.process_count() == 1:
        return
    leaves, mine = jax.tree.leaves(state), my_share(rows)
    member = np.dtype([(str(i), leaf.dtype, leaf.shape[1:]) for i, leaf in enumerate(leaves)])
    # One array, of one length for all rounds, so that the gather compiles once.
    packed = np.zeros(-(-trees.length(state) // jax.process_count()), member)
    for i, leaf in enumerate(leaves):
        packed[str(i)][: len(mine)] = leaf[mine]
    for theirs, sent in zip(np.array_split(rows, jax.process_count()), _gather(packed)):
        for i, leaf in enumerate(leaves):
            leaf[theirs] = sent[str(i)][: len(theirs)]

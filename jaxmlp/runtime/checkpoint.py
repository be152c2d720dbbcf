"""A file from which an interrupted call goes on."""

import time
from collections.abc import Mapping

import jax
import numpy as np

from jaxmlp._util import Array, archive, checks, trees
from jaxmlp.core import Run
from jaxmlp.runtime import hosts
from jaxmlp.runtime.lock import JobLock
from jaxmlp.runtime.probe import Fingerprint, differences

INTERVAL = 3.0  # seconds between writes
SLOWDOWN = 10  # but at least this many times as long as a write takes


class Checkpoint:
    """The state of each stage of one call. `fit`, for one, trains in several stages."""

    def __init__(self, path: archive.FilePath) -> None:
        self.path = archive.writable(path)
        self.stages: dict[str, str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.due = time.monotonic() + INTERVAL
        self.matched = False
        self._lock = JobLock(self.path)
        try:
            if self.path.exists() and self.path.stat().st_size:  # `mkstemp` leaves an empty file
                self._read()
        except BaseException:
            self.close()
            raise

    def _read(self) -> None:
        version, content, self.arrays = archive.read(self.path)
        if not isinstance(content, dict) or "checkpoint" not in content:
            raise ValueError(
                f"{self.path} holds a saved result, not a checkpoint. Use another path."
            )
        if version != archive.VERSION:
            raise ValueError(
                f"The checkpoint {self.path} is from an older version of jaxmlp, and is left as it "
                "is. Finish it under that version and save the result, or use another path."
            )
        self.stages = content["checkpoint"]

    def close(self) -> None:
        self._lock.release()

    def resume(self, stage: str, digest: str, fingerprint: Fingerprint, fresh: Run) -> Run:
        """The stage's saved run, or `fresh` if it has none."""
        prefix = f"fingerprint.{stage}."
        # A stage may be new, but only in an empty file or after one that matched.
        if stage not in self.stages and (self.matched or not self.stages):
            self.matched = True
            self._replace_arrays(prefix, fingerprint)
            return fresh
        run = None
        if self.stages.get(stage) == digest:
            run = trees.refill(fresh, self._arrays_under(f"{stage}."))
        changed = differences(self._arrays_under(prefix), fingerprint) if run else []
        if run is None or changed:
            culprits = " and ".join(sorted({name.partition(".")[0] for name in changed}))
            which = f" (the {culprits} changed)" if changed else ""
            raise ValueError(
                f"The checkpoint {self.path} is from other data or settings{which}, and is left as "
                "it is. Repeat the call that wrote it, or use another path."
            )
        self.matched = True
        return run

    def _arrays_under(self, prefix: str) -> dict[str, np.ndarray]:
        return {n.removeprefix(prefix): a for n, a in self.arrays.items() if n.startswith(prefix)}

    def _replace_arrays(self, prefix: str, new: Mapping[str, Array]) -> None:
        self.arrays = {n: a for n, a in self.arrays.items() if not n.startswith(prefix)}
        self.arrays |= {prefix + name: np.asarray(a) for name, a in new.items()}

    def is_due(self) -> bool:
        """The same in every process, since all must help to bring the state to the host."""
        return bool(hosts.largest(jax.process_index() == 0 and time.monotonic() >= self.due)[0])

    def write(self, stage: str, digest: str, run: Run) -> None:
        began = time.monotonic()
        if jax.process_index() > 0:
            return
        self.stages[stage] = digest
        self._replace_arrays(f"{stage}.", trees.named(run))
        try:
            archive.write(self.path, {"checkpoint": self.stages}, self.arrays)
        except OSError as error:
            # A full disk must not cost the training that is still in memory.
            checks.warn(f"The checkpoint could not be written ({error}). Training goes on.")
        ended = time.monotonic()
        self.due = ended + max(INTERVAL, SLOWDOWN * (ended - began))

"""The time limit, Ctrl-C, progress bar and checkpoint of one call."""

import math
import signal
import threading
import time
import warnings
from typing import Any, Self

import jax

from jaxmlp._src.archive.file import FilePath
from jaxmlp._src.base import checks
from jaxmlp._src.training import hosts
from jaxmlp._src.training.checkpoint import Checkpoint

QUIET_SECONDS = 3.0  # shorter runs show no bar unless asked to


class Interrupted(KeyboardInterrupt):
    """What Ctrl-C raises during training. In a notebook, it is `sys.last_value` afterwards.

    Attributes:
        run: the `Run` so far, which `train` can go on from. None from `fit` without `hidden`.
        ensemble: from `fit`, the `Ensemble` so far; otherwise None.

    >>> x, y = jm.noisy_sine(0)
    >>> try:
    ...     run = jm.train(jm.init(0, (1, 3, 1), members=8), x, y, "gaussian", jm.adam(), steps=100)
    ... except jm.Interrupted as interrupt:
    ...     run = interrupt.run
    """

    def __init__(self, run: Any = None, ensemble: Any = None) -> None:
        held = "run" if ensemble is None else "ensemble"
        super().__init__(f"What was trained is kept in this exception: sys.last_value.{held}")
        self.run, self.ensemble = run, ensemble


class Supervisor:
    """A context in which Ctrl-C only sets a flag, so that it never lands in a half-made state."""

    def __init__(
        self, time_limit: float | None, progress: bool | None, checkpoint: FilePath | None
    ) -> None:
        if time_limit not in (None, math.inf):
            checks.positive("time_limit", time_limit)
        if progress not in (None, True, False):
            raise ValueError(f"progress must be True, False or None, not {progress!r}.")
        self.began = time.monotonic()
        self.time_limit = math.inf if time_limit is None else time_limit
        self.progress = progress
        self.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        self.interrupted = False
        self._pressed = self._listening = False
        self._bar: Any = None
        self._first_report = math.inf  # compiling comes before it, and earns no bar

    def __enter__(self) -> Self:
        self._listening = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._listening:
            signal.signal(signal.SIGINT, lambda *_: setattr(self, "_pressed", True))
        return self

    def __exit__(self, *error: object) -> None:
        if self._listening:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self.interrupted |= self._pressed
        self.close_bar()

    def seconds_left(self) -> float:
        """The same in every process; 0 after Ctrl-C."""
        spent, pressed = hosts.largest(time.monotonic() - self.began, self._pressed)
        self.interrupted = bool(pressed)
        return 0.0 if pressed else max(self.time_limit - spent, 0.0)

    def report(self, stage: str, done: float, running: int) -> None:
        if self._bar is None:
            self._first_report = min(self._first_report, now := time.monotonic())
            quiet = self.progress is None and now - self._first_report < QUIET_SECONDS
            if quiet or self.progress is False or jax.process_index() > 0:
                return
            self._bar = _open_bar(stage, done, forced=bool(self.progress))
        self._bar.set_postfix_str(f"{running:,} members running", refresh=False)
        self._bar.update(done - getattr(self._bar, "n", 0))

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def _open_bar(stage: str, done: float, forced: bool) -> Any:
    with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets text
        from tqdm.auto import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    return tqdm(desc=stage, total=1, initial=done, bar_format=layout, leave=forced)

"""The time limit, Ctrl-C, progress bar and checkpoint of one call."""

import contextlib
import functools
import math
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self, TypeVar

import jax
from tqdm import tqdm

from jaxmlp._util import FilePath, as_record, checks, own_code
from jaxmlp.runtime import hosts
from jaxmlp.runtime.checkpoint import Checkpoint

Item = TypeVar("Item")

QUIET_SECONDS = 3.0  # shorter runs show no bar unless asked to
LOGGED_SHARE = 0.2  # a bar that goes to a log is updated after each such share of the work


@as_record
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

    def __init__(self, run: Any = None, ensemble: Any = None) -> None:  # of the layers above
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
        self.part = ""  # goes before the name of each stage, where a call runs a recipe twice
        self._pressed = self._waiting = False
        self._handler: Callable[[int, FrameType | None], object] | None = None
        self._bar: tqdm | None = None
        self._first_report = math.inf  # the time spent compiling before it does not count

    def __enter__(self) -> Self:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is threading.main_thread() and callable(handler):
            self._handler = handler
            signal.signal(signal.SIGINT, self._press)
        return self

    def __exit__(self, *error: object) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
        self.interrupted |= self._pressed
        self.close_bar()
        if self.checkpoint:
            self.checkpoint.close()

    def _press(self, number: int, frame: FrameType | None) -> None:
        self._pressed = True
        with contextlib.suppress(KeyboardInterrupt):
            if self._handler:  # such as asyncio's, which still has its own work to do
                self._handler(number, frame)
        if self._waiting:
            raise KeyboardInterrupt

    def wait_for(self, source: Iterator[Item]) -> Item | None:
        """The next item; or None at the end, or after Ctrl-C, which cuts the wait short."""
        item = None
        try:
            self._waiting = True
            with own_code.one_call(afresh=True):  # a generator may change the code, and call us
                item = None if self._pressed else next(source, None)
            self._waiting = False
        except KeyboardInterrupt:
            self._pressed = True
        finally:
            self._waiting = False
        return item

    def seconds_left(self) -> float:
        """The same in every process; 0 after Ctrl-C, or after SIGTERM under `jax.distributed`."""
        self._pressed |= hosts.preempted()
        spent, pressed = hosts.largest(time.monotonic() - self.began, self._pressed)
        self.interrupted = bool(pressed)
        return 0.0 if pressed else max(self.time_limit - spent, 0.0)

    @contextlib.contextmanager
    def within(self, share: float, *, builds_on: bool = True) -> Iterator[None]:
        """Time is up once this share of what is left has gone, so that later stages get the rest.

        Not with a checkpoint, if the rest `builds_on` this: a later call must find the same start.
        """
        limit = self.time_limit
        if not (self.checkpoint and builds_on) and limit < math.inf:
            self.time_limit -= (1 - share) * self.seconds_left()
        try:
            yield
        finally:
            self.time_limit = limit

    def will_not_train(self) -> bool:
        """Whether time is up for good. With a checkpoint, a later call must find the same start."""
        return self.checkpoint is None and not self.seconds_left()

    def report(self, stage: str, done: float, running: int | None = None) -> None:
        if self._bar is None:
            self._first_report = min(self._first_report, now := time.monotonic())
            quiet = self.progress is None and now - self._first_report < QUIET_SECONDS
            if quiet or self.progress is False or jax.process_index() > 0 or sys.stderr is None:
                return
            self._bar = _open_bar(stage, done, forced=bool(self.progress))
        if running is not None:
            self._bar.set_postfix_str(f"{running:,} members running", refresh=False)
        self._bar.update(done - getattr(self._bar, "n", 0))

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


@contextlib.contextmanager
def progress_bar(progress: bool | None, stage: str) -> Iterator[Callable[[float], None]]:
    """For work with nothing to keep after Ctrl-C. It gives a function of the share that is done."""
    supervisor = Supervisor(None, progress, None)
    try:
        yield functools.partial(supervisor.report, stage)
    finally:
        supervisor.close_bar()


def _open_bar(stage: str, done: float, forced: bool) -> tqdm:
    with warnings.catch_warnings(action="ignore"):  # a notebook without widgets gets text
        from tqdm import auto

    layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    # A log keeps every update, so it gets few.
    watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    pace = {} if watched else {"miniters": LOGGED_SHARE, "maxinterval": math.inf}
    return auto.tqdm(desc=stage, total=1, initial=done, bar_format=layout, leave=forced, **pace)

"""The columns of `run.table`. All arrays here are of NumPy, with one member axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmlp._util import Array, trees
from jaxmlp.core.history import History
from jaxmlp.core.model import AnyModel
from jaxmlp.core.problem import SUITED
from jaxmlp.core.settings import OwnSetting, Settings, Shared, distinct
from jaxmlp.core.splits import Splits


def columns(
    settings: Settings | None,
    nets: AnyModel,
    splits: Splits | Shared | None,
    results: dict[str, Any],
    history: History,
) -> dict[str, np.ndarray]:
    given = [("nets", "width", getattr(nets, "widths", np.zeros(len(nets))))]
    given += [] if settings is None else _numbers(settings)
    given += [] if splits is None else [("splits", "split", distinct(splits)[1])]
    found = [(owner, *one) for owner, name, values in given for one in _varying(name, values)]
    found += [("run", name, values) for name, values in results.items()]
    series = [("run", "objective", history.objective)]
    series += [("metrics", name, values) for name, values in trees.named(history.metrics).items()]
    found += [(owner, n, _last_recorded(v, history)) for owner, n, v in series if np.ndim(v) == 2]

    table: dict[str, np.ndarray] = {}
    for owner, name, values in found:
        table[f"{owner}.{name}" if name in table else name] = np.array(values)
    return table


def _numbers(settings: Settings) -> Iterator[tuple[str, str, Array]]:
    """Each with its owner and its name. Those of a setting's layers are one array."""
    patience = settings.stopping.patience
    stopping = settings.stopping._replace(patience=np.where(patience == SUITED, np.nan, patience))
    owners = {name: getattr(settings, name) for name in ("likelihood", "optimizer", "penalty")}
    for owner, setting in (owners | {"stopping": stopping, "steps": settings.steps}).items():
        named = trees.named(setting)
        if isinstance(setting, OwnSetting):
            named = dict(zip(setting.names, setting.numbers))
        layers: dict[str, list[Array]] = {}
        for path, values in named.items():
            words = [word for word in path.split(".") if word and not word.isdigit()]
            layers.setdefault(words[-1] if words else owner, []).append(values)
        for name, arrays in layers.items():
            yield owner, name, np.hstack([a.reshape(len(a), -1) for a in arrays])
    data = [digest for name, digest in settings.digests.items() if name != "splits"]
    if data:
        yield "run", "data_set", distinct(data)[1]


def _varying(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    """One column if all layers or targets have the same, and otherwise one for each that varies."""
    parts = values.reshape(len(values), -1).T
    if all(np.array_equal(part, parts[0], equal_nan=True) for part in parts):
        parts = parts[:1]
    for number, part in enumerate(parts):
        if len(np.unique(part)) > 1:
            # By its shortest digits, so that a float32 setting equals the number that was typed.
            typed = part.astype(str).astype(float) if part.dtype == np.float32 else part
            yield name if len(parts) == 1 else f"{name}[{number}]", typed


def _last_recorded(series: Array, history: History) -> np.ndarray:
    from_end = np.argmax(~np.isnan(history.estimation[:, ::-1]), axis=1)
    return np.asarray(series)[np.arange(len(series)), -1 - from_end]

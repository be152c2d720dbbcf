"""Splits, weights and offsets belong to the rows that a run was trained on, and to no others."""

import math
from typing import Any

import jax
import numpy as np

from jaxmlp._util import Array, numpy_for, scramble, trees
from jaxmlp.core.members import first_value
from jaxmlp.core.settings import Default, Settings, is_shared
from jaxmlp.core.splits import Splits

OF_ROWS = "splits", "sample_weight", "offset"
OTHER_SPLITS = (
    "These splits differ from the run's own, so members would validate on cases that they have "
    "trained on. To go on as before, leave splits out, or pass splits=run.splits. To start afresh "
    "from its networks, pass run.last in place of the run."
)


def row_digests(digests: dict[str, Array]) -> tuple[int, ...]:
    """One for each of the members' data sets; none if those are traced."""
    both = digests["x"], digests["y"]
    if trees.is_traced(both):
        return ()
    both = both if numpy_for(*both) is np else jax.device_get(both)
    return tuple(np.unique(scramble(*both)).tolist())


def kept_for_rows(given: dict[str, Any], options: dict[str, Any]) -> list[str]:
    """The arguments with an entry for each case that were left out, and that the run has."""
    return [n for n in OF_ROWS if isinstance(given[n], Default) and options[n] is not None]


def check_same_rows(held: Settings, digests: dict[str, Array], kept: list[str]) -> None:
    """On other rows, members would validate on cases that they trained on, or weigh them amiss."""
    if not kept or not held.digests or not (rows := row_digests(digests)):
        return
    if trees.is_traced(held.digests):
        other = ["x or y"] if held.rows and not set(rows) <= set(held.rows) else []
    else:
        other = changed_arrays(held.digests, digests)
    if other:
        raise other_rows(kept, f"{' and '.join(other)} changed, or the order of the rows")


def changed_arrays(old: dict[str, Array], new: dict[str, Array]) -> list[str]:
    """Which of x and y have another digest. A run from an older file has none."""
    old, new = jax.device_get((old, new))
    return [name for name in ("x", "y") if name in old and np.any(old[name] != new[name])]


def other_rows(kept: list[str], how: str) -> ValueError:
    verb = "is" if len(kept) == 1 and kept != ["splits"] else "are"
    return ValueError(
        f"The run's {' and '.join(kept)} {verb} for other data: {how}. Pass the same arrays. "
        f"To go on with new data, pass {' and '.join(f'{name}=' for name in kept)} too."
    )


def check_row_count(options: dict[str, Any], kept: list[str], x: object) -> None:
    for name in kept:
        value = options[name].table.rows if is_shared(options[name]) else options[name]
        own = value.estimation.T if name == "splits" else first_value(value)
        own = own[0] if is_shared(options[name]) and name != "splits" else own
        if np.shape(own)[:1] != (count := np.shape(first_value(x))[:1]):
            raise other_rows(kept, f"{len(own):,} cases, where x has {math.prod(count):,}")


def validates_on_trained_cases(own: Splits, new: Splits) -> bool:
    """Whether a member with one split, and then the other, validates on a case that it fitted."""
    trained = (own.estimation > 0) & (own.validation == 0)
    return trained.shape == new.validation.shape and bool(np.any(trained & (new.validation > 0)))

"""Matching values to a category's levels, or to class labels, however a file spelled them."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import numpy as np

from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array
from jaxmlp._src.tables.date_text import parse_date
from jaxmlp._src.tables.values import BOOLEANS, GAP_WORDS, MAX_EXACT_INTEGER

PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
# Levels are stored at the width of the longest, so longer text is cut and ends in a digest.
MAX_LENGTH = 120
DIGEST_LENGTH = 16
KEPT_LENGTH = 100
# What `Levels.index` gives for a value that matches no level, and for one that spells a gap.
UNKNOWN = -1
GAP = -2


def index_in(known: np.ndarray, values: Array) -> Array:
    """The index of each value among the `known` ones, which are in rising order; or `UNKNOWN`."""
    xp = numpy_for(values)
    ordered = xp.asarray(known, values.dtype)
    indices = xp.minimum(xp.searchsorted(ordered, values), len(known) - 1)
    return xp.where(ordered[indices] == values, indices, UNKNOWN)


def commonest(counts: np.ndarray, how_many: int) -> np.ndarray:
    """The indices of the largest counts, in rising order."""
    return np.sort(np.argsort(-counts, kind="stable")[:how_many])


def shortened(value: object) -> object:
    if not isinstance(value, str) or len(value) <= MAX_LENGTH:
        return value
    digest = hashlib.sha256(ascii(value).encode()).hexdigest()
    return f"{value[:KEPT_LENGTH]}… {digest[:DIGEST_LENGTH]}"


def single_spaced(text: str) -> str:
    """Without differences of spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def folded(text: str) -> str:
    """Without differences of case either."""
    return single_spaced(text).casefold()


def meaning(value: object) -> Hashable:
    """A key that is equal for spellings of one value, such as 1, "01", "1.0" and "TRUE"."""
    if isinstance(value, str):
        text = folded(value)
        if PLAIN_NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdigit() else meaning(float(text))
        date = parse_date(value)
        if date and not date.tzinfo:
            return date
        return "" if text in GAP_WORDS else BOOLEANS.get(text, text)
    if isinstance(value, float) and abs(value) >= MAX_EXACT_INTEGER:
        return repr(value)  # it has lost its last digits, so it must match no integer
    if isinstance(value, float) and value % 1:
        return float(np.float32(value))  # so that it matches itself in either precision
    return value


class Levels:
    """Finds a value among levels: as it is, or failing that by ever looser comparisons."""

    def __init__(self, levels: Sequence[object]) -> None:
        self.indices = {shortened(level): index for index, level in enumerate(levels)}

    @cached_property
    def by_spacing(self) -> dict[Hashable, int]:
        return self._by(lambda level: single_spaced(level) if isinstance(level, str) else level)

    @cached_property
    def by_case(self) -> dict[Hashable, int]:
        return self._by(lambda level: folded(level) if isinstance(level, str) else level)

    @cached_property
    def by_meaning(self) -> dict[Hashable, int]:
        return self._by(meaning)

    def _by(self, key_of: Callable[[object], Hashable]) -> dict[Hashable, int]:
        """Where two levels have the same key, neither is matched by it."""
        keys = list(map(key_of, self.indices))
        counts = Counter(keys)
        return {key: index if counts[key] == 1 else UNKNOWN for index, key in enumerate(keys)}

    def index(self, value: object) -> int:
        """The index of the level that `value` stands for; or UNKNOWN; or GAP."""
        value = shortened(value)
        if value in self.indices:
            return self.indices[value]
        if isinstance(value, str) and single_spaced(value) in self.by_spacing:
            return self.by_spacing[single_spaced(value)]
        if isinstance(value, str) and folded(value) in self.by_case:
            return self.by_case[folded(value)]
        key = meaning(value)
        return self.by_meaning.get(key, GAP if key == "" else UNKNOWN)

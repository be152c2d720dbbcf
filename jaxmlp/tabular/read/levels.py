"""Matching values to a category's levels, or to class labels, however a file spelled them."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxmlp._util import Array, numpy_for
from jaxmlp.tabular.read.date_text import parse_date
from jaxmlp.tabular.read.values import BOOLEANS, GAP_WORDS, MAX_EXACT_INTEGER

PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
BIN = re.compile(r"[(\[]([^,]+),([^,]+)[)\]]")  # such as "(0, 18]"
# Levels are stored at the width of the longest, so longer text is cut and ends in a digest.
MAX_LENGTH = 120
DIGEST_LENGTH = 16
KEPT_LENGTH = 100
# What `Levels.index` gives for a value that matches no level, and for one that spells a gap.
UNKNOWN = -1
GAP = -2

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def are_numerals(texts: Iterable[str]) -> bool:
    return all(map(PLAIN_NUMBER.fullmatch, texts))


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


def _is_number(text: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(text)) or text.strip() in ("inf", "-inf")


def meaning(value: object) -> Hashable:
    """A key that is equal for spellings of one value, such as 1, "01", "1.0" and "TRUE".

    That of a bin is its two ends.
    """
    if isinstance(value, str):
        text = folded(value)
        if PLAIN_NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdigit() else meaning(float(text))
        if (ends := BIN.fullmatch(text)) and all(map(_is_number, ends.groups())):
            return tuple(map(float, ends.groups()))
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
        self.are_text = all(isinstance(level, str) for level in levels)
        self.grouped_by: dict[object, dict[Hashable, list[object]]] = {}  # filled when needed

    def index(self, value: Any) -> int:
        """The index of the level that `value` stands for; or UNKNOWN; or GAP."""
        value = shortened(value)
        if value in self.indices:
            return self.indices[value]
        as_text = (single_spaced, folded) if self.are_text and isinstance(value, str) else ()
        keys: tuple[Callable[[Any], Hashable], ...] = (*as_text, meaning)
        for key_of in keys:
            if key_of not in self.grouped_by:
                self.grouped_by[key_of] = grouped(self.indices, key_of)
            if alike := self.grouped_by[key_of].get(key := key_of(value)):
                return self.indices[alike[0]] if len(alike) == 1 else UNKNOWN
        return GAP if key == "" else UNKNOWN

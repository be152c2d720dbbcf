"""Giving one spelling to text that differs only in spaces, or in a case that means nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from jaxmlp.tabular.read.date_text import WORD
from jaxmlp.tabular.read.levels import MAX_LENGTH, folded, grouped, single_spaced
from jaxmlp.tabular.read.values import Values

# Shorter text may be a symbol whose case matters: the alleles "A" and "a", the units "mW" and "MW".
MIN_WORD_LETTERS = 3
DOUBLED = re.compile(r"(?:(.)\1++)+")  # no word either, but such as the genotypes "AABB" and "aabb"


def unified(columns: Sequence[Values]) -> tuple[list[Values], bool]:
    """These columns with each value in its commonest spelling; and whether that changed any."""
    counts = Counter(chain.from_iterable(values.present for values in columns if values.is_text))
    usual: dict[str, str] = {}
    for spellings in _same_values(counts):
        commonest = max(sorted(spellings), key=counts.__getitem__)
        usual |= {text: commonest for text in spellings if text != commonest}

    def respelled(values: Values) -> Values:
        if not (usual and values.is_text):
            return values
        texts = (usual.get(text, text) for text in values.present)
        return values._replace(present=np.fromiter(texts, object))

    return list(map(respelled, columns)), bool(usual)


def differing_in_case(texts: Iterable[str]) -> list[list[str]]:
    """The groups of these different texts that are equal but for case and spaces."""
    # Longer levels are matched by their digest, and so exactly.
    groups = grouped((text for text in texts if len(text) <= MAX_LENGTH), folded)
    return [group for group in groups.values() if len(group) > 1]


def _same_values(texts: Iterable[str]) -> Iterator[list[str]]:
    """The groups of these different texts that plainly spell one value."""
    groups = differing_in_case(texts)
    # Where "Yes" and "yes" show that a column was typed freely, "No" and "no" are one word too.
    typed_freely = any(_is_one_word(group, MIN_WORD_LETTERS) for group in groups)
    min_letters = MIN_WORD_LETTERS - 1 if typed_freely else MIN_WORD_LETTERS
    for group in groups:
        is_one_word = _is_one_word(group, min_letters)
        yield from [group] if is_one_word else grouped(group, single_spaced).values()


def _is_one_word(spellings: Sequence[str], min_letters: int) -> bool:
    """Whether these differ in case as "Oslo" and "OSLO" do, and not as "AaBb" and "AAbb" do."""
    cased = set(map(single_spaced, spellings))
    if len(cased) == 1 or sum(map(str.isalpha, spellings[0])) < min_letters:
        return False
    if DOUBLED.fullmatch(folded(spellings[0])):
        return False
    mixed = [text for text in cased if not (text.islower() or text.isupper())]
    words = [word for text in mixed for word in WORD.findall(text)]
    # One unusual spelling, such as "McLean" beside "MCLEAN", is just the proper one.
    return len(mixed) <= 1 or all(w.islower() or w.isupper() or w.istitle() for w in words)

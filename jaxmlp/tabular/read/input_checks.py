"""Signs that a training column did not come out of its file as it was meant to."""

import re
from collections.abc import Collection, Mapping, Sequence

from jaxmlp._util import checks
from jaxmlp.tabular.read import dates
from jaxmlp.tabular.read.levels import PLAIN_NUMBER, are_numerals
from jaxmlp.tabular.read.spellings import differing_in_case
from jaxmlp.tabular.read.table import SEPARATORS, Table
from jaxmlp.tabular.read.values import GAP_WORDS, MAX_QUOTED, if_most, quoted

MAX_CODES = 20  # more numerals than this are taken for measurements
MAX_SPELLED = 1000  # among more values than this, codes differ in case alone by chance
NUMBER = re.compile(r"\s*[-+]?[$€£]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
LABEL = re.compile(r"[^\W\d_]|^[<>≤≥]=? ?\d|\d\+$")  # a word, or an open end such as "<1"
LEADING_ZERO = re.compile(r"\s*0\d")  # as in a postcode
# With other marks around or within it, or a unit after it.
AMOUNT = re.compile(r"[-+−(<>~'=\"$€£¥\s]*\d[\d.,'’\s]*([-)\"%$€£¥]|\s[^\W\d]{1,4}|°\w?)?\s*")
AS_NUMBERS = (
    "Convert it to numbers (read_csv takes na_values=, decimal=, thousands=, skipinitialspace= and "
    "skiprows= in pandas; null_values=, decimal_comma= and skip_rows_after_header= in polars)"
)


def _matching(pattern: re.Pattern[str], texts: Sequence[str]) -> list[str]:
    """The texts that match, if most do."""
    return if_most(lambda t: t if len(t) < MAX_QUOTED and pattern.fullmatch(t) else None, texts)


def are_plain_numbers(texts: Collection[str]) -> bool:
    """Whether these different texts are numbers, and something explains why they came as text.

    That is a word for a gap, such as "NA", or padding; or else decimals in too many values for
    codes. Whole numbers with no such sign may be codes that were kept as text on purpose.
    """
    numerals = [text for text in texts if text.strip().lower() not in GAP_WORDS]
    if len(numerals) <= MAX_CODES or not are_numerals(numerals):
        return False
    if any(map(LEADING_ZERO.match, numerals)):
        return False
    explained = len(numerals) < len(texts) or any(text != text.strip() for text in numerals)
    return explained or any("." in text for text in numerals)


def are_labels(counts: Mapping[str, int]) -> bool:
    """Whether these are a few numerals among labels that recur, as "2", "3", "5more" or "5+"."""
    others = [text for text in counts if not PLAIN_NUMBER.fullmatch(text)]
    return 0 < len(others) <= len(counts) <= MAX_CODES and all(
        counts[text] > 1 and LABEL.search(text) for text in others
    )


def odd_among_numbers(texts: Sequence[str]) -> str | None:
    """If these different texts look like numbers that one of them spoiled, that one."""
    if not _matching(NUMBER, texts):
        return None
    odd = [text for text in texts if not PLAIN_NUMBER.fullmatch(text)]
    if odd:
        # A word such as "?" explains more than a number in another style, such as "1,5".
        return min(odd, key=lambda text: bool(NUMBER.fullmatch(text)))[:MAX_QUOTED]
    return texts[0] if len(texts) > MAX_CODES else None


def _odd_among_amounts(texts: Sequence[str]) -> str | None:
    """If these different texts look like amounts with units or padding, an example."""
    amounts = _matching(AMOUNT, texts)
    suspects = [text for text in amounts if text != text.strip() or len(texts) > MAX_CODES]
    if not suspects:
        return None
    return next((text for text in amounts if not PLAIN_NUMBER.fullmatch(text)), suspects[0])


def check_table(table: Table, inputs: Sequence[str]) -> None:
    """Refuse a table that is too small, and report one whose file was split wrongly."""
    hint = table.misread_hint()
    if not inputs or table.cases < 2:
        raise ValueError(
            f"x needs a column and two rows, but has {len(inputs)} and {table.cases}.{hint}"
        )
    if not hint:
        return
    name = inputs[0]
    values = table.column(name)
    one_column = len(table.columns) == 1
    if one_column and values.is_text and SEPARATORS & set(name) & set(values.present[0]):
        raise ValueError(f"x has only the column {quoted(name)}.{hint}")
    # One separator may well be part of a name, as in "height, cm".
    if not one_column or sum(map(name.count, SEPARATORS)) > 1:
        checks.warn(f"x has a column named {quoted(list(table.columns)[-1])}.{hint}")


def check_text(name: str, counts: Mapping[str, int], date_problem: str) -> None:
    """`counts` are of the values of a column that the user did not call categorical."""
    texts, label, keep = sorted(counts), f"Column {name!r}", f"or pass categorical=[{name!r}]"
    fix = f"{AS_NUMBERS}, {keep}."
    if date_problem:
        checks.warn(
            f"{label} looks like dates or times, but is left as text, since {date_problem}. "
            f"{dates.HOW_TO_CONVERT}; {keep}."
        )
    elif (odd := odd_among_numbers(texts)) and not are_labels(counts):
        raise ValueError(f"{label} looks numeric but is text, with values such as {odd!r}. {fix}")
    elif odd := _odd_among_amounts(texts):
        checks.warn(
            f"{label} looks numeric but is left as text, with values such as {odd!r}. {fix}"
        )
    elif len(texts) <= MAX_SPELLED:
        check_case(label, texts, keep)


def check_case(label: str, texts: Sequence[str], keep: str) -> None:
    """`texts` are the values that remain once those which plainly are the same have been merged."""
    if groups := differing_in_case(texts):
        one, other, *_ = groups[0]
        checks.warn(
            f"{label} holds both {quoted(one)} and {quoted(other)}, which count as different "
            f"since case may matter. If it does not, give them one spelling; {keep}."
        )

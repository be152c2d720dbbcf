"""From the user's labels and units to a network's targets, and back."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from jaxmlp._util import checks, listing
from jaxmlp.core import Bernoulli, Categorical, Gaussian, Likelihood, as_likelihood
from jaxmlp.ensemble import Target, unscaled_target
from jaxmlp.likelihoods import Classes, Identity, Ordinal, link_of, noise_of, with_noise
from jaxmlp.tabular.read import input_checks
from jaxmlp.tabular.read.encoding import moments
from jaxmlp.tabular.read.levels import GAP, UNKNOWN, Levels, are_numerals, meaning
from jaxmlp.tabular.read.rounding import are_whole
from jaxmlp.tabular.read.table import Table
from jaxmlp.tabular.read.values import Values, as_numbers, quoted

# Up to this many labels can be classes, however few rows the table has.
FEW_CLASSES = 20
# Whole numbers with this many different values are measurements: tables seldom have so many
# classes. With up to `MAX_CLASS_CODES` they may well be classes, even when stored as floats.
MANY_VALUES = 100
MAX_CLASS_CODES = 30
# A constant target gets so small a scale, relative to its size, that whatever the network says
# is that constant.
CONSTANT_SCALE = 1e-8
MEASUREMENT = "measurement"  # as a likelihood, it only says what y is, and leaves the shape open
WHICH = (
    'classes, measurements or counts. Say which, with likelihood="categorical", "ordinal", '
    '"measurement" or "poisson".'
)
# Counts tail off: after the commonest, at least so many values follow, that get rarer with this
# correlation, down to this share of the commonest.
TAIL_VALUES, TAIL_CORRELATION, TAIL_SHARE = 4, -0.8, 0.1


def _labels(columns: list[Values], needs_order: bool) -> np.ndarray:
    """In the order of their dtype, if it has one; and otherwise sorted."""
    labels = np.concatenate([values.distinct()[0] for values in columns])
    labels = np.unique(labels.astype(str) if any(v.is_text for v in columns) else labels)
    if set(labels.tolist()) <= set(columns[0].order):
        return labels[np.argsort([columns[0].order.index(label) for label in labels.tolist()])]
    if not (needs_order and columns[0].is_text):
        return labels
    # Text has an order only by what it spells: all numbers, all dates or all bins.
    meanings: list[Any] = list(map(meaning, labels.tolist()))
    kinds = {float if type(one) is int else type(one) for one in meanings}
    if len(kinds) > 1 or str in kinds:
        raise ValueError(
            f'likelihood="ordinal" needs the order of the classes {listing(labels.tolist())}, but '
            "y is text with none. List them from the lowest up, in pandas.Categorical(y, classes, "
            "ordered=True) or a polars Enum."
        )
    return labels[sorted(range(len(labels)), key=meanings.__getitem__)]


def choose_likelihood(columns: list[Values], given: Likelihood | str | None) -> Likelihood:
    """The likelihood that the user named, or else the one that y's values call for."""
    if given is not None:
        return Gaussian() if given == MEASUREMENT else as_likelihood(given)
    distinct = len(set().union(*(values.distinct()[0].tolist() for values in columns)))
    kinds = {values.present.dtype.kind for values in columns}
    if distinct == 2 or kinds == {"b"}:
        _check_one_hot(columns)
        return Bernoulli()
    too_varied = distinct > max(len(columns[0].present) / 2, FEW_CLASSES)
    if any(values.is_text or values.categorical for values in columns):
        _check_classes(columns, distinct, too_varied)
        return Ordinal() if columns[0].ordinal else Categorical()
    are_integers = not kinds & {"f", "M"}
    if not too_varied and "M" not in kinds and (are_integers or len(columns) == 1):
        _check_measurements(np.concatenate([values.present for values in columns]), are_integers)
    return Gaussian()


def _check_one_hot(columns: list[Values]) -> None:
    if len(columns) < 2 or any(one.is_text or one.missing.any() for one in columns):
        return
    if np.all(np.sum([one.present == 1 for one in columns], axis=0) == 1):
        raise ValueError(
            "Each row of y has a 1 in exactly one column, so these may be classes. If so, pass one "
            "column of labels, such as y.idxmax(axis=1) or y.argmax(axis=1). If each column is a "
            'question of its own, pass likelihood="bernoulli".'
        )


def _check_classes(columns: list[Values], distinct: int, too_varied: bool) -> None:
    counts = Counter(text for values in columns if values.is_text for text in values.present)
    texts = sorted(counts)
    odd = input_checks.odd_among_numbers(texts)
    fix = f'{input_checks.AS_NUMBERS}, or if it holds classes pass likelihood="categorical".'
    if too_varied:
        example = odd or min(map(str, columns[0].present), key=lambda text: are_numerals([text]))
        raise ValueError(
            f"y is text with {distinct:,} different values, too many for classes, such as "
            f"{quoted(example)}. {fix}"
        )
    if odd and not (columns[0].categorical or input_checks.are_labels(counts)):
        checks.warn(f"y looks numeric, but is taken for classes since it holds {odd!r}. {fix}")
    input_checks.check_case("y", texts, 'or pass likelihood="categorical"')


def _check_measurements(y: np.ndarray, are_integers: bool) -> None:
    """Whole numbers may be class codes, even as floats: one gap makes pandas store them so."""
    distinct, counts = np.unique(y, return_counts=True)
    if not are_whole(distinct.astype(float)) or _tails_off(counts):
        return
    are_numbered = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    if are_integers and are_numbered and len(distinct) < MANY_VALUES:
        raise ValueError(f"y holds integers, which could be {WHICH}")
    if 2 < len(distinct) <= min(MAX_CLASS_CODES, len(y) if are_integers else len(y) / 2):
        shown = listing([f"{value:.0f}" for value in distinct])
        checks.warn(
            f"y is taken for measurements, but holds only the whole numbers {shown}, which could "
            f"be {WHICH}"
        )


def _tails_off(counts: np.ndarray) -> bool:
    """Whether ever larger values get ever rarer. The order of class codes means nothing."""
    tail = counts[counts.argmax() :]
    if len(tail) <= TAIL_VALUES or tail[-1] > TAIL_SHARE * tail[0]:
        return False
    return bool(np.corrcoef(np.arange(len(tail)), np.log(tail))[0, 1] < TAIL_CORRELATION)


def learn_classes(table: Table, columns: list[Values], likelihood: Likelihood) -> Target:
    """The target before any scaling."""
    classes = None
    if isinstance(link := link_of(likelihood), Classes):
        classes = _labels(columns, needs_order=isinstance(likelihood, Ordinal))
        link.check_labels(classes, len(columns))
    return unscaled_target(classes, list(table.columns), table.flat)


def target_columns(target: Target, table: Table) -> list[Values]:
    """The columns of a later y, by name if it has those of training."""
    if len(table.columns) != len(target.names):
        raise ValueError(f"y must have {len(target.names)} column(s), not {len(table.columns)}.")
    names = target.names if set(target.names) == set(table.columns) else table.columns
    return [table.column(name).without() for name in names]


def target_values(target: Target, columns: list[Values]) -> np.ndarray:
    """See `Encoder.read_targets`."""
    if target.classes is None:
        return np.stack([as_numbers("y", values) for values in columns], axis=1)
    return np.stack([_class_codes(target.classes, values) for values in columns], axis=1)


def _class_codes(classes: np.ndarray, values: Values) -> np.ndarray:
    labels, indices = values.distinct()
    known = Levels(classes.tolist())
    codes = np.array([known.index(label) for label in labels.tolist()], int)
    if UNKNOWN in codes:
        raise ValueError(
            f"y holds {labels[codes == UNKNOWN].tolist()[0]!r}, which is not among "
            f"{listing(classes.tolist())}."
        )
    return values.spread(np.where(codes == GAP, np.nan, codes)[indices])


def learn_unit(target: Target, y: np.ndarray, weights: np.ndarray) -> Target:
    """For targets that must keep their zero: the geometric mean of the positive ones."""
    logs = np.log(np.where(y > 0, y, np.nan))
    return replace(target, scale=np.exp([moments(column, weights)[0] for column in logs.T]))


def learn_scale(target: Target, y: np.ndarray, weights: np.ndarray) -> Target:
    centre, sd = np.array([moments(column, weights) for column in y.T]).T
    tiny = CONSTANT_SCALE * np.maximum(abs(centre), CONSTANT_SCALE)
    return replace(target, centre=centre, scale=np.where(sd > 0, sd, tiny))


def for_scaled_target(likelihood: Likelihood, scale: np.ndarray) -> Likelihood:
    """The likelihood for y divided by `scale`, (targets,). A noise level may be in y's units."""
    given = noise_of(likelihood)
    if given is None or not isinstance(link := link_of(likelihood), Identity):
        return likelihood
    if np.shape(given) not in ((), scale.shape):
        raise ValueError(
            f"{link.likelihood.noise_field} must be one number, or one for each of "
            f"{len(scale)} targets."
        )
    return with_noise(likelihood, np.asarray(given) / scale)

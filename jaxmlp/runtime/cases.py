"""From a user's arrays to checked, padded cases and their weights, before anything compiles."""

from functools import partial
from typing import Any, cast

import jax
import numpy as np

from jaxmlp._util import Array, ArrayLike, check_order, checks, trees
from jaxmlp.core import (
    VECTOR,
    AnyModel,
    AsGiven,
    Cases,
    LazyInputs,
    Likelihood,
    PerMember,
    Shared,
    SplitCases,
    Splits,
    as_cases,
    check_members,
    checked_batch_size,
    checked_splits,
    distinct,
    distinct_members,
    each_value,
    first_value,
    is_per_member,
)

PADDING_BITS = 4  # with minibatches, the number of cases is rounded up to so many leading bits


def checked_cases(
    nets: AnyModel,
    x: object,
    y: object,
    likelihood: Likelihood,
    sample_weight: ArrayLike | PerMember | None = None,
    offset: object = None,
    splits: Splits | Shared | None = None,
    batch_size: int | None = None,
    padded: bool = True,
) -> SplitCases:
    """The arguments of `train`, in NumPy and in the float type of the stack."""

    def read(name: str, values: Any) -> np.ndarray:
        numbers = checks.numbers(name, values)
        whole = name == "x" and nets.takes_integers and not np.ma.is_masked(values)
        return np.asarray(values) if whole and np.asarray(values).dtype.kind in "iu" else numbers

    if np.shape(first_value(x))[:1] == (0,):
        raise ValueError("x has no rows.")
    with trees.precision_of(nets):
        cases = as_cases(nets, x, y, likelihood, offset, read)
    count = len(first_value(cases.x))
    rows, split_of = distinct(splits) if isinstance(splits, Shared) else (splits, None)
    splits = None if rows is None else checked_splits(rows, count)
    check_order(x=x, sample_weight=sample_weight)
    check = partial(checks.case_weights, "sample_weight", cases=count)
    weights = check(None) if sample_weight is None else each_value(check, sample_weight)
    length = padded_length(count, batch_size) if padded else count
    return split_cases(nets, cases, likelihood, weights, splits, length, split_of)


def padded_length(cases: int, batch_size: int | None = None) -> int:
    """Whole vectors. With minibatches only the checks see the padding, so there can be more of it,
    and tables of similar size share a compiled program."""
    multiple = VECTOR
    if checked_batch_size(batch_size, cases):
        multiple = max(VECTOR, 2 ** (cases.bit_length() - PADDING_BITS))
    return multiple * -(-cases // multiple)


def split_cases(
    nets: AnyModel,
    cases: Cases,
    likelihood: Likelihood,
    weights: Any,
    splits: Splits | None,
    length: int,
    split_of: np.ndarray | None = None,
) -> SplitCases:
    """For cases, weights and splits whose shapes are right already. They are padded to `length`.

    The weights are an array, or a `PerMember` of arrays. By default, member i has split i % S.
    """
    count, members, dtype = len(first_value(weights)), len(nets), trees.float_type(nets)

    def padded(side: np.ndarray) -> np.ndarray:
        return np.pad(side.astype(dtype), ((0, 0), (0, length - count)))

    check_members(cases._asdict() | {"sample_weight": weights, "likelihood": likelihood}, members)
    if split_of is None:
        if splits is not None and members < len(splits):
            raise ValueError(f"{len(splits)} splits need at least as many members, not {members}.")
        split_of = np.arange(members) % (1 if splits is None else len(splits))
    as_given = AsGiven(cases, weights, split_of)
    if splits is None and not is_per_member(weights):
        cases = _with_checked_values(nets, cases, weights > 0, length, likelihood)
        estimation = padded(weights[None])[0]
        return SplitCases(cases, estimation, np.zeros_like(estimation), count, None, as_given)

    given = Splits(np.ones((1, count)), np.zeros((1, count))) if splits is None else splits
    if not is_per_member(weights):
        weights = PerMember(weights[None], np.zeros(members, int))
    # Members that have the same split and the same weights share one row of each side.
    pairs = weights.index.astype(int) * len(given) + split_of
    kinds, row_of = np.unique(pairs, return_inverse=True)
    of_weights, of_split = np.divmod(kinds, len(given))
    sides = []
    for side in (given.estimation[of_split], given.validation[of_split]):
        sides.append(padded(side * weights.values[of_weights]))
        if (sides[-1].any(axis=1) != side.any(axis=1)).any():
            raise ValueError("sample_weight is zero for a whole side of a split. Use fewer folds.")
    used = (sides[0] + sides[1])[:, :count].max(axis=0) > 0
    estimation, validation = (cast(Array, PerMember(s, row_of.astype(np.int32))) for s in sides)
    cases = _with_checked_values(nets, cases, used, length, likelihood)
    return SplitCases(cases, estimation, validation, count, splits, as_given)


def _with_checked_values(
    nets: AnyModel, cases: Cases, used: np.ndarray, length: int, likelihood: Likelihood
) -> Cases:
    """Cast and check the used rows. The others, and padding up to `length`, repeat a used one."""
    with trees.precision_of(nets):
        x = first_value(cases.x)
        x_type, outputs = nets.input_type(x), nets.output_count(x)

    def checked(name: str, values: np.ndarray) -> np.ndarray:
        if isinstance(values, LazyInputs):
            for leaf in jax.tree.leaves(values):
                checks.finite(name, leaf)
            stand_in = np.argmax(used)
            places = np.where(used, np.arange(len(used)), stand_in)
            return trees.take(
                values, np.pad(places, (0, length - len(used)), constant_values=stand_in)
            )
        dtype = x_type if name == "x" else trees.float_type(nets)
        rows = np.zeros((length, *values.shape[1:]), dtype)
        with np.errstate(over="ignore"):
            where = used.reshape(-1, *[1] * (values.ndim - 1))
            np.copyto(rows[: len(used)], values, "unsafe", where)
        fix = f"Replace it with a number that {dtype} holds, or give that case weight 0."
        checks.finite(name, rows, fix)
        rows[~np.pad(used, (0, length - len(used)))] = rows[np.argmax(used)]
        return rows

    arrays = [each_value(partial(checked, name), a) for name, a in cases._asdict().items()]
    for own, y in distinct_members((likelihood, cases.y))[0]:
        y = y[used]
        own.check(y if cases.observed is None else y[cases.observed[used] != 0], outputs)
    return Cases(*arrays)

"""What an ensemble tells of its fit, and the rows of its summary. No prediction reads either."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from jaxmlp._util import as_record, listing
from jaxmlp.ensemble.data import Data
from jaxmlp.ensemble.encoder import Encoder
from jaxmlp.ensemble.out_of_fold import OutOfFold
from jaxmlp.ensemble.target import Target
from jaxmlp.ensemble.weights import capped, effective_rows
from jaxmlp.likelihoods import Auxiliary, Censored, Ordinal, WithTrials, plain_of

SLOWEST_PREDICTION = "slowest_prediction"  # the one trace that is of a single training row
MOST_TARGETS = 10  # that get rows of their own in a summary


@as_record
@dataclass(frozen=True)
class Diagnostics:
    """How well the chains of `posterior` mixed. NaN means that they were too short to tell.

    Attributes:
        r_hat: the worst R-hat of the predictions. Near 1, the chains agree.
        effective_size: how many independent draws the worst prediction is worth, in the bulk of
            its distribution or in the tails, whichever is fewer.
        divergences: the trajectories after the warm-up that blew up, and so were rejected.
        trajectories: all those after the warm-up.
        traces: a few quantities by name, each as (chains, states), which is how ArviZ takes them.
    """

    r_hat: float
    effective_size: float
    divergences: int
    trajectories: int
    traces: dict[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)


@as_record
@dataclass(frozen=True, eq=False)
class Report:
    """The first three are text for the summary, and nothing else reads them."""

    cases: str = ""
    weights: str = ""
    rows: tuple[tuple[str, str], ...] = ()
    diagnostics: Diagnostics | None = None
    relevance: tuple[tuple[str, float], ...] = ()  # of each column
    errors: tuple[tuple[float, ...], ...] = ()  # (terms, outputs), of a linear model

    def with_rows(self, rows: Mapping[str, str]) -> "Report":
        return replace(self, rows=(*self.rows, *rows.items()))


def report_of(data: Data) -> Report:
    """What the summary says of the training data, which an ensemble does not keep."""
    source, used = data.source, data.source.used
    cases, weights, rows = f"{used.sum():,}", "", {}
    if not used.all():
        cases += f" of {len(used):,}"
        rows["left out"] = f"{np.sum(~used):,} row(s) with no target, or a weight of 0"
    if source.copied and data.groups is not None:
        cases += f", which are {len(np.unique(data.groups)):,} and their copies"
    if (source.weights != 1).any():
        weights = f"from {source.weights.min():.4g} to {source.weights.max():.4g}"
    if data.encoder.counted:
        weights += f", read as counts of {source.weights.sum():,.0f} rows"
    if isinstance(data.likelihood, Censored):
        is_censored = data.y[source.first_cases, 1] > 0
        counts = source.weights if data.encoder.counted else np.ones(len(is_censored))
        rows["events"] = f"{counts @ ~is_censored:,.0f}, and {counts @ is_censored:,.0f} censored"
    return Report(cases, weights).with_rows(rows)


def effective_size_row(data: Data) -> dict[str, str]:
    """How many rows the scores rest on, where unequal weights make them fewer."""
    weights = data.source.weights
    if data.encoder.counted or not np.ptp(weights):
        return {}
    limited = capped(weights)
    text = f"{effective_rows(limited):,.0f}"
    if limited.max() < weights.max():
        text += f", with weights capped at {limited.max():.4g}"
    return {"effective rows": text}


def target_rows(encoder: Encoder) -> dict[str, str]:
    target, likelihood, rows = encoder.target, encoder.likelihood, {}
    if target.names != tuple(map(str, range(len(target.names)))):
        rows["target"] = listing(target.names)
    name = "Binomial" if isinstance(likelihood, WithTrials) else type(plain_of(likelihood)).__name__
    rows["likelihood"] = name + ", censored" * isinstance(likelihood, Censored)
    if target.classes is not None:
        labels = list(map(str, target.classes.tolist()))
        rows["classes"] = " < ".join(labels) if isinstance(likelihood, Ordinal) else listing(labels)
    if isinstance(likelihood, Auxiliary) and encoder.auxiliary:
        rows[likelihood.argument] = "given" if encoder.auxiliary is True else encoder.auxiliary
    for argument in ("offset", "exposure"):
        if source := getattr(encoder, argument):
            rows[argument] = "an array" if source is True else source
    return rows


def score_rows(scores: OutOfFold, target: Target) -> dict[str, str]:
    def beside(value: float, constant: float | None) -> str:
        return f"{value:.4g}" + ("" if constant is None else f" (a constant: {constant:.4g})")

    classes, errors = target.classes is not None, np.ravel(scores.error)
    error = "error rate" if classes else "RMSE"
    # An older file has one figure for all its targets.
    of_each = [f" of {name}" for name in target.names[:MOST_TARGETS]] if len(errors) > 1 else [""]
    rows = {"out-of-fold log probability": beside(scores.score, scores.constant_score)}
    constants = np.broadcast_to(np.array(scores.constant_error), errors.shape)
    for of, value, constant in zip(of_each, errors, constants):
        if not np.isnan(value):
            rows[f"out-of-fold {error}{of}"] = beside(value, constant)
    if len(errors) > MOST_TARGETS:
        rows[f"the other {len(errors) - MOST_TARGETS:,} targets"] = "see out_of_fold.error"
    if scores.auc is not None:
        rows["out-of-fold AUC"] = f"{scores.auc:.4f}"
        rows["out-of-fold average precision"] = f"{scores.average_precision:.4f}"
    if scores.coverage is not None and not classes:
        rows["out-of-fold coverage"] = f"{scores.coverage:.1%}, by 90% intervals"
    if scores.below is not None:
        shares = ", ".join(f"{share:.1%}" for share in scores.below)
        rows["out-of-fold quantiles"] = f"{shares} lie below the 5%, 50%, 95%"
    if scores.total is not None:
        for of, total in zip(of_each, np.ravel(scores.total)):
            rows[f"out-of-fold total{of}"] = f"{total:.1%} of the true one"
    if scores.flatters and not np.isnan(errors).all():
        rows["caution"] = f"the {error} flatters, since the same few rows chose the members"
    for number, warning in enumerate(scores.warnings, 1):
        rows["warning" if number == 1 else f"warning {number}"] = warning
    return rows

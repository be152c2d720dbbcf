"""A fitted model: members, the encoder of their inputs, and the steps that calibrate them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar, cast

import jax
import numpy as np

from jaxmlp._util import Array, Summarized, Summary, TableLike, as_record, as_result, trees
from jaxmlp.core import AnyModel, Network, PaddedNetwork, Run
from jaxmlp.ensemble.coefficients import by_term, coefficient_table, coefficients
from jaxmlp.ensemble.distribution import Predictive, can_widen
from jaxmlp.ensemble.encoder import Encoder
from jaxmlp.ensemble.extrapolation import Extrapolation
from jaxmlp.ensemble.noise import Adjustment
from jaxmlp.ensemble.out_of_fold import OutOfFold
from jaxmlp.ensemble.outputs import HeldOut, held_out_mean, held_out_outputs
from jaxmlp.ensemble.report import Diagnostics, Report, score_rows, target_rows
from jaxmlp.ensemble.stacks import Stacks
from jaxmlp.ensemble.steps import Step
from jaxmlp.models import Model

Kind = TypeVar("Kind", bound=Step)


@as_record
@dataclass(frozen=True, eq=False)
class Origin:
    """Which member held out which row of the training table, which is itself not kept."""

    digest: str
    rows: Any  # booleans: the user's rows that were used
    held_out: Any  # (splits, used rows) booleans
    split_of: Array  # (members,)
    # In a file saved without rows, `rows` and `held_out` are None. This has what is left of them:
    # the number of the user's rows, and `held_out_shares`.
    sizes: tuple[int, Array] | None = None

    @property
    def held_out_shares(self) -> Array:
        """(splits,), of the used rows."""
        return self.held_out.mean(axis=1) if self.sizes is None else self.sizes[1]


@as_result
@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Summarized):
    """What `as_ensemble` and `fit` return, for `predict` and its kin. It prints as a short summary.

    It is a pytree, whose leaves are the members, their weights, the scaling and the calibration.

    Attributes:
        weights: (members,), each one's share of the average.
        out_of_fold: an `OutOfFold`; None if no case was held out. A posterior's is leave-one-out.
        run: for an ensemble of one shape, the `Run` that trained it; otherwise None.

    >>> x, y = jm.noisy_sine(0)
    >>> ensemble = jm.fit(x, y, hidden=(3,))
    >>> len(ensemble), ensemble.networks.sizes
    (5, (1, 3, 1))
    """

    _encoder: Encoder
    _members: AnyModel
    weights: Array
    _steps: tuple[Step, ...]
    _report: Report = field(default=Report(), metadata=trees.note(Report()))
    _origin: Origin | None = field(default=None, metadata=trees.note())
    out_of_fold: OutOfFold | None = field(default=None, metadata=trees.note())
    run: Run | None = field(default=None, metadata=trees.note())
    # The ensemble that gave `out_of_fold`, where that is not this one: see `scored_by`.
    _folds: "Ensemble | None" = field(default=None, metadata=trees.note())

    def __post_init__(self) -> None:
        # Copying the members would take longer than predicting one row with them.
        self.__dict__["_members"] = trees.aligned(self._members)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _in_numpy(self) -> bool:
        return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(self))

    @cached_property
    def _stacks(self) -> Stacks:
        """The members, and the further networks that even a point prediction needs."""
        # Traced networks would be joined again at every call.
        steps = [step for step in self._steps if step.noise_moves_means and self._in_numpy]
        return Stacks.of(self._members, steps)

    @property
    def classes(self) -> Array | None:
        """The labels, in the order of `predict_proba`'s columns; None for numbers."""
        return self._encoder.target.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the input columns, dropped ones too. An array's are "0", "1", ..."""
        return self._encoder.columns

    @property
    def networks(self) -> Network | PaddedNetwork | Model:
        """The members of an ensemble of one shape. They see scaled inputs and targets."""
        if not isinstance(self._members, Network | PaddedNetwork | Model):
            raise AttributeError(
                "The default ensemble's members are private. Pass hidden= or model=."
            )
        return self._members

    @property
    def coefficients(self) -> dict[str, Array] | None:
        """With `hidden=()`, the maximum likelihood fit, by term and in your units; otherwise None.

        They are on the scale of the outputs: log means for counts, and log odds against the first
        class. A level's is against its column's first. Several outputs give an array per term.
        """
        if not isinstance(self._members, Network) or len(self._members.sizes) > 2:
            return None
        return coefficients(self._encoder, self._members, self.weights)

    @property
    def standard_errors(self) -> dict[str, Array] | None:
        """From `fit(hidden=())`, those of `coefficients`, with the same keys; otherwise None.

        They are infinite for terms that are exactly collinear, and NaN above 2,000 parameters.
        """
        if not self._report.errors:
            return None
        return by_term(self._encoder.terms()[0], np.array(self._report.errors))

    @property
    def diagnostics(self) -> Diagnostics | None:
        """From `posterior`, its `r_hat`, `effective_size`, `divergences` and `traces`."""
        return self._report.diagnostics

    @property
    def relevance(self) -> dict[str, float] | None:
        """From `posterior(relevance=True)`, the scale of each column's weights, largest first."""
        return dict(self._report.relevance) or None

    @property
    def codes(self) -> dict[str, dict[str, float]]:
        """For each column of text, the number that `encode` gives each level."""
        return self._encoder.codes

    def encode(self, x: TableLike) -> Array:
        """A table as the (cases, columns) floats that `as_function` takes.

        Numbers stay as they are, dates become seconds, text becomes codes, and gaps become NaN.
        """
        return self._encoder.read(x)[1]

    def _summary(self) -> Summary:
        encoder, report = self._encoder, self._report
        of_cases = {"rows": report.cases, "weights": report.weights}
        rows = {name: text for name, text in of_cases.items() if text}
        rows |= target_rows(encoder) | encoder.summary_rows() | dict(report.rows)
        rows |= adjustment_of(self).summary_rows(encoder.likelihood, encoder.output_units[0])
        if self.out_of_fold is not None:
            rows |= score_rows(self.out_of_fold, encoder.target)
        title = f"Ensemble of {len(self):,} {'network' if len(self) == 1 else 'networks'}"
        table = coefficient_table(encoder, self.coefficients, self.standard_errors)
        return Summary(title, rows, table, most_rows=None)


def scored_by(final: Ensemble, folds: Ensemble) -> Ensemble:
    """An ensemble that predicts as `final` does, and has the out-of-fold scores of `folds`.

    It is for fits in which the average of the fold members is not the right predictor.
    """
    kept = replace(folds, out_of_fold=None, run=None)
    return replace(final, out_of_fold=folds.out_of_fold, _folds=kept)


def fold_ensemble(ensemble: Ensemble) -> Ensemble:
    """The ensemble whose members held out the rows of `out_of_fold`."""
    return ensemble if ensemble._folds is None else ensemble._folds


def step_of(ensemble: Ensemble, kind: type[Kind]) -> Kind | None:
    return next((step for step in ensemble._steps if isinstance(step, kind)), None)


def adjustment_of(ensemble: Ensemble) -> Adjustment:
    return cast(Adjustment, step_of(ensemble, Adjustment))


def with_adjustment(ensemble: Ensemble, adjustment: Adjustment) -> Ensemble:
    steps = (adjustment if isinstance(step, Adjustment) else step for step in ensemble._steps)
    return replace(ensemble, _steps=tuple(steps))


def with_summary_rows(ensemble: Ensemble, rows: Mapping[str, str]) -> Ensemble:
    return replace(ensemble, _report=ensemble._report.with_rows(rows))


def predictive_at(
    ensemble: Ensemble,
    x: Array,
    offset: Array | None,
    *,
    means_only: bool = False,
    stacks: Stacks | None = None,
) -> Predictive:
    """The predictive distribution at encoded inputs. With `x` in JAX, it is pure.

    Every prediction comes from here. `means_only` skips what changes no member's mean. `stacks`
    takes the place of the ensemble's own.
    """
    steps = []
    for step in ensemble._steps:
        steps.append((step, x))
        x, offset = step.prepare(x, offset)
    likelihood, outputs_of = ensemble._encoder.likelihood, (stacks or ensemble._stacks).at(x)
    predictive = Predictive(likelihood, outputs_of(ensemble._members), ensemble.weights[:, None])
    for step in ensemble._steps:
        predictive = step.members(predictive)
    if offset is not None:
        predictive = replace(predictive, f=predictive.f + offset[None])
    for step, own in steps:
        predictive = step.means(predictive, own)
    for step in ensemble._steps:
        if step.noise_moves_means or not means_only:
            predictive = step.noise(predictive, lambda nets: outputs_of(nets).mean(axis=0))
    # Without an `Extrapolation`, it is for training cases.
    if means_only or not (step_of(ensemble, Extrapolation) and can_widen(likelihood)):
        return predictive
    targets = len(ensemble._encoder.target.names)
    variances = [v[:, :targets] for step, own in steps if (v := step.variance(own)) is not None]
    # The distance from the data alone is mostly 0, and so is not worth more components.
    return predictive.widened(sum(variances[1:], variances[0]), smooth=len(variances) > 1)


def held_out_predictive(
    ensemble: Ensemble,
    held_out: np.ndarray,
    x: np.ndarray,
    offset: np.ndarray | None,
    outputs: HeldOut | None = None,
) -> Predictive:
    """The same for training cases, each from the members whose split has it as `held_out`."""
    if outputs is None:
        split_of = cast(Origin, ensemble._origin).split_of
        outputs = held_out_outputs(ensemble._members, split_of, held_out, x, offset)
    members = Predictive(ensemble._encoder.likelihood, outputs.f, outputs.weights(ensemble.weights))
    return adjustment_of(ensemble).held_out(members, lambda nets: held_out_mean(nets, held_out, x))

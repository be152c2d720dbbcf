"""A fitted model: members, and what it takes to read tables and to predict with them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from jaxmlp._src.base import trees
from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.run import Run
from jaxmlp._src.base.summary import Summarized, Summary
from jaxmlp._src.base.types import Array, Arrays, TableLike
from jaxmlp._src.base.varied import Varied
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.core.network import AnyModel, Network
from jaxmlp._src.core.widths import PaddedNetwork
from jaxmlp._src.likelihoods.family import Family
from jaxmlp._src.models.model import Model
from jaxmlp._src.predictive.calibration import Calibration
from jaxmlp._src.predictive.coefficients import by_term, coefficients, term_names
from jaxmlp._src.predictive.diagnostics import Diagnostics
from jaxmlp._src.predictive.out_of_fold import OutOfFold
from jaxmlp._src.predictive.outputs import HeldOut, held_out_mean, held_out_outputs, member_outputs
from jaxmlp._src.predictive.pieces import pieces_for
from jaxmlp._src.predictive.summary import coefficient_table, schema_facts, score_facts
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.schema import Schema, read_inputs

# The members' disagreement is measured on so many rows: fewer, where members are many.
DISAGREEMENT_ROWS, DISAGREEMENT_OUTPUTS = (32, 2048), 2**22
FEWEST_COMPONENTS = 8  # of a mixture that is widened by moving them apart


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


@trees.register
@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Summarized):
    """What `fit` returns. Pass it to `predict` and its kin. It prints as a short summary.

    It is a pytree, whose leaves are the members, their weights, the scaling and the calibration.

    Attributes:
        weights: (members,), each one's share of the average.
        out_of_fold: an `OutOfFold`; None if no case was held out. A posterior's is leave-one-out.
        run: for an ensemble of one shape, the `Run` that trained it; otherwise None.
        diagnostics: from `posterior`, its `r_hat`, `effective_size`, `divergences` and `traces`.

    >>> x, y = jm.noisy_sine(0)
    >>> ensemble = jm.fit(x, y, hidden=(3,))
    >>> len(ensemble), ensemble.networks.sizes
    (5, (1, 3, 1))
    """

    _schema: Schema
    _members: AnyModel
    weights: Array
    _calibration: Calibration
    _origin: Origin | None = field(metadata=trees.note())
    out_of_fold: OutOfFold | None = field(metadata=trees.note())
    run: Run | None = field(metadata=trees.note())
    _facts: tuple[tuple[str, str], ...] = field(metadata=trees.note(()))
    diagnostics: Diagnostics | None = field(default=None, metadata=trees.note())
    _relevance: tuple[tuple[str, float], ...] = field(default=(), metadata=trees.note(()))
    # The ensemble that gave `out_of_fold`, where that is not this one: see `scored_by`.
    _folds: "Ensemble | None" = field(default=None, metadata=trees.note())
    _errors: tuple[tuple[float, ...], ...] = field(default=(), metadata=trees.note(()))

    def __post_init__(self) -> None:
        # Copying the members would take longer than predicting one row with them.
        self.__dict__["_members"] = trees.aligned(self._members)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def _in_numpy(self) -> bool:
        return not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(self))

    @property
    def classes(self) -> Array | None:
        """The labels, in the order of `predict_proba`'s columns; None for numbers."""
        return self._schema.target.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the input columns, dropped ones too. An array's are "0", "1", ..."""
        return tuple(column.name for column in self._schema.encoding.columns)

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
        return coefficients(self._schema, self._members, self.weights)

    @property
    def standard_errors(self) -> dict[str, Array] | None:
        """From `fit(hidden=())`, those of `coefficients`, with the same keys; otherwise None.

        They are infinite for terms that are exactly collinear, and NaN above 2,000 parameters.
        """
        if not self._errors:
            return None
        return by_term(term_names(self._schema), np.array(self._errors))

    @property
    def relevance(self) -> dict[str, float] | None:
        """From `posterior(relevance=True)`, the scale of each column's weights, largest first."""
        return dict(self._relevance) or None

    @property
    def codes(self) -> dict[str, dict[str, float]]:
        """For each column of text, the number that `encode` gives each level."""
        columns = (c for c in self._schema.encoding.columns if c.levels.dtype.kind == "U")
        return {c.name: dict(zip(c.levels.tolist(), c.codes.tolist())) for c in columns}

    def encode(self, x: TableLike) -> Array:
        """A table as the (cases, columns) floats that `as_function` takes.

        Numbers stay as they are, dates become seconds, text becomes codes, and gaps become NaN.
        """
        return read_inputs(self._schema, x)[1]

    def _summary(self) -> Summary:
        schema, own = self._schema, dict(self._facts)
        facts = {name: fact for name, fact in own.items() if name in ("rows", "weights")}
        facts |= schema_facts(schema) | own
        facts |= self._calibration.adjustment.facts(schema.family, schema.output_scale)
        if self.out_of_fold is not None:
            facts |= score_facts(self.out_of_fold, self.classes is not None)
        title = f"Ensemble of {len(self):,} {'network' if len(self) == 1 else 'networks'}"
        table = coefficient_table(schema, self.coefficients, self.standard_errors)
        return Summary(title, facts, table)


def scored_by(final: Ensemble, folds: Ensemble) -> Ensemble:
    """An ensemble that predicts as `final` does, and has the out-of-fold scores of `folds`.

    It is for fits in which the average of the fold members is not the right predictor.
    """
    kept = replace(folds, out_of_fold=None, run=None)
    return replace(final, out_of_fold=folds.out_of_fold, _folds=kept)


def fold_ensemble(ensemble: Ensemble) -> Ensemble:
    """The ensemble whose members held out the rows of `out_of_fold`."""
    return ensemble if ensemble._folds is None else ensemble._folds


def mixture_at(
    ensemble: Ensemble, x: Array, offset: Array | None, *, means_only: bool = False
) -> Mixture:
    """The predictive distribution at encoded inputs. With `x` in JAX, it is pure.

    Every prediction comes from here. `means_only` skips what changes no member's mean.
    """
    family, weights = ensemble._schema.family, ensemble.weights[:, None]
    adjustment, extrapolation = (
        ensemble._calibration.adjustment,
        ensemble._calibration.extrapolation,
    )
    trend, leverage = ensemble._calibration.trend, ensemble._calibration.leverage
    if trend is not None and isinstance(x, Varied):
        x = np.asarray(x)
    dated = x
    x, offset = _detrended(ensemble, x, offset)
    f = member_outputs(ensemble._members, x, offset)
    if trend is not None:
        f = family.moderated(f, trend.variance(dated))
    if means_only:
        return Mixture(adjustment.for_means(family), adjustment.outputs(f), weights)
    guesses = (stack and member_outputs(stack, x).mean(axis=0) for stack in adjustment.networks)
    mixture = adjustment.mixture(family, f, weights, *guesses)
    if extrapolation is None:
        return mixture
    variance = extrapolation.variance(x)
    if leverage is not None:
        return widened(family, mixture, variance + leverage.variance(x))
    if trend is not None:
        return widened(family, mixture, variance + trend.variance(dated)[:, : variance.shape[1]])
    return family.widen(mixture, variance)


def _detrended(ensemble: Ensemble, x: Arrays, offset: Array | None) -> tuple[Arrays, Array | None]:
    """The inputs that the members see, and the offset with any trend in it."""
    trend = ensemble._calibration.trend
    if trend is None:
        return x, offset
    shift = trend.outputs(x)
    return cast(Arrays, trend.without_clocks(x)), shift if offset is None else shift + offset


def widened(family: Family, mixture: Mixture, variance: Array) -> Mixture:
    """`family.widen`, for a mixture that may have too few members to fan out."""
    copies = -(-FEWEST_COMPONENTS // len(mixture.f)) if family.widens_by_members else 1
    xp = numpy_for(mixture.f)
    f, weights = (xp.repeat(part, copies, axis=0) for part in (mixture.f, mixture.weights))
    return family.widen(replace(mixture, f=f, weights=weights / copies), variance)


def held_out_mixture(
    ensemble: Ensemble,
    x: np.ndarray,
    offset: np.ndarray | None,
    outputs: HeldOut | None = None,
    rows: slice = slice(None),
) -> Mixture:
    """The same for `rows` of the training table, each from the members that held it out.

    The other arguments hold only those rows.
    """
    origin, adjustment = ensemble._origin, ensemble._calibration.adjustment
    assert origin is not None
    x, shift = _detrended(ensemble, x, offset)
    offset = cast(np.ndarray | None, shift)
    held_out = origin.held_out[:, rows]
    if outputs is None:
        outputs = held_out_outputs(ensemble._members, origin.split_of, held_out, x, offset)
    guesses = (stack and held_out_mean(stack, held_out, x) for stack in adjustment.networks)
    weights = outputs.weights(ensemble.weights)
    return adjustment.out_of_fold().mixture(ensemble._schema.family, outputs.f, weights, *guesses)


def held_out_pieces(origin: Origin, outputs: int) -> list[slice]:
    """Of the training rows, such that the outputs of each fit in memory."""
    members_of_row = np.bincount(origin.split_of, minlength=len(origin.held_out)) @ origin.held_out
    return pieces_for(len(members_of_row), int(members_of_row.max()), outputs)


def disagreement(members: AnyModel, weights: np.ndarray, data: Data) -> np.ndarray:
    """(targets,): the variance between members' means, averaged over some training rows."""
    rows = np.clip(DISAGREEMENT_OUTPUTS // (len(members) * data.schema.outputs), *DISAGREEMENT_ROWS)
    f = member_outputs(members, data.x[:: -(-len(data.x) // rows)])
    mixture = Mixture(data.schema.likelihood, f, weights[:, None] / weights.sum())
    return np.asarray(mixture.disagreement()).mean(axis=0)

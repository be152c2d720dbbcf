"""The default recipe from end to end: encode, train bags, blend them, calibrate."""

from dataclasses import replace

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Key
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.family import Adjustment
from jaxmlp._src.likelihoods.noise import Noise
from jaxmlp._src.predictive.calibration import MOST_CALIBRATION_CASES
from jaxmlp._src.predictive.ensemble import Ensemble, Origin
from jaxmlp._src.predictive.finish import assemble, finish
from jaxmlp._src.recipes.default.bags import Trainer
from jaxmlp._src.recipes.default.budget import budget_for
from jaxmlp._src.recipes.default.calibration import fit_calibration
from jaxmlp._src.recipes.default.screening import responses_of
from jaxmlp._src.recipes.default.stages import Blend, train_and_blend
from jaxmlp._src.recipes.default.starts import Starts
from jaxmlp._src.recipes.default.target_encoding import with_target_encoding
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.tables.data import Data

FOLDS = 8  # with more, each member sees more rows, but a bag costs more
MOST_SCORED_OUTPUTS = 2**20  # rows × outputs that are kept for each bag; it bounds the memory


def fit_default(
    data: Data, splits: Splits, effort: float, key: Key, supervisor: Supervisor
) -> Ensemble:
    checks.positive("effort", effort)
    data = data.for_scoring()  # in minibatches, too, one row must not drown the rest
    # There is no penalty to weigh the cases against, so only the ratios of their weights matter.
    data = replace(data, weights=data.weights / data.weights.mean())
    # A variance output trained from the first step costs accuracy, so the noise comes last.
    outputs_asked_for = data.schema.outputs
    data = _for_means(data)
    heteroscedastic = data.schema.outputs < outputs_asked_for

    responses = responses_of(data)
    data, columns_of_split = with_target_encoding(
        generator(key, "inner folds"), data, splits, responses
    )
    budget = budget_for(
        len(data.x), effort, data.schema.target.classes is not None, FOLDS / len(splits)
    )
    starts = Starts(
        data, splits, columns_of_split, responses, budget.units, supervisor.will_not_train
    )
    scoring_rows = _scoring_rows(key, data, splits)
    trainer = Trainer(splits, starts, scoring_rows, budget.batch_size, key, supervisor)

    blend = train_and_blend(data, trainer, budget)

    # Every member has the share of its bag. Those with none are dropped.
    member_shares = np.repeat(blend.shares, len(splits))
    kept = np.flatnonzero(member_shares)
    members = trees.take(blend.bags.members, kept)
    weights = member_shares[kept]

    adjustment = fit_calibration(
        data, trainer, blend, members, weights, budget.trial_steps, heteroscedastic
    )

    origin = Origin(data.digest, data.rows, splits.validation > 0, kept % len(splits))
    facts = _summary_facts(blend, adjustment, supervisor)
    ensemble = assemble(data, members, weights, origin, adjustment, facts)
    return finish(ensemble, data, None, splits)


def _for_means(data: Data) -> Data:
    data = data.with_likelihood(data.schema.family.for_means())
    offset = None if data.offset is None else data.offset[:, : data.schema.outputs]
    return replace(data, offset=offset)


def _scoring_rows(key: Key, data: Data, splits: Splits) -> np.ndarray:
    """The rows that some split holds out; or a random sample of them, if they are many."""
    held_out = np.flatnonzero((splits.validation > 0).any(axis=0))
    most = min(MOST_CALIBRATION_CASES, MOST_SCORED_OUTPUTS // data.schema.outputs)
    return np.sort(generator(key, "judged").permutation(held_out)[:most])


def _summary_facts(blend: Blend, adjustment: Adjustment, supervisor: Supervisor) -> dict[str, str]:
    names = blend.bags.configurations
    share_of = {name: blend.shares[names == name].sum() for name in names}
    ranked = sorted(share_of.items(), key=lambda item: -item[1])
    facts = {"blend": ", ".join(f"{share:.0%} {name}" for name, share in ranked if share)}
    if isinstance(adjustment, Noise):
        facts["noise"] = "varies with the input" if adjustment.varies else "constant"
    if not supervisor.seconds_left():
        facts["unfinished"] = "training was cut short"
    return facts

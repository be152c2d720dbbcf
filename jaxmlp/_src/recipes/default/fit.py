"""The default recipe from end to end: encode, train bags, blend them, calibrate."""

from dataclasses import replace

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Key
from jaxmlp._src.engine.supervisor import Supervisor
from jaxmlp._src.objective.likelihoods import Gaussian
from jaxmlp._src.predictive import calibration as calibrate
from jaxmlp._src.predictive.ensemble import Ensemble, Origin
from jaxmlp._src.recipes.default.bags import Trainer
from jaxmlp._src.recipes.default.budget import budget_for
from jaxmlp._src.recipes.default.calibration import fit_calibration, noise_varies
from jaxmlp._src.recipes.default.screening import responses_of
from jaxmlp._src.recipes.default.stages import Blend, train_and_blend
from jaxmlp._src.recipes.default.starts import Starts
from jaxmlp._src.recipes.default.target_encoding import with_target_encoding
from jaxmlp._src.recipes.finish import assemble, finish
from jaxmlp._src.recipes.plain import with_likelihood
from jaxmlp._src.tables.data import Data
from jaxmlp._src.training.splits import Splits

FOLDS = 8  # with more, each member sees more rows, but a bag costs more
MOST_SCORED_OUTPUTS = 2**21  # rows × outputs that are kept for each bag; it bounds the memory


def fit_default(
    data: Data, splits: Splits, effort: float, key: Key, supervisor: Supervisor
) -> Ensemble:
    checks.positive("effort", effort)
    # A variance output trained from the first step costs accuracy, so the noise comes last.
    heteroscedastic = _has_noise_outputs(data)
    if heteroscedastic:
        data = _without_noise_outputs(data)

    responses = responses_of(data)
    data, columns_of_split = with_target_encoding(
        generator(key, "inner folds"), data, splits, responses
    )
    budget = budget_for(len(data.x), effort, _is_classification(data), FOLDS / len(splits))
    starts = Starts(data, splits, columns_of_split, responses, budget.units)
    scoring_rows = _scoring_rows(key, data, splits)
    trainer = Trainer(splits, starts, scoring_rows, budget.batch_size, key, supervisor)

    blend = train_and_blend(data, trainer, budget)

    # Every member has the share of its bag. Those with none are dropped.
    member_shares = np.repeat(blend.shares, len(splits))
    kept = np.flatnonzero(member_shares)
    members = trees.take(blend.bags.members, kept)
    weights = member_shares[kept]

    outputs = trainer.held_out(members, data)
    calibration = fit_calibration(
        data, trainer, blend, outputs, weights, budget.trial_steps, heteroscedastic
    )

    origin = Origin(data.digest, data.rows, splits.validation > 0, kept % len(splits))
    facts = _summary_facts(blend, calibration, supervisor)
    ensemble = assemble(data, members, weights, origin, calibration, facts)
    return finish(ensemble, data, outputs, splits)


def _is_classification(data: Data) -> bool:
    return data.schema.likelihood.most_classes > 0


def _has_noise_outputs(data: Data) -> bool:
    """Whether the likelihood takes the size of the noise from outputs of the network."""
    return data.schema.likelihood.has_noise and data.schema.outputs > data.y.shape[1]


def _without_noise_outputs(data: Data) -> Data:
    targets = data.y.shape[1]
    offset = None if data.offset is None else data.offset[:, :targets]
    return replace(with_likelihood(data, Gaussian()), offset=offset)


def _scoring_rows(key: Key, data: Data, splits: Splits) -> np.ndarray:
    """The rows that some split holds out; or a random sample of them, if they are many."""
    held_out = np.flatnonzero((splits.validation > 0).any(axis=0))
    most = min(calibrate.MOST_CASES, MOST_SCORED_OUTPUTS // data.schema.outputs)
    return np.sort(generator(key, "judged").permutation(held_out)[:most])


def _summary_facts(
    blend: Blend, calibration: calibrate.Calibration, supervisor: Supervisor
) -> dict[str, str]:
    names = blend.bags.configurations
    share_of = {name: blend.shares[names == name].sum() for name in names}
    ranked = sorted(share_of.items(), key=lambda item: -item[1])
    facts = {"blend": ", ".join(f"{share:.0%} {name}" for name, share in ranked if share)}
    if calibration.noise is not None:
        facts["noise"] = "varies with the input" if noise_varies(calibration.noise) else "constant"
    if not supervisor.seconds_left():
        facts["unfinished"] = "training was cut short"
    return facts

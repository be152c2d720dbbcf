"""The default recipe from end to end: learn inputs, race the portfolio, blend, calibrate."""

from collections import Counter
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.summary import listing
from jaxmlp._src.base.types import Key
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.likelihoods.adjustment import Adjustment
from jaxmlp._src.models.feature_network import FeatureNetwork
from jaxmlp._src.predictive.ensemble import Ensemble, Origin
from jaxmlp._src.predictive.finish import assemble, finish
from jaxmlp._src.recipes.default.bags import Trainer
from jaxmlp._src.recipes.default.calibration import fit_calibration
from jaxmlp._src.recipes.default.inputs import with_learned_inputs
from jaxmlp._src.recipes.default.portfolio import PORTFOLIO
from jaxmlp._src.recipes.default.race import Blend, race
from jaxmlp._src.recipes.default.settings import SETTINGS
from jaxmlp._src.recipes.default.starts import Starts
from jaxmlp._src.runtime.supervisor import Supervisor
from jaxmlp._src.tables.data import Data
from jaxmlp._src.tables.generated import formula_names

NAMED_FEATURES = 3  # generated ones, in the summary


def fit_default(
    data: Data, splits: Splits, effort: float, key: Key, supervisor: Supervisor, named: bool
) -> Ensemble:
    """A likelihood that the user `named` keeps its shape."""
    checks.positive("effort", effort)
    data = data.for_scoring()  # in minibatches, too, one row must not drown the rest
    # There is no penalty to weigh the cases against, so only the ratios of their weights matter.
    data = replace(data, weights=data.weights / data.weights.mean())
    # A variance output trained from the first step costs accuracy, so the noise comes last.
    data = _for_means(data)
    learns_shape = not named and data.schema.target.classes is None

    data, inputs = with_learned_inputs(key, data, splits, supervisor.will_not_train)
    steps = SETTINGS.usual_steps(len(data.x), effort)
    trainer = Trainer(splits, Starts(data, inputs), steps, key, supervisor)
    blend = race(data, trainer, list(islice(cycle(PORTFOLIO), SETTINGS.entrants_for(effort))))

    # Every member has the share of its bag. Those with none are dropped.
    kept = np.flatnonzero(blend.shares)
    members = trees.concatenate([blend.bags[i].members for i in kept])
    weights = np.repeat(blend.shares[kept], len(splits))
    adjustment = fit_calibration(data, trainer, blend, members, weights, learns_shape)

    split_of = np.arange(len(members)) % len(splits)
    origin = Origin(data.digest, data.rows, splits.validation > 0, split_of)
    facts = _summary_facts(blend, supervisor) | _generated_facts(data, members)
    if learns_shape:
        facts["likelihood"] = _shape_fact(data, adjustment)
    ensemble = assemble(data, members, weights, origin, adjustment, facts)
    return finish(ensemble, data, None, splits)


def _for_means(data: Data) -> Data:
    data = data.with_likelihood(data.schema.family.for_means())
    offset = None if data.offset is None else data.offset[:, : data.schema.outputs]
    return replace(data, offset=offset)


def _summary_facts(blend: Blend, supervisor: Supervisor) -> dict[str, str]:
    share_of: Counter[str] = Counter()
    for bag, share in zip(blend.bags, blend.shares):
        share_of[bag.configuration.description] += share
    facts = {"blend": ", ".join(f"{s:.0%} {name}" for name, s in share_of.most_common() if s)}
    if not supervisor.seconds_left():
        facts["unfinished"] = "training was cut short"
    return facts


def _shape_fact(data: Data, adjustment: Adjustment) -> str:
    target = data.schema.target
    support, *others = adjustment.supports_of(data.schema.family, len(target.names))
    limits = [] if others else support.in_words(target.centre[0], target.scale[0])
    return ", ".join(["a learned shape", *limits])


def _generated_facts(data: Data, members: FeatureNetwork) -> dict[str, str]:
    """Those that the most members read."""
    encoding = data.schema.encoding
    assert encoding.expansion is not None
    if encoding.expansion.generated is None:
        return {}
    columns = [encoding.columns[i].name for i in encoding.measurement_columns]
    names = formula_names(encoding.expansion.generated, columns)
    of_input = dict(enumerate(names, encoding.expansion.first_generated))
    read = Counter(of_input.get(i) for member in members for i in member.read_inputs().tolist())
    commonest = [name for name, _ in read.most_common() if name]
    return {"generated features": listing(commonest, NAMED_FEATURES)} if commonest else {}

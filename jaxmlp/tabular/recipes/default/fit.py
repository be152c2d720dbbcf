"""The default recipe from end to end: learn inputs, try the portfolio, blend, calibrate."""

from collections import Counter
from dataclasses import replace
from itertools import compress, cycle, islice

import numpy as np

from jaxmlp._util import checks, listing, trees
from jaxmlp.core import Gaussian, Splits, Status
from jaxmlp.ensemble import Ensemble, Origin, assemble, finish
from jaxmlp.likelihoods import Heteroscedastic
from jaxmlp.runtime import Supervisor
from jaxmlp.tabular.calibrate import LearnedNoise, for_new_cases
from jaxmlp.tabular.read import TableData, formula_names
from jaxmlp.tabular.recipes.default.bags import Trainer
from jaxmlp.tabular.recipes.default.calibration import fit_calibration
from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.default.halving import Blend, successive_halving
from jaxmlp.tabular.recipes.default.inputs import with_learned_inputs
from jaxmlp.tabular.recipes.default.longer import trained_longer
from jaxmlp.tabular.recipes.default.portfolio import PORTFOLIO
from jaxmlp.tabular.recipes.default.scale import own_scale_if_better
from jaxmlp.tabular.recipes.default.settings import candidate_count, usual_steps
from jaxmlp.tabular.recipes.default.starts import Starts
from jaxmlp.tabular.recipes.options import Method

NAMED_FEATURES = 3  # generated ones, in the summary


def fit_default(
    data: TableData, method: Method, splits: Splits, supervisor: Supervisor
) -> Ensemble:
    effort, key = method.effort, method.key
    checks.positive("effort", effort)
    data = data.for_scoring()  # in minibatches, too, one row must not drown the rest
    # There is no penalty to weigh the cases against, so only the ratios of their weights matter.
    data = replace(data, weights=data.weights / data.weights.mean())
    # A variance output trained from the first step costs accuracy, so the noise comes last.
    if isinstance(data.likelihood, Heteroscedastic):
        data = data.with_likelihood(Gaussian())
    if data.offset is not None:
        data = replace(data, offset=data.offset[:, : data.encoder.outputs])
    learns_shape = method.learns_shape(data)

    trained, inputs = with_learned_inputs(
        key, data.for_training(), splits, supervisor.will_not_train
    )
    data = replace(trained, y=data.y, warps=data.warps, without_warps=data.without_warps)
    steps = usual_steps(len(data.x), effort)
    trainer = Trainer(splits, Starts(trained, inputs), steps, key, supervisor)
    candidates = list(islice(cycle(PORTFOLIO), candidate_count(effort)))
    if own := own_scale_if_better(data, trainer, candidates[0]):
        return fit_default(own, method, splits, supervisor)
    blend = trained_longer(successive_halving(trained, trainer, candidates), trainer)

    # Every member has the share of its bag. Those with none are dropped.
    kept = np.flatnonzero(blend.shares)
    members = trees.concatenate([blend.bags[i].members for i in kept])
    weights = np.repeat(blend.shares[kept], len(splits))
    adjustment = fit_calibration(data, trainer, blend, members, weights, learns_shape)

    split_of = np.arange(len(members)) % len(splits)
    origin = Origin(data.source.digest, data.source.used, splits.validation > 0, split_of)
    unfinished = any(Status.UNFINISHED in blend.bags[i].status for i in kept)
    cut_short = unfinished or not supervisor.seconds_left()
    summary = _summary_rows(data, blend, members, cut_short)
    if learns_shape and isinstance(adjustment, LearnedNoise):
        target = data.encoder.target
        support, *others = adjustment.supports
        units = target.centre[0], target.scale[0], np.nanstd(data.unscaled[:, 0])
        limits = [] if others else support.in_words(*units)
        shape = "a learned shape" + " on a log-like scale" * any(data.warps)
        if others and any(data.warps):
            shape += f" for {listing(list(compress(target.names, data.warps)))}"
        summary["likelihood"] = ", ".join([shape, *limits])
    ensemble = assemble(data, members, weights, origin, adjustment, summary)
    ensemble = finish(ensemble, data, blended=True, cut_short=cut_short)
    return for_new_cases(ensemble, data, splits, len(candidates))


def _summary_rows(
    data: TableData, blend: Blend, members: FeatureNetwork, cut_short: bool
) -> dict[str, str]:
    share_of: Counter[str] = Counter()
    for bag, share in zip(blend.bags, blend.shares):
        share_of[bag.configuration.description] += share
    summary = {"blend": ", ".join(f"{s:.0%} {name}" for name, s in share_of.most_common() if s)}
    if cut_short:
        summary["unfinished"] = "training was cut short"
    encoding = data.encoder.encoding
    if encoding.expansion is not None and encoding.expansion.generated is not None:
        columns = [encoding.columns[i].name for i in encoding.measurement_columns]
        names = formula_names(encoding.expansion.generated, columns)
        of_input = dict(enumerate(names, encoding.expansion.first_generated))
        read = Counter(of_input.get(i) for member in members for i in member.read_inputs().tolist())
        if commonest := [name for name, _ in read.most_common() if name]:
            summary["generated features"] = listing(commonest, NAMED_FEATURES)
    return summary

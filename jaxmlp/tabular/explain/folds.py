"""What analyses need of an ensemble's folds: which members held out which rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from jaxmlp._util import checks, trees
from jaxmlp.ensemble import Ensemble, Extrapolation, Origin, fold_ensemble
from jaxmlp.likelihoods import link_of
from jaxmlp.tabular.explain.query import TableQuery
from jaxmlp.tabular.read import for_held_out_rows, schema_of


def scored_origin(ensemble: Ensemble) -> Origin | None:
    """That of the members which gave its out-of-fold scores."""
    return fold_ensemble(ensemble)._origin


def held_out_parts(
    query: TableQuery, held_out: np.ndarray
) -> Iterator[tuple[TableQuery, np.ndarray]]:
    """Queries of the members that held out the same rows, each with the numbers of those rows.

    `held_out` is (splits, rows). Training rows need no extrapolation variance.
    """
    ensemble = fold_ensemble(query.ensemble)
    assert ensemble._origin is not None
    schema = schema_of(ensemble)
    schema = replace(schema, encoding=for_held_out_rows(schema.encoding))
    steps = [step for step in ensemble._steps if not isinstance(step, Extrapolation)]
    patterns, pattern_of_row = np.unique(held_out.T, axis=0, return_inverse=True)
    for number, splits in enumerate(patterns):
        own = np.flatnonzero(splits[ensemble._origin.split_of])
        if not len(own):
            continue
        part = replace(
            ensemble,
            _encoder=schema,
            _members=trees.take(ensemble._members, own),
            weights=ensemble.weights[own] / ensemble.weights[own].sum(),
            _steps=tuple(step.of_splits(np.flatnonzero(splits)) for step in steps),
        )
        yield query.of(part), np.flatnonzero(pattern_of_row.ravel() == number)


def mean_and_band(
    query: TableQuery, curves_of: Callable[[TableQuery], np.ndarray], coverage: float
) -> list[np.ndarray]:
    """The mean and the two ends of curves that have members first.

    The band is a jackknife over the folds; or, if there are none, the members' quantiles.
    """
    ensemble, curves = query.ensemble, curves_of(query)
    mean = np.tensordot(ensemble.weights / np.sum(ensemble.weights), curves, 1)
    if ensemble._origin is None and fold_ensemble(ensemble) is not ensemble:
        ensemble = fold_ensemble(ensemble)  # whose members differ in their rows
        curves = curves_of(query := query.of(ensemble))
    origin, weights = ensemble._origin, np.asarray(ensemble.weights, float)
    tail = (1 - coverage) / 2
    if origin is None or len(splits := np.unique(origin.split_of)) < 2:
        if origin is not None or ensemble.run is not None:
            checks.warn(
                "All members of this model trained on the same rows, so the band shows only how "
                "they differ, and is too narrow. For one that covers, use fit with folds."
            )
        ends = np.quantile(curves, [tail, 1 - tail], axis=0, weights=weights, method="inverted_cdf")
        return [mean, *ends]
    # On the scale of the link, a symmetric band holds only possible values.
    link = link_of(query.encoder.likelihood)
    shares = weights * (origin.split_of == splits[:, None])
    by_split = link(np.tensordot(shares / shares.sum(axis=1, keepdims=True), curves, 1))
    # Folds share most of their rows, so they differ less than new samples would, by this factor.
    factor = 1 / origin.held_out_shares[splits].mean() - 1
    half = special.stdtrit(len(splits) - 1, 1 - tail) * np.sqrt(factor * by_split.var(axis=0))
    return [mean, link.inverse(link(mean) - half), link.inverse(link(mean) + half)]

"""From a mixture on the model's scale to the user's units and classes."""

import numpy as np

from jaxmlp._src.base.namespace import numpy_for
from jaxmlp._src.base.types import Array
from jaxmlp._src.core.average import Mixture
from jaxmlp._src.tables.schema import Schema


def user_log_prob(schema: Schema, mixture: Mixture, y: Array) -> Array:
    """(cases,), with any density in the user's units; NaN where there is no target or no member."""
    xp = numpy_for(mixture.f)
    unknown = xp.isnan(y).all(axis=1) | ~mixture.weights.any(axis=0)
    return xp.where(unknown, np.nan, mixture.log_prob(y) - log_units(schema, mixture, y))


def log_units(schema: Schema, mixture: Mixture, y: Array) -> Array:
    """(cases,): what the scaling of y added to its log probability."""
    xp, scale = numpy_for(mixture.f), schema.target.scale
    has_units = schema.family.has_density(mixture, y) & ~xp.isnan(y)
    return xp.where(has_units, numpy_for(scale).log(scale)[None], 0).sum(axis=1)


def predictions(schema: Schema, mixture: Mixture) -> Array:
    """(cases, columns) on the model's scale: means, or the probabilities of classes."""
    return schema.family.predictions(mixture.mean())


def member_predictions(schema: Schema, mixture: Mixture) -> Array:
    return schema.family.predictions(mixture.member_means())


def in_user_units(schema: Schema, predicted: Array) -> Array:
    return predicted if schema.target.classes is not None else schema.target.in_units(predicted)


def likeliest(schema: Schema, probabilities: Array) -> Array:
    """(cases, targets) class codes."""
    if len(schema.target.names) > 1:
        return (probabilities > 0.5).astype(int)
    return probabilities.argmax(axis=1)[:, None]

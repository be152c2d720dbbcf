"""The coefficients of an average of linear models, in the user's units."""

from typing import Any

import numpy as np

from jaxmlp._util import Array
from jaxmlp.core import Network
from jaxmlp.ensemble.encoder import Encoder
from jaxmlp.likelihoods import Ordinal, link_of

MOST_OUTPUTS = 6  # whose coefficients are shown side by side; more follow one another


def coefficients(encoder: Encoder, nets: Network, weights: Array) -> dict[str, Array]:
    (names, inputs), (scale, centre) = encoder.terms(), encoder.output_units
    slopes, bias = (
        np.tensordot(weights, np.asarray(p[0], float), 1) for p in (nets.weights, nets.biases)
    )
    f = link_of(encoder.likelihood).contrasts(inputs @ np.vstack([slopes, bias])) * scale
    f[0] += centre
    return by_term(names, f)


def by_term(names: list[str], values: np.ndarray) -> dict[str, Array]:
    """From (terms, outputs): a number for each term, or an array if there are several outputs."""
    return dict(zip(names, values[:, 0].tolist() if values.shape[1] == 1 else values))


def coefficient_table(
    encoder: Encoder, terms: dict[str, Array] | None, errors: dict[str, Array] | None
) -> dict[str, Any] | None:
    outputs = _output_names(encoder)
    if not terms:
        return None
    if len(outputs) > MOST_OUTPUTS:
        parts = {"coefficient": terms, "standard error": errors}
        return {"term": [term + name for name in outputs for term in terms]} | {
            heading: np.ravel(list(part.values()), "F") for heading, part in parts.items() if part
        }
    table: dict[str, Any] = {"term": list(terms)}
    for i, name in enumerate(outputs):
        table[f"coefficient{name}"] = [np.ravel(value)[i] for value in terms.values()]
        if errors is not None:
            heading = "standard error" + (name if len(outputs) > 1 else "")
            table[heading] = [np.ravel(error)[i] for error in errors.values()]
    return table


def _output_names(encoder: Encoder) -> list[str]:
    """What the coefficients add up to, for each output that is shown."""
    target, scale = encoder.target, link_of(encoder.likelihood).name
    if len(target.names) > 1:
        return [f" ({scale or 'mean'} of {name})" for name in target.names]
    if target.classes is not None and not isinstance(encoder.likelihood, Ordinal):
        return [f" (log odds of {label})" for label in target.classes[1:]]
    return [f" ({scale})" if scale else ""]

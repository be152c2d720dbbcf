"""Fitting a distribution whose few parameters are each linear in some terms of a case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxmlp.optimizers import Expansion, Minimum, minimize

# Of a parameter, for a finite difference. Exact derivatives would take JAX one to two seconds to
# compile, which is far longer than the whole search.
NUDGE = 1e-5
SMALLEST_GAIN = 0.2  # nats in all, that a step must promise
MOST_STEPS, HALVINGS = 25, 8
LONGEST_STEP = 2.0  # of a coefficient, since the terms have an sd of 1
# Nats that a useless stage is taken to gain: in all, and for each coefficient. It would be ½ for
# each, if the terms were not themselves fitted to these cases.
OPTIMISM, OPTIMISM_EACH = 2.0, 1.0


@dataclass(frozen=True)
class Regression:
    """Its coefficients are (parameters, terms), each with a Gaussian prior around 0."""

    log_probs: Callable[[np.ndarray], np.ndarray]  # (cases,) from (parameters, cases)
    terms: np.ndarray  # (terms, cases)
    weights: np.ndarray  # (cases,)
    precisions: np.ndarray  # of the prior

    def fit_in_stages(self, stages: Sequence[np.ndarray]) -> np.ndarray:
        """Each stage frees some coefficients, and keeps only as much of their change as it earns.

        That share is 1 - optimism / gain, or none, as in the James-Stein estimator. So with few
        cases the later stages fade out smoothly.
        """
        coefficients, fitted = np.zeros(self.precisions.shape), stages[0]
        coefficients[fitted] = self._maximise(coefficients, fitted).point
        for free in stages[1:]:
            found = self._maximise(coefficients, free)
            optimism = OPTIMISM + OPTIMISM_EACH * found.freedom[~fitted[free]].sum()
            if found.gain > optimism:
                share = 1 - optimism / found.gain
                coefficients[free] += share * (found.point - coefficients[free])
            fitted = fitted | free
        return coefficients

    def _maximise(self, start: np.ndarray, free: np.ndarray) -> Minimum:
        def expand(point: np.ndarray) -> Expansion:
            coefficients = start.copy()
            coefficients[free] = point
            parameters = coefficients @ self.terms
            at = self.log_probs(parameters)
            return -self.weights @ at, lambda: self._derivatives(parameters, at, free)

        return minimize(
            expand, start[free], SMALLEST_GAIN, self.precisions[free],
            steps=MOST_STEPS, halvings=HALVINGS, longest_step=LONGEST_STEP,
        )  # fmt: skip

    def _derivatives(
        self, parameters: np.ndarray, at: np.ndarray, free: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outer product of the cases' gradients stands in for the Hessian (Berndt et al. 1974).

        A case depends on the coefficients only through its few parameters.
        """
        nudges = NUDGE * np.eye(len(free))[..., None]
        scores = np.concatenate(
            [
                (self.log_probs(parameters + nudge) - at) / NUDGE * self.terms[its_terms]
                for nudge, its_terms in zip(nudges, free)
                if its_terms.any()
            ]
        )
        return -scores @ self.weights, (scores * self.weights) @ scores.T

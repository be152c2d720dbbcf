"""Fitting a distribution whose few parameters are each linear in some terms of a case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

NUDGE = 1e-5  # of a parameter, for a finite difference
MOST_STEPS = 25
SMALLEST_GAIN = 0.2  # nats in all, that a step must promise
HALVINGS = 8  # of a step that gains nothing
LONGEST_STEP = 2.0  # of a coefficient, since the terms have an sd of 1
# Nats that a useless stage is taken to gain: in all, and for each coefficient. It would be ½ for
# each, if the terms were not themselves fitted to these cases.
LUCK, LUCK_EACH = 2.0, 1.0


@dataclass(frozen=True)
class Regression:
    """Its coefficients are (parameters, terms), each with a Gaussian prior around 0."""

    log_probs: Callable[[np.ndarray], np.ndarray]  # (cases,) from (parameters, cases)
    terms: np.ndarray  # (terms, cases)
    weights: np.ndarray  # (cases,)
    precisions: np.ndarray  # of the prior

    def fit_in_stages(self, stages: Sequence[np.ndarray]) -> np.ndarray:
        """Each stage frees some coefficients, and keeps only as much of their change as it earns.

        That share is 1 - luck / gain, or none, as in the James-Stein estimator. So with few cases
        the later stages fade out smoothly.
        """
        coefficients, _, _ = self.maximise(np.zeros(self.precisions.shape), stages[0])
        fitted = stages[0]
        for free in stages[1:]:
            found, gain, freedom = self.maximise(coefficients, free)
            luck = LUCK + LUCK_EACH * freedom[~fitted[free]].sum()
            if gain > luck:
                coefficients = coefficients + (1 - luck / gain) * (found - coefficients)
            fitted = fitted | free
        return coefficients

    def maximise(self, start: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """The best coefficients, the nats that they gain, and each free one's degree of freedom.

        This is Newton's method, with the Hessian replaced by the outer product of the cases'
        gradients (Berndt, Hall, Hall and Hausman 1974).
        """
        coefficients, (of_cases, first) = start, self._evaluate(start)
        total, prior = first, np.diag(self.precisions[free])
        for _ in range(MOST_STEPS):
            scores = self._scores(coefficients, of_cases, free)
            information = (scores * self.weights) @ scores.T
            gradient = scores @ self.weights - prior @ coefficients[free]
            step = np.zeros(start.shape)
            step[free] = np.linalg.solve(information + prior, gradient)
            if not gradient @ step[free] / 2 > SMALLEST_GAIN:
                break
            step *= min(LONGEST_STEP / abs(step).max(), 1)
            for halving in range(HALVINGS):
                trial = coefficients + step / 2**halving
                if (found := self._evaluate(trial))[1] > total:
                    coefficients, (of_cases, total) = trial, found
                    break
            else:
                break
        freedom = np.diag(np.linalg.solve(information + prior, information))
        return coefficients, total - first, freedom

    def _evaluate(self, coefficients: np.ndarray) -> tuple[np.ndarray, float]:
        """Each case's log probability, and the log posterior density."""
        of_cases = self.log_probs(coefficients @ self.terms)
        return of_cases, self.weights @ of_cases - np.sum(self.precisions * coefficients**2) / 2

    def _scores(self, coefficients: np.ndarray, at: np.ndarray, free: np.ndarray) -> np.ndarray:
        """(free coefficients, cases). A case depends on them only through its few parameters."""
        parameters, nudges = coefficients @ self.terms, NUDGE * np.eye(len(free))[..., None]
        return np.concatenate(
            [
                (self.log_probs(parameters + nudge) - at) / NUDGE * self.terms[its_terms]
                for nudge, its_terms in zip(nudges, free)
                if its_terms.any()
            ]
        )

"""Questions asked of a fitted model: effects, importance and comparisons."""

from jaxmlp.tabular.explain.compare import Comparison, compare
from jaxmlp.tabular.explain.effect import Curve, Effect, Interaction, effect
from jaxmlp.tabular.explain.explain import Explanation, explain
from jaxmlp.tabular.explain.importance import Importance, importance

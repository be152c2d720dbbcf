"""Questions asked of a fitted model: `effect`, `importance`, `explain` and `compare`.

The first two give one column at a time other values, by way of `probes`. `wide` makes that quick
for tables of many columns. `curves` and `bands` hold the arithmetic of `effect`, and `shapley` that
of `explain`.
"""

from jaxmlp.tabular.explain.compare import Comparison, compare
from jaxmlp.tabular.explain.effect import Curve, Effect, Interaction, effect
from jaxmlp.tabular.explain.explain import Explanation, explain
from jaxmlp.tabular.explain.importance import Importance, importance

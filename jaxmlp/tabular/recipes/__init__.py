"""What to train for a table."""

from jaxmlp.tabular.recipes.default.feature_network import FeatureNetwork
from jaxmlp.tabular.recipes.fit import fit
from jaxmlp.tabular.recipes.posterior import posterior
from jaxmlp.tabular.recipes.search import Search, search, setting_text

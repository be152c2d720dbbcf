"""What to train for a table: `fit`, `search` and `posterior`.

Each reads the table by its `options`. `fit` splits the rows and runs one recipe: `default`, `plain`
or `linear`. For a forecast, `time_order` runs it twice, on what a `trend` leaves. A
`panel` has one for each of its series.
"""

from jaxmlp.tabular.recipes.fit import fit
from jaxmlp.tabular.recipes.posterior import posterior
from jaxmlp.tabular.recipes.search import Search, search, setting_text

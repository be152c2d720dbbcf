"""`fit` on a dataframe: a client of the library, which loads on first use.

Only here may code guess what a column means or which recipe suits. From the bottom:

    read       From a dataframe to a schema and arrays
    calibrate  The default fit's learned noise, bounds and trends
    explain    Effects, importance, Shapley values and comparisons
    recipes    `fit`, `search`, the default, linear models and forecasts
    records    What files leave out of all these
"""

# Once any table code is in use, `save` must know what to leave out.
from jaxmlp.tabular import records  # noqa: F401

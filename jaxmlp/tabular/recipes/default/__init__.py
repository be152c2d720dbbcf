"""The default ensemble: what `fit` trains when it is given no model.

A *configuration* is a set of hyperparameters and a way to initialise. A *bag* is one
configuration trained on every split, so that it has an out-of-fold prediction for each row.
The configurations of a *portfolio* are tried on a few splits. Those that help a blend there
become whole bags, which are blended and calibrated. All stages run the same compiled program.

In reading order:

    fit.py              the recipe from end to end
    scale.py            whether a target is learned on a scale like its logarithm's
    settings.py         how wide the members are, how many there are, and how long they train
    configurations.py   what can differ between members
    portfolio.py        the table of configurations, which was chosen offline
    halving.py          the schedule, which is successive halving
    longer.py           going on with the best bags, where that pays
    bags.py             training bags, and their out-of-fold outputs
    blend.py            the weight of each bag
    calibration.py      a temperature for classes, or the noise of a real target
    starts.py           the initial features and weights of a member
    inputs.py           the inputs that each split learns from its own rows:
    generation.py         differences, ratios and products of columns, chosen with boosting.py
    screening.py          which inputs a linear model finds useful
    target_encoding.py    inputs for categories of many levels

A member is a `FeatureNetwork`, and its optimiser is `Soap`.

Where a constant of this folder has no derivation or source beside it, it was chosen by hand. Its
comment then says what it trades off.
"""

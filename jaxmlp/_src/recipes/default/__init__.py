"""The default ensemble: what `fit` trains when it is given no model.

A *configuration* is a set of hyperparameters and a way to initialise. A *bag* is one
configuration trained on every fold, so that it has an out-of-fold prediction for each row.
A short trial trains one bag of each configuration; the main stage trains more bags of those that
blended best; and calibration follows. All stages run the same compiled program.

In reading order:

    fit.py              the recipe from end to end
    configurations.py   the table of configurations
    budget.py           how wide the members are, how many there are, and how long they train
    stages.py           the trial and the main stage
    bags.py             training bags, and their out-of-fold outputs
    blend.py            the weight of each bag
    calibration.py      a temperature for classes, or the noise of a real target
    starts.py           the initial features and weights of a member
    screening.py        which inputs a linear model finds useful
    target_encoding.py  inputs for categories of many levels

A member is a `models.feature_network.FeatureNetwork`, and its optimiser is `Soap`.

Where a constant of this folder has no derivation or source beside it, it was chosen by hand, most
often by tuning on TabArena's tables. Its comment then says what it trades off.
"""

"""`fit(hidden=())`: the maximum likelihood fit on all rows. Folds only score it.

fit.py        the recipe from end to end
maximum.py    the derivatives for Newton's last steps, and whether there is a maximum
errors.py     the covariance of the parameters, and the standard errors
"""

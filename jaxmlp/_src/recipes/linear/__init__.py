"""`fit(hidden=())`: the maximum likelihood fit on all rows. Folds only score it.

fit.py        the recipe from end to end
maximum.py    Newton's last steps to the maximum, and whether there is one
errors.py     the covariance of the parameters, and the standard errors
"""

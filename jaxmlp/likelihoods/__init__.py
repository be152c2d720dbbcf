"""The built-in likelihoods beyond the lecture's three, one in each file.

`links` says how each one's outputs stand to its targets, `noise_parameter` reads and sets the size
of its noise, and `auxiliary` adds censoring or a number of trials to any of them.
"""

"""Posterior distributions of the weights: by Markov chains, and by Laplace's method."""

"""The lecture's method, as pure functions. Every call of jaxmlp runs this code.

Read it in this order, beside docs/method.md:

1. `network`: the perceptron, its starting weights and its outputs.
2. `likelihood`: the probability of a target, given the outputs.
3. `objective`: minus the log likelihood, plus a penalty.
4. `backprop`: its gradient, by hand.
5. `descent`: a step against the gradient.
6. `splits`: which cases are for estimation, and which for validation.
7. `problem`: the data and the settings of a run, in one pytree.
8. `train`: many steps, stopped early, for one member and for many.
9. `average`: the members' predictions together.

`xla` holds quicker forms of three formulas, and can be skipped.
"""

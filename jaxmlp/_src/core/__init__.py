"""The lecture's method, as pure functions. Every call of jaxmlp runs this code.

Read it in this order, beside docs/method.md:

1. `network`: the perceptron and its outputs.
2. `start`: its starting weights.
3. `likelihood`: the probability of a target, given the outputs.
4. `objective`: minus the log likelihood, plus a penalty.
5. `backprop`: its gradient, by hand.
6. `descent`: a step against the gradient.
7. `splits`: which cases are for estimation, and which for validation.
8. `problem`: the data and the settings of a run, in one pytree.
9. `train`: many steps, stopped early, for one member and for many.
10. `average`: the members' predictions together.

The rest can be skipped. `train_one` and `implicit` give training a derivative, `widths` lets one
stack hold several widths, and `xla` holds quicker forms of three formulas.
"""

"""The lecture's method, as pure functions. Every call of jaxmlp runs this code.

Read it in this order, beside docs/method.md:

1. `network`: the perceptron and its outputs.
2. `start`: its starting weights.
3. `likelihood`: the probability of a target, given the outputs.
4. `objective`: minus the log likelihood, plus a penalty.
5. `backprop`: its gradient, by hand.
6. `descent`: a step against the gradient, and the `Optimizer` that any other rule subclasses.
7. `splits`: which cases are for estimation, and which for validation.
8. `problem`: the data and the settings of training, in one pytree.
9. `run`: the state of training, which is also its result.
10. `train`: many steps and checks, for one member and for many.
11. `stopping`: what a check finds, and when that ends training.
12. `average`: the members' predictions together.

The rest can be looked up when it is met:

- `model`: what any model offers, and stacks of models. `widths`: a stack of several widths.
- `members`: settings that differ by member. `formulas`: how a likelihood becomes a pytree.
- `cases`: the check of x and y. `batches`: chunks and minibatches of them.
- `train_one`, `implicit`: training with a derivative. `xla`: quicker forms of three formulas.
"""

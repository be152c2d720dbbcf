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
- `history`, `metrics`: what a run records. `table`: a row for each member.
- `settings`, `digests`, `same_rows`, `resume`: what a run keeps, and how it goes on.
- `stack`, `joining`: several runs, or models, made one. `traces`: what your code traces to.
- `quantiles`: from a cdf to quantiles and random draws.
- `train_one`, `whole_run`, `implicit`: training with a derivative.
- `xla`: quicker forms of three formulas.
- `traces`: what the user's code traces to, by which its programs are found.
"""

from jaxmlp.core import xla
from jaxmlp.core.average import Mixture
from jaxmlp.core.backprop import backprop
from jaxmlp.core.batches import CHUNK_CASES, VECTOR, summed
from jaxmlp.core.cases import (
    AsGiven,
    Batch,
    Cases,
    LazyInputs,
    SplitCases,
    as_batch,
    as_cases,
    as_offset,
    as_targets,
    cases_last,
    noisy_sine,
)
from jaxmlp.core.descent import (
    Check,
    GradientDescent,
    Optimizer,
    Schedule,
    as_optimizer,
    gradient_descent,
)
from jaxmlp.core.digests import digest_of, precision, split_digest
from jaxmlp.core.formulas import FOR_ONE_CASE, Formulas, check_positive_field, check_targets
from jaxmlp.core.history import (
    HISTORY_LENGTH,
    NEVER,
    History,
    alike,
    checked_steps,
    default_steps,
    joined,
    on_steps,
    padded_steps,
    thinned,
)
from jaxmlp.core.implicit import DENSE_LIMIT
from jaxmlp.core.joining import models_in_one_row
from jaxmlp.core.likelihood import (
    Bernoulli,
    Categorical,
    Gaussian,
    Likelihood,
    as_likelihood,
    or_one,
)
from jaxmlp.core.members import (
    PerLayer,
    PerMember,
    check_members,
    checked_step_size,
    distinct_members,
    each_value,
    first_value,
    is_per_member,
    member_values,
    per_layer,
    per_member,
    refuse_varying,
    separate,
    sweep,
    varying,
)
from jaxmlp.core.metrics import Metrics, MetricsLike
from jaxmlp.core.model import (
    AnyModel,
    Group,
    Net,
    Result,
    VectorLayout,
    as_inputs,
    as_stack,
    in_arrays,
    is_stack,
    over_members,
    over_stacks,
    to_vectors,
)
from jaxmlp.core.network import (
    ACTIVATIONS,
    Activation,
    Network,
    activation_function,
    activation_name,
    apply,
    features,
    needs_network,
    needs_one_width,
)
from jaxmlp.core.objective import (
    Objective,
    Penalty,
    PenaltyLike,
    as_penalty,
    case_constants,
    case_losses,
    l2_penalty,
    nll,
    objective,
    outputs_with_offset,
    total_loss,
)
from jaxmlp.core.problem import Problem, Stopping, as_rule, build_problem, checked_batch_size
from jaxmlp.core.quantiles import draw_by_inversion
from jaxmlp.core.resume import (
    CANNOT_GO_ON,
    Same,
    compared,
    is_same_kind,
    reopened,
    settings_of,
    state_kind,
    taken_up,
    with_kept,
)
from jaxmlp.core.run import Run, Status, in_one_row, stopped_untrained, with_member_axes
from jaxmlp.core.same_rows import (
    OF_ROWS,
    OTHER_SPLITS,
    changed_arrays,
    check_row_count,
    check_same_rows,
    kept_for_rows,
    row_digests,
    validates_on_trained_cases,
)
from jaxmlp.core.settings import (
    Code,
    Default,
    Settings,
    Shared,
    as_argument,
    default,
    distinct,
    for_members,
)
from jaxmlp.core.splits import (
    MANY_CLASSES,
    Splits,
    bootstrap,
    checked_splits,
    folds,
    holdout,
    time_folds,
)
from jaxmlp.core.stack import stack
from jaxmlp.core.start import BYTES_PER_PARAMETER, SMALL_SCALE, init, is_linear, layer_sizes
from jaxmlp.core.traces import (
    likelihood_trace,
    loss_trace,
    model_trace,
    objective_trace,
    optimizer_trace,
    penalty_trace,
    problem_trace,
    update_trace,
)
from jaxmlp.core.train import (
    BEFORE_START,
    advance_members,
    finish,
    is_running,
    moving_part,
    position,
    start_members,
)
from jaxmlp.core.train_one import train_one
from jaxmlp.core.widths import PaddedNetwork
from jaxmlp.core.xla import affine, any_dot, dot, polynomial, softplus, transposed

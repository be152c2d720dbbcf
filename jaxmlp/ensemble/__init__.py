"""`Ensemble`, and all that it does with arrays.

- `average`: `as_ensemble`. `assembly`: the steps that every ensemble takes after training.
- `ensemble`: the members, their `encoder`, and the calibration `steps` in order.
- `distribution`: the one predictive distribution, which `prediction` asks through a `query`.
- `outputs`, `stacks`, `one_row`: how the members are run on new rows.
- `noise`, `extrapolation`, `continuation`, `copula`: the library's own steps. The middle two
  measure slopes by `probing`.
- `out_of_fold`, `findings`, `report`: the scores, what they show to be amiss, and the summary.
"""

from jaxmlp.ensemble import privacy
from jaxmlp.ensemble.arguments import (
    checked_targets,
    or_column,
    read_auxiliary,
    read_offset,
    read_y,
)
from jaxmlp.ensemble.assembly import assemble, extrapolation_of, finish, warn_of_scores
from jaxmlp.ensemble.average import (
    as_ensemble,
    average_of_run,
    origin_of,
    plain_average,
    undiverged_members,
    validation_of,
    warn_of_diverged,
)
from jaxmlp.ensemble.chunked import Chunked
from jaxmlp.ensemble.continuation import Continuation, held_at
from jaxmlp.ensemble.copula import Copula
from jaxmlp.ensemble.data import Data, Source, data_digest
from jaxmlp.ensemble.distribution import TINY, Predictive, can_widen, has_intervals, shares_below
from jaxmlp.ensemble.encoder import ArrayEncoder, Encoder, Rows
from jaxmlp.ensemble.ensemble import (
    Ensemble,
    Origin,
    adjustment_of,
    fold_ensemble,
    held_out_predictive,
    predictive_at,
    scored_by,
    step_of,
    with_adjustment,
    with_summary_rows,
)
from jaxmlp.ensemble.extrapolation import Extrapolation
from jaxmlp.ensemble.findings import audit
from jaxmlp.ensemble.noise import (
    MOST_CALIBRATION_CASES,
    SMALLEST_NOISE,
    Adjustment,
    NoiseParameter,
    Temperature,
    Validation,
    estimate_noise,
    fit_temperature,
)
from jaxmlp.ensemble.optimism import choice_count, selection_bias
from jaxmlp.ensemble.out_of_fold import WITHOUT_ROWS, OutOfFold
from jaxmlp.ensemble.outputs import (
    HeldOut,
    compile_outputs_ahead,
    held_out_mean,
    held_out_outputs,
    in_input_type,
    member_outputs,
    outputs_on_host,
    sum_over_inputs,
)
from jaxmlp.ensemble.prediction import (
    as_function,
    interval,
    log_prob,
    predict,
    predict_members,
    predict_proba,
    quantile,
    sample,
    uncertainty,
)
from jaxmlp.ensemble.privacy import MIN_COUNT
from jaxmlp.ensemble.probing import FARTHEST
from jaxmlp.ensemble.query import AT_A_TIME, FEWEST_AT_A_TIME, Fitted, Query, ensemble_of
from jaxmlp.ensemble.report import SLOWEST_PREDICTION, Diagnostics, Report, report_of
from jaxmlp.ensemble.rescaled import Rescaled, unit_scale
from jaxmlp.ensemble.steps import MeanOutputs, Step
from jaxmlp.ensemble.target import Target, unscaled_target
from jaxmlp.ensemble.weights import capped, effective_rows, in_effective_rows, mean_and_error

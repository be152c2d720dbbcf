"""How wide the members are, how many there are, and how long they train.

Every number here trades time against accuracy. A pair of lists gives the corners of a piecewise
linear function, which is flat beyond its ends.
"""

import math
from typing import NamedTuple

import numpy as np

# Small tables are padded to this many rows, so that they share one compiled program.
SMALL_TABLE_ROWS = 2048
SMALL_TABLE_BATCH_SIZE = 128
BATCH_SIZE = 256

# Units in each hidden layer, and the rows above which a table gets the wide ones.
NARROW_UNITS = 64
WIDE_UNITS = 128
LARGE_REGRESSION_ROWS = 20_000
LARGE_CLASSIFICATION_ROWS = 4000

# Classifiers gain more from width than from steps, so they get it sooner, and pay in steps.
WIDE_CLASSIFIER_ROWS = [20_000, 50_000]
WIDE_CLASSIFIER_STEP_FACTORS = [0.45, 1]
TRIAL_STEP_FACTOR_POWER = 0.7  # the trial, which is short already, pays less

# At effort 1, steps = STEPS × (rows / 1000) ** GROWTH, with the rows clipped to this range.
FEWEST_BUDGETED_ROWS = 900
MOST_BUDGETED_ROWS = 100_000
TRIAL_STEPS = 160  # for each bag
TRIAL_GROWTH = 0.35
MAIN_STEPS = 1400  # for all bags together
MAIN_GROWTH = 0.63
MAIN_BAGS = 3  # at effort 1

FEWEST_TRIAL_STEPS = 10
LINEAR_STEPS_DIVISOR = 3  # a linear configuration gets a third of the trial's steps
FEWEST_LINEAR_STEPS = 48

# A large classifier gets fewer main steps as the best loss of the trial nears that of a linear bag.
LOSS_RATIOS = [0.85, 0.97]
LOSS_RATIO_STEP_FACTORS = [1, 0.3]

# Where the trial's best steps came early it overfitted, and longer runs would too. The main steps
# then go to more and shorter bags.
BEST_STEP_FRACTIONS = [0.5, 0.75, 0.92]
BEST_STEP_BAG_FACTORS = [2.5, 1.5, 0.6]

MAIN_TIME_FRACTION = 0.85  # of the seconds that are left; the rest is for calibration

# A validation check reads every row and copies the state. Checks may read this fraction of the
# rows that training reads. They need no gradient, so that is about a twentieth of the work.
CHECKED_ROWS_FRACTION = 0.15
COPY_COST_IN_ROWS = 1000
FEWEST_CHECKS = 6
MOST_CHECKS = 25


class Budget(NamedTuple):
    units: int  # in each hidden layer
    batch_size: int
    trial_steps: int  # for each bag of the trial
    main_steps: int  # shared among the bags of the main stage
    main_bags: int


def budget_for(rows: int, effort: float, classification: bool, fold_ratio: float) -> Budget:
    """`fold_ratio` is the usual number of folds over the number of splits in this fit."""
    wide = rows > (LARGE_CLASSIFICATION_ROWS if classification else LARGE_REGRESSION_ROWS)
    step_factor = 1.0
    if wide and classification:
        step_factor = float(np.interp(rows, WIDE_CLASSIFIER_ROWS, WIDE_CLASSIFIER_STEP_FACTORS))
    thousands = min(max(rows, FEWEST_BUDGETED_ROWS), MOST_BUDGETED_ROWS) / 1000
    bag_factor = max(fold_ratio, 1)  # with few splits, the same time buys more bags

    # Effort beyond 1 goes mostly to the main stage, where it buys both more bags and longer ones.
    trial_effort = min(effort, effort**0.5)
    trial_factor = step_factor**TRIAL_STEP_FACTOR_POWER
    trial_steps = TRIAL_STEPS * thousands**TRIAL_GROWTH * trial_factor * trial_effort
    main_steps = MAIN_STEPS * thousands**MAIN_GROWTH * step_factor * effort * bag_factor
    main_bags = MAIN_BAGS * effort**0.5 * bag_factor
    return Budget(
        units=WIDE_UNITS if wide else NARROW_UNITS,
        batch_size=BATCH_SIZE if rows > SMALL_TABLE_ROWS else SMALL_TABLE_BATCH_SIZE,
        trial_steps=max(round(trial_steps), FEWEST_TRIAL_STEPS),
        main_steps=round(main_steps),
        main_bags=max(round(main_bags), 1),
    )


def linear_trial_steps(budget: Budget) -> int:
    return max(budget.trial_steps // LINEAR_STEPS_DIVISOR, FEWEST_LINEAR_STEPS)


def cut_if_nearly_linear(budget: Budget, loss_ratio: float) -> Budget:
    """`loss_ratio` is the trial's best loss over that of its best linear bag."""
    factor = np.interp(loss_ratio, LOSS_RATIOS, LOSS_RATIO_STEP_FACTORS)
    return budget._replace(main_steps=round(budget.main_steps * factor))


def cut_to_time(budget: Budget, seconds_left: float, seconds_per_step: float) -> Budget:
    affordable = MAIN_TIME_FRACTION * seconds_left / seconds_per_step
    return budget._replace(main_steps=int(min(budget.main_steps, affordable)))


def main_bag_count(budget: Budget, best_step_fraction: float) -> int:
    """It may be 0, since no bag of the main stage is shorter than one of the trial."""
    factor = np.interp(best_step_fraction, BEST_STEP_FRACTIONS, BEST_STEP_BAG_FACTORS)
    wanted = max(round(budget.main_bags * factor), 1)
    return min(wanted, budget.main_steps // budget.trial_steps)


def check_interval(steps: int, batch_size: int, rows: int) -> int:
    """The steps between validation checks."""
    affordable = CHECKED_ROWS_FRACTION * steps * batch_size / (rows + COPY_COST_IN_ROWS)
    checks = int(np.clip(affordable, FEWEST_CHECKS, MOST_CHECKS))
    return math.ceil(steps / checks)

"""The budget of the default fit: how many members there are, how wide, and how long they train.

docs/benchmarks.md has the ablations behind these numbers.
"""

FOLDS = 8  # with more, each member sees more rows, but a bag costs more

# Successive halving beats training a shorter portfolio on every fold in the same time.
CANDIDATES = 16  # at effort 1: the most that fit a small table in about two seconds
FEWEST_CANDIDATES = 3  # the third is the first that suits few rows and many columns
MOST_CANDIDATES = 64  # more would only slow predictions
FIRST_ROUND_SHARE = 1 / 4  # of the folds; half as many do about as well
FINISHED_SHARE = 0.4  # of the candidates' total length

# A configuration of length 1 takes STEPS_AT_1000_ROWS × (rows / 1000) ** GROWTH steps. The
# portfolio was chosen under this rule. Outside its range, time would not follow the need.
STEPS_AT_1000_ROWS, GROWTH = 160, 0.7
BUDGETED_ROWS = 900, 100_000

# Above WIDE_ROWS, the layers and the minibatches double, and the steps halve.
UNITS, BATCH_SIZE, WIDE_ROWS = 64, 128, 16_000

SMALL_TABLE_ROWS = 2048  # smaller tables are padded to so many, and share a compiled program


def candidate_count(effort: float) -> int:
    """Effort goes in equal parts to more configurations and to longer ones."""
    return min(max(round(CANDIDATES * effort**0.5), FEWEST_CANDIDATES), MOST_CANDIDATES)


def usual_steps(rows: int, effort: float = 1) -> float:
    fewest, most = BUDGETED_ROWS
    growth = (min(max(rows, fewest), most) / 1000) ** GROWTH
    return STEPS_AT_1000_ROWS * growth * effort**0.5 / widening(rows)


def widening(rows: int) -> int:
    return 2 if rows > WIDE_ROWS else 1

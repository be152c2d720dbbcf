"""The budget of the default fit: how wide the members are, how many, and how long they train.

The ablations that these comments refer to are in docs/benchmarks.md.
"""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    folds: int = 8  # with more, each member sees more rows, but a bag costs more

    # Successive halving beats training a shorter portfolio on every fold in the same time.
    candidates: int = 16  # at effort 1: the most that fit a small table in about two seconds
    fewest_candidates: int = 3  # the third is the first that suits few rows and many columns
    most_candidates: int = 64  # more would only slow predictions
    first_round_share: float = 1 / 4  # of the folds; half as many do about as well
    finished_share: float = 0.4  # of the candidates' total length

    # A configuration of length 1 takes steps_at_1000_rows × (rows / 1000) ** growth steps. The
    # portfolio was chosen under this rule. Outside its range, time would not follow the need.
    steps_at_1000_rows: int = 160
    growth: float = 0.7
    budgeted_rows: tuple[int, int] = 900, 100_000
    checks: int = 12  # for length 1; they then take about a twentieth of the time

    # Above `wide_rows`, the layers and the minibatches double, and the steps halve.
    units: int = 64
    batch_size: int = 128
    wide_rows: int = 16_000

    generated_features: int = 16  # at most, for each split; few tables have a use for more
    most_generated_values: int = 2**25  # rows × features; it bounds the memory

    # Small tables are padded to one shape, so that they share a compiled program.
    small_table_rows: int = 2048
    small_table_columns: int = 256
    column_multiple: int = 32  # for larger ones

    def candidates_for(self, effort: float) -> int:
        """Effort goes in equal parts to more configurations and to longer ones."""
        wanted = round(self.candidates * effort**0.5)
        return min(max(wanted, self.fewest_candidates), self.most_candidates)

    def usual_steps(self, rows: int, effort: float = 1) -> float:
        fewest, most = self.budgeted_rows
        growth = (min(max(rows, fewest), most) / 1000) ** self.growth
        return self.steps_at_1000_rows * growth * effort**0.5 / self._widening(rows)

    def first_round_splits(self, splits: int) -> int:
        """With too few to spare one, every candidate trains on all."""
        return int(self.first_round_share * splits) or splits

    def units_for(self, rows: int) -> int:
        return self.units * self._widening(rows)

    def batch_size_for(self, rows: int) -> int:
        return self.batch_size * self._widening(rows)

    def padded_width(self, rows: int, columns: int) -> int:
        is_small = rows <= self.small_table_rows
        multiple = self.small_table_columns if is_small else self.column_multiple
        return multiple * math.ceil(columns / multiple)

    def _widening(self, rows: int) -> int:
        return 2 if rows > self.wide_rows else 1


SETTINGS = Settings()

"""How wide the members are, how many there are, and how long they train."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    folds: int = 8
    small_table_rows: int = 2048
    small_table_columns: int = 256
    wide_rows: int = 16_000
    generated_features: int = 16
    most_learned_values: int = 2**25
    most_ranked: int = 128
    checks: int = 12
    finished_share: float = 0.7

    def padded_width(self, rows: int, columns: int) -> int:
        multiple = self.small_table_columns if rows <= self.small_table_rows else 32
        return multiple * math.ceil(columns / multiple)

    def units(self, rows: int) -> int:
        return 128 if rows > self.wide_rows else 64

    def batch_size(self, rows: int) -> int:
        return 2 * self.units(rows)

    def heat_splits(self, splits: int) -> int:
        return splits // 4 or splits

    def entrants(self, effort: float, splits: int) -> int:
        return min(max(round(7 * effort**0.5 * max(self.folds / splits, 1) ** 0.5), 3), 64)

    def usual_steps(self, rows: int, effort: float = 1) -> float:
        return (
            effort**0.5
            * 160
            * (min(max(rows, 900), 100_000) / 1000) ** 0.7
            * 128
            / self.batch_size(rows)
        )


SETTINGS = Settings()

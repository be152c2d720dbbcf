import numpy as np
import pandas as pd
import pytest

import jaxmlp as jm
from jaxmlp.ensemble.boxes import box_around
from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.microaggregation import microaggregated
from jaxmlp.tabular.read.table import read_table

ROW = np.arange(200)
Y = np.random.default_rng(0).normal(size=200)
TABLE = pd.DataFrame(
    {
        "town": ["Ås"] * 4 + ["Hamar"] * 5 + ["Oslo"] * 191,
        "employer": [f"firm {row // 2}" if row < 80 else "none" for row in ROW],
        "household": [f"h{row // 4}" for row in ROW],
        "prize": np.where(ROW < 4, 1234.5 + ROW, 0),
        "dose": np.where(ROW < 3, ROW, np.nan),
        "age": np.where(ROW == 7, np.nan, ROW % 60),
    }
)


def prepared(**options):
    return prepare(read_table("x", TABLE), Y, None, "standard", None, None, None, None, **options)


def test_what_fewer_than_five_rows_share_is_not_learned():
    data = prepared()
    town, employer, *others, age = data.encoder.encoding.columns
    assert town.levels.tolist() == ["Hamar", "Oslo"] and "under 5 rows" in town.note
    assert [column.kind for column in others] == ["dropped"] * 3
    assert age.gaps and not age.has_rare_values
    assert employer.levels.tolist() == ["none"]
    assert abs(np.corrcoef(data.x[:, -2], ROW < 80)[0, 1]) > 0.999  # rare is unlike common


def test_a_linear_model_keeps_every_level_and_column():
    columns = prepared(linear=True).encoder.encoding.columns
    assert [len(column.levels) for column in columns] == [3, 41, 50, 0, 0, 0]
    assert [column.has_rare_values for column in columns] == [True] * 5 + [False]


def test_the_minimum_count_can_be_chosen():
    columns = prepared(min_count=1).encoder.encoding.columns
    assert [len(column.levels) for column in columns] == [3, 41, 50, 0, 0, 0]
    assert [column.has_rare_values for column in columns] == [True] * 5 + [False]
    town = prepared(min_count=6).encoder.encoding.columns[0]
    assert town.levels.tolist() == ["Oslo"] and "under 6 rows" in town.note


@pytest.mark.parametrize("function", [jm.fit, jm.search, jm.posterior])
def test_a_minimum_count_below_one_is_refused(function):
    with pytest.raises(ValueError, match="min_count"):
        function(TABLE, Y, min_count=0)


def test_rare_numbers_become_means_of_five_or_the_nearest_shared_number():
    assert microaggregated(np.r_[0:5, 20:25, [9] * 5]).tolist() == [2] * 5 + [9] * 5 + [22] * 5
    assert microaggregated(np.r_[[0] * 5, [1] * 5, 7]).tolist() == [0] * 5 + [1] * 6


def test_a_box_holds_its_rows_and_does_not_follow_the_outermost():
    rows = np.c_[np.linspace(0.03, 0.8, 40), np.full(40, 0.3)]
    box = box_around(rows)
    assert (box[0] <= rows).all() and (rows <= box[1]).all() and (box[:, 1] == 0.3).all()
    rows[-1, 0] += 0.003
    assert (box_around(rows) == box).all()

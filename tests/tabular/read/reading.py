"""Reading tables as `fit` and `predict` do, up to the network's inputs. Nothing is compiled."""

import numpy as np
import pandas as pd
import polars as pl

from jaxmlp.tabular.read.data import prepare
from jaxmlp.tabular.read.encoding import to_inputs
from jaxmlp.tabular.read.table import read_table


def read(x, y=None, likelihood=None, weights=None, offset=None, groups=None, categorical=None):
    """A single column is named "c". Without `y`, the target is noise."""
    x = x if isinstance(x, pd.DataFrame | pl.DataFrame | np.ndarray | dict) else {"c": x}
    table = read_table("x", x)
    y = np.random.default_rng(99).normal(size=table.cases) if y is None else y
    return prepare(table, y, likelihood, "standard", weights, offset, groups, categorical)


def inputs(data, x):
    return to_inputs(data.encoder.encoding, data.encoder.read(x)[1])


def numbers(data, column):
    """What a later column "c" is read as, before any scaling."""
    return data.encoder.read({"c": column})[1][:, 0]


def column_of(data, name="c"):
    return next(column for column in data.encoder.encoding.columns if column.name == name)

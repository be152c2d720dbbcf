"""A query whose rows are read as a table, even for an ensemble that was made of arrays."""

import copy
from dataclasses import replace
from typing import Self, cast

from jaxmlp._src.base.types import TableLike
from jaxmlp._src.predictive.ensemble import Ensemble
from jaxmlp._src.predictive.query import Fitted, Query, ensemble_of
from jaxmlp._src.tables.schema import Schema, schema_of
from jaxmlp._src.tables.table import Table


class TableQuery(Query):
    rows: Table

    def __init__(self, model: Fitted, x: TableLike, offset: TableLike, exposure: TableLike) -> None:
        ensemble = ensemble_of(model)
        super().__init__(replace(ensemble, _encoder=schema_of(ensemble)), x, offset, exposure)

    @property
    def encoder(self) -> Schema:
        return cast(Schema, self.ensemble._encoder)

    def of(self, ensemble: Ensemble) -> Self:
        """The same rows, for another ensemble that reads tables in the same way."""
        other = copy.copy(self)
        other.ensemble = ensemble
        return other

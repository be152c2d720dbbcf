"""A query whose rows are read as a table, even for an ensemble that was made of arrays."""

import copy
from dataclasses import replace
from typing import Self, cast

from jaxmlp._util import TableLike
from jaxmlp.ensemble import Ensemble, Fitted, Query, ensemble_of
from jaxmlp.tabular.read import Schema, Table, schema_of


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

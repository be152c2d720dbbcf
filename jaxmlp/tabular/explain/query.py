"""A query whose rows are read as a table, even for an ensemble that was made of arrays."""

from dataclasses import replace
from typing import cast

from jaxmlp._util import TableLike
from jaxmlp.ensemble import Fitted, Query, ensemble_of
from jaxmlp.likelihoods import Binomial, WithTrials
from jaxmlp.tabular.read import Schema, Table, schema_of


class TableQuery(Query):
    rows: Table

    def __init__(self, model: Fitted, x: TableLike, offset: TableLike, exposure: TableLike) -> None:
        ensemble = ensemble_of(model)
        super().__init__(replace(ensemble, _encoder=schema_of(ensemble)), x, offset, exposure)

    @property
    def encoder(self) -> Schema:
        return cast(Schema, self.ensemble._encoder)

    @property
    def labels(self) -> tuple[str, ...]:
        """What the predictions are of."""
        target, likelihood = self.target, self.encoder.likelihood
        names = ("y",) if target.names == ("0",) else target.names
        if target.classes is not None:
            return tuple(f"P({label})" for label in (names if len(names) > 1 else target.classes))
        counts = isinstance(likelihood, WithTrials) and type(likelihood.plain) is Binomial
        return (f"{names[0]} per trial",) if counts and self.trials is None else names

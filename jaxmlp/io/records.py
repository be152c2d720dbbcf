"""The records of the current format, and the classes that hold them.

The names in quotes are the format. A class may move, and it and its attributes may be renamed,
as long as its entry here follows. Changing a record needs a new version, and a migration.
"""

from importlib import import_module

import numpy as np

from jaxmlp.bayes import Laplace, Prior
from jaxmlp.core import (
    Backprop,
    Bernoulli,
    Categorical,
    Cursor,
    Gaussian,
    GradientDescent,
    Group,
    History,
    Network,
    PaddedNetwork,
    PerMember,
    Provenance,
    Run,
    Splits,
    Status,
    Stopping,
    Watch,
)
from jaxmlp.ensemble import (
    Adjustment,
    ArrayEncoder,
    ConstantNoise,
    Copula,
    Diagnostics,
    Ensemble,
    Extrapolation,
    NoiseParameter,
    Origin,
    OutOfFold,
    Report,
    Sample,
    Target,
    Temperature,
    Uncertainty,
)
from jaxmlp.io.format_1 import WaveNetwork
from jaxmlp.io.format_2 import HashedProvenance, StudentNoise
from jaxmlp.io.record_type import Fields, RecordType
from jaxmlp.io.tree import Record
from jaxmlp.landscape import CurvedPath, Optima, Path, Plane, Symmetry, Transitions
from jaxmlp.likelihoods import (
    Binomial,
    BinomialShare,
    Censored,
    Gamma,
    Heteroscedastic,
    NegativeBinomial,
    Ordinal,
    Poisson,
    StudentT,
    Weibull,
    WithTrials,
)
from jaxmlp.models import Frozen, Layout, Model
from jaxmlp.optimizers import Adam, Bfgs, ConjugateGradient, Lbfgs, LevenbergMarquardt, Newton
from jaxmlp.runtime import Interrupted


def _pack_splits(splits: Splits) -> Fields:
    """Weights that are all 0 or 1 go as booleans, in a quarter of the space, beside their type."""
    sides = {"estimation": splits.estimation, "validation": splits.validation}
    types = {side.dtype.name if isinstance(side, np.ndarray) else None for side in sides.values()}
    if types in ({"float32"}, {"float64"}) and all(
        np.isin(a, (0, 1)).all() for a in sides.values()
    ):
        return {name: side != 0 for name, side in sides.items()} | {"type": types.pop()}
    return sides | {"type": None}


def _unpack_splits(fields: Fields) -> Splits:
    sides = fields["estimation"], fields["validation"]
    return Splits(*(side.astype(fields["type"]) if fields["type"] else side for side in sides))


IN_FILES = {
    "Network": RecordType(Network, "weights biases activation"),
    "PaddedNetwork": RecordType(PaddedNetwork, "weights biases present activation"),
    "WaveNetwork": RecordType(WaveNetwork, "weights biases scales frequencies phases traits"),
    "Run": RecordType(
        Run,
        "best last status steps_taken best_step best_score history last_score splits "
        "iterate optimizer_state cursor watch resume",
        {name: f"_{name}" for name in ("iterate", "optimizer_state", "cursor", "watch", "resume")},
    ),
    "History": RecordType(History, "steps estimation validation networks"),
    "Splits": RecordType(
        Splits, "estimation validation type", to_fields=_pack_splits, from_fields=_unpack_splits
    ),
    "Provenance": RecordType(Provenance, "likelihood digest optimizer inputs code"),
    "HashedProvenance": RecordType(HashedProvenance, "likelihood digest optimizer inputs code"),
    "Cursor": RecordType(Cursor, "epoch position"),
    "Watch": RecordType(Watch, "first_value blown_up_steps"),
    "Ensemble": RecordType(
        Ensemble,
        "encoder members weights steps report origin out_of_fold run folds",
        {name: f"_{name}" for name in ("encoder", "members", "steps", "report", "origin", "folds")},
    ),
    "ArrayEncoder": RecordType(ArrayEncoder, "likelihood offset x_shape y_shape integers classes"),
    "Report": RecordType(Report, "cases weights rows diagnostics relevance errors"),
    "Diagnostics": RecordType(Diagnostics, "r_hat effective_size divergences trajectories traces"),
    "Target": RecordType(Target, "classes names flat centre scale"),
    "Copula": RecordType(Copula, "root"),
    "Adjustment": RecordType(Adjustment),
    "Temperature": RecordType(Temperature, "value"),
    "NoiseParameter": RecordType(NoiseParameter, "values"),
    "ConstantNoise": RecordType(ConstantNoise, "scale spread"),
    "Noise": RecordType(
        StudentNoise, "slopes bounds df spread networks", {"networks": "size_networks"}
    ),
    "Extrapolation": RecordType(Extrapolation, "boxes slopes allowance"),
    "Origin": RecordType(Origin, "digest rows held_out split_of sizes"),
    "OutOfFold": RecordType(
        OutOfFold,
        "predictions log_prob score error constant_score constant_error coverage flatters "
        "warnings sample optimism below total auc average_precision quotes_rows",
        {"sample": "_sample", "quotes_rows": "_quotes_rows"},
    ),
    "Laplace": RecordType(
        Laplace,
        "networks log_evidence copies share root softmax",
        {"root": "_root", "softmax": "_softmax"},
    ),
    "Sample": RecordType(Sample, "digest cases weights groups with_mass"),
    "Optima": RecordType(
        Optima,
        "networks objective count live_units gradient_norm eigenvalues kind function of_start "
        "index way_down lowest_unlisted classes",
    ),
    "CurvedPath": RecordType(CurvedPath, "networks objective position straight saddle is_saddle"),
    "Transitions": RecordType(
        Transitions,
        "minima minimum_objective saddles saddle_objective edges slides of_optimum finished",
    ),
    "Gaussian": RecordType(Gaussian, "sd"),
    "StudentT": RecordType(StudentT, "df scale"),
    "NegativeBinomial": RecordType(NegativeBinomial, "dispersion"),
    "Gamma": RecordType(Gamma, "dispersion"),
    "Bernoulli": RecordType(Bernoulli),
    "Categorical": RecordType(Categorical),
    "Heteroscedastic": RecordType(Heteroscedastic),
    "Poisson": RecordType(Poisson),
    "Weibull": RecordType(Weibull, "shape"),
    "Ordinal": RecordType(Ordinal),
    "Binomial": RecordType(Binomial, "trials"),
    "BinomialShare": RecordType(BinomialShare, "trials"),
    "Censored": RecordType(Censored, "plain"),
    "WithTrials": RecordType(WithTrials, "plain"),
}

# `save` takes none of these but a `Model`, whose code it leaves out: see own.py.
ONLY_IN_PICKLES = {
    "Model": RecordType(Model, "arrays apply layout stochastic"),
    "Layout": RecordType(Layout, "structure static names ranks groups"),
    "Frozen": RecordType(Frozen, "data dtype shape"),
    "Group": RecordType(Group, "layer role"),
    "Stopping": RecordType(Stopping, "margin patience"),
    "Status": RecordType(Status, "value"),
    "Interrupted": RecordType(Interrupted, "run ensemble"),
    "PerMember": RecordType(PerMember, "values index"),
    "Prior": RecordType(Prior, "weights biases shape noise noise_shape reach"),
    "GradientDescent": RecordType(GradientDescent, "step_size"),
    "Adam": RecordType(Adam, "step_size"),
    "ConjugateGradient": RecordType(ConjugateGradient, "tolerance"),
    "Bfgs": RecordType(Bfgs, "tolerance"),
    "Lbfgs": RecordType(Lbfgs, "tolerance memory"),
    "Newton": RecordType(Newton, "tolerance"),
    "LevenbergMarquardt": RecordType(LevenbergMarquardt, "tolerance"),
    "Uncertainty": RecordType(Uncertainty, "noise disagreement"),
    "Backprop": RecordType(Backprop, "a z f dE_df dE_dz dE_da gradient"),
    "Symmetry": RecordType(Symmetry, "orders factors shift"),
    "Path": RecordType(Path, "position before after"),
    "Plane": RecordType(Plane, "u v objective corners origin axes"),
}

# What `save` takes.
RESULTS: list[type] = [
    Network,
    PaddedNetwork,
    Model,
    Run,
    Ensemble,
    Laplace,
    Optima,
    CurvedPath,
    Transitions,
]


class _Records(dict[str, RecordType]):
    def __missing__(self, name: str) -> RecordType:
        """The table code registers its own records when it is imported."""
        import_module("jaxmlp.tabular.records")
        if name not in self:
            raise KeyError(name)
        return self[name]


RECORDS = _Records()
NAME_OF_CLASS: dict[type, str] = {}


def register(in_files: dict[str, RecordType], only_in_pickles: dict[str, RecordType]) -> None:
    IN_FILES.update(in_files)
    ONLY_IN_PICKLES.update(only_in_pickles)
    RECORDS.update(in_files | only_in_pickles)
    NAME_OF_CLASS.update({record_type.cls: name for name, record_type in RECORDS.items()})


register(IN_FILES, ONLY_IN_PICKLES)


def to_record(value: object) -> Record:
    name = NAME_OF_CLASS[type(value)]
    return Record(name, RECORDS[name].take_apart(value))

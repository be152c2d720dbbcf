"""The records of the current format, and the classes that hold them.

The names in quotes are the format. A class may move, and it and its attributes may be renamed,
as long as its entry here follows. Changing a record needs a new version, and a migration.
"""

from importlib import import_module

import numpy as np

from jaxmlp._src.bayes.laplace import Laplace
from jaxmlp._src.bayes.prior import Prior
from jaxmlp._src.core.backprop import Backprop
from jaxmlp._src.core.batches import Cursor
from jaxmlp._src.core.descent import GradientDescent
from jaxmlp._src.core.likelihood import Bernoulli, Categorical, Gaussian
from jaxmlp._src.core.members import PerMember
from jaxmlp._src.core.model import Group
from jaxmlp._src.core.network import Network
from jaxmlp._src.core.problem import Stopping
from jaxmlp._src.core.run import History, Provenance, Run, Status, Watch
from jaxmlp._src.core.splits import Splits
from jaxmlp._src.core.widths import PaddedNetwork
from jaxmlp._src.landscape.connect import CurvedPath
from jaxmlp._src.landscape.geometry import Path, Plane
from jaxmlp._src.landscape.graph import Transitions
from jaxmlp._src.landscape.optima import Optima
from jaxmlp._src.landscape.symmetry import Symmetry
from jaxmlp._src.likelihoods.auxiliary import Censored, WithTrials
from jaxmlp._src.likelihoods.binomial import Binomial, BinomialShare
from jaxmlp._src.likelihoods.gamma import Gamma
from jaxmlp._src.likelihoods.heteroscedastic import Heteroscedastic
from jaxmlp._src.likelihoods.negative_binomial import NegativeBinomial
from jaxmlp._src.likelihoods.ordinal import Ordinal
from jaxmlp._src.likelihoods.poisson import Poisson
from jaxmlp._src.likelihoods.student_t import StudentT
from jaxmlp._src.likelihoods.weibull import Weibull
from jaxmlp._src.models.model import Frozen, Layout, Model
from jaxmlp._src.optimizers.adam import Adam
from jaxmlp._src.optimizers.directions import Bfgs, ConjugateGradient, Lbfgs
from jaxmlp._src.optimizers.newton import LevenbergMarquardt, Newton
from jaxmlp._src.predictive.copula import Copula
from jaxmlp._src.predictive.encoder import ArrayEncoder
from jaxmlp._src.predictive.ensemble import Ensemble, Origin
from jaxmlp._src.predictive.extrapolation import Extrapolation
from jaxmlp._src.predictive.noise import Adjustment, ConstantNoise, NoiseParameter, Temperature
from jaxmlp._src.predictive.out_of_fold import OutOfFold
from jaxmlp._src.predictive.predict import Uncertainty
from jaxmlp._src.predictive.report import Diagnostics, Report
from jaxmlp._src.predictive.sample import Sample
from jaxmlp._src.predictive.target import Target
from jaxmlp._src.runtime.supervisor import Interrupted
from jaxmlp._src.storage.format_1 import WaveNetwork
from jaxmlp._src.storage.format_2 import HashedProvenance, StudentNoise
from jaxmlp._src.storage.record_type import Fields, RecordType
from jaxmlp._src.storage.tree import Record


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
        import_module("jaxmlp._src.table_records")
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

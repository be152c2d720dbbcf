"""The records of the current format, and the classes that hold them.

The names in quotes are the format. A class may move, and it and its attributes may be renamed,
as long as its entry here follows. Changing a record needs a new version, and a migration.
"""

from jaxmlp._src.archive.tree import Record
from jaxmlp._src.bayes.laplace import Laplace
from jaxmlp._src.bayes.prior import Prior
from jaxmlp._src.engine.batches import Cursor
from jaxmlp._src.engine.members import PerMember
from jaxmlp._src.engine.stopping import Progress, Status, Stopping
from jaxmlp._src.engine.supervisor import Interrupted
from jaxmlp._src.landscape.connect import CurvedPath
from jaxmlp._src.landscape.geometry import Path, Plane
from jaxmlp._src.landscape.graph import Transitions
from jaxmlp._src.landscape.optima import Optima
from jaxmlp._src.landscape.symmetry import Symmetry
from jaxmlp._src.models.feature_network import FeatureNetwork
from jaxmlp._src.models.model import Frozen, Layout, Model
from jaxmlp._src.models.network import Network
from jaxmlp._src.models.protocol import Group
from jaxmlp._src.objective.backprop import Backprop
from jaxmlp._src.objective.dispersed import Gamma, NegativeBinomial
from jaxmlp._src.objective.likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    Heteroscedastic,
    Poisson,
    StudentT,
)
from jaxmlp._src.optimizers.directions import Bfgs, ConjugateGradient, Lbfgs
from jaxmlp._src.optimizers.first_order import Adam, GradientDescent
from jaxmlp._src.optimizers.newton import LevenbergMarquardt, Newton
from jaxmlp._src.predictive.calibration import Calibration, Noise
from jaxmlp._src.predictive.compare import Comparison
from jaxmlp._src.predictive.diagnostics import Diagnostics
from jaxmlp._src.predictive.effect import Effect
from jaxmlp._src.predictive.ensemble import Ensemble, Origin, OutOfFold
from jaxmlp._src.predictive.importance import Importance
from jaxmlp._src.predictive.predict import Uncertainty
from jaxmlp._src.predictive.reach import Reach
from jaxmlp._src.recipes.search import Search
from jaxmlp._src.storage.record_type import RecordType
from jaxmlp._src.storage.wave_network import WaveNetwork
from jaxmlp._src.tables.columns import Column
from jaxmlp._src.tables.data import Schema
from jaxmlp._src.tables.encoding import Encoding
from jaxmlp._src.tables.lookups import Expansion, Lookup
from jaxmlp._src.tables.sample import Sample
from jaxmlp._src.tables.target import Target
from jaxmlp._src.training.run import History, Run, Sequel
from jaxmlp._src.training.splits import Splits

IN_FILES = {
    "Network": RecordType(Network, "weights biases activation"),
    "FeatureNetwork": RecordType(
        FeatureNetwork, "weights biases scales lines layout traits", {"traits": "hyperparameters"}
    ),
    "WaveNetwork": RecordType(WaveNetwork, "weights biases scales frequencies phases traits"),
    "Run": RecordType(
        Run,
        "best last status steps_taken best_step best_score history sequel",
        {"sequel": "_sequel"},
    ),
    "History": RecordType(History, "steps estimation validation networks"),
    "Sequel": RecordType(
        Sequel,
        "likelihood held_out objective optimizer optimizer_state cursor progress iterate inputs",
    ),
    "Cursor": RecordType(Cursor, "epoch position"),
    "Progress": RecordType(
        Progress,
        "status steps_taken best_step best_score last_score first_value blown_up_steps",
    ),
    "Ensemble": RecordType(
        Ensemble,
        "schema members weights calibration origin out_of_fold run facts diagnostics relevance",
        {
            "schema": "_schema",
            "members": "_members",
            "calibration": "_calibration",
            "origin": "_origin",
            "facts": "_facts",
            "relevance": "_relevance",
        },
    ),
    "Diagnostics": RecordType(Diagnostics, "r_hat effective_size divergences trajectories"),
    "Schema": RecordType(Schema, "encoding target likelihood offset exposure"),
    "Encoding": RecordType(
        Encoding, "columns names named centre gain tails coded shape integers expansion"
    ),
    "Column": RecordType(
        Column, "name kind gaps levels periods note shown zone numerals ends size novelty"
    ),
    "Expansion": RecordType(Expansion, "kept lookups width"),
    "Lookup": RecordType(Lookup, "sources strides cells values"),
    "Target": RecordType(Target, "classes names flat centre scale"),
    "Calibration": RecordType(Calibration, "temperature noise reach learned"),
    "Noise": RecordType(Noise, "slopes bounds df spread networks"),
    "Reach": RecordType(Reach, "ends slopes slack"),
    "Origin": RecordType(Origin, "digest rows held_out split_of"),
    "OutOfFold": RecordType(
        OutOfFold,
        "predictions log_prob score error constant_score constant_error coverage flatters "
        "warnings sample",
        {"sample": "_sample"},
    ),
    "Laplace": RecordType(
        Laplace,
        "networks log_evidence copies share root softmax",
        {"root": "_root", "softmax": "_softmax"},
    ),
    "Sample": RecordType(Sample, "digest cases weights groups"),
    "Effect": RecordType(Effect, "column grid mean lower upper coverage labels rug"),
    "Comparison": RecordType(Comparison, "difference standard_error rows groups"),
    "Search": RecordType(Search, "model table best"),
    "Optima": RecordType(
        Optima,
        "networks objective count live_units gradient_norm eigenvalues kind function of_start "
        "index way_down lowest_unlisted",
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
}

# `save` takes none of these but a `Model`, whose code it leaves out: see own.py.
ONLY_IN_PICKLES = {
    "Model": RecordType(Model, "arrays apply layout stochastic"),
    "Layout": RecordType(Layout, "structure static names ranks groups"),
    "Frozen": RecordType(Frozen, "data dtype shape"),
    "Group": RecordType(Group, "layer role"),
    "Splits": RecordType(Splits, "estimation validation"),
    "Stopping": RecordType(Stopping, "margin patience"),
    "Status": RecordType(Status, "value"),
    "Interrupted": RecordType(Interrupted, "run ensemble"),
    "PerMember": RecordType(PerMember, "values index"),
    "Prior": RecordType(Prior, "weights biases shape noise noise_shape"),
    "GradientDescent": RecordType(GradientDescent, "step_size"),
    "Adam": RecordType(Adam, "step_size"),
    "ConjugateGradient": RecordType(ConjugateGradient, "tolerance"),
    "Bfgs": RecordType(Bfgs, "tolerance"),
    "Lbfgs": RecordType(Lbfgs, "tolerance memory"),
    "Newton": RecordType(Newton, "tolerance"),
    "LevenbergMarquardt": RecordType(LevenbergMarquardt, "tolerance"),
    "Importance": RecordType(Importance, "columns values standard_error out_of_fold"),
    "Uncertainty": RecordType(Uncertainty, "noise disagreement"),
    "Backprop": RecordType(Backprop, "a z f dE_df dE_dz dE_da gradient"),
    "Symmetry": RecordType(Symmetry, "orders factors shift"),
    "Path": RecordType(Path, "position before after"),
    "Plane": RecordType(Plane, "u v objective corners origin axes"),
}

RECORDS = IN_FILES | ONLY_IN_PICKLES
NAME_OF_CLASS = {record_type.cls: name for name, record_type in RECORDS.items()}


def to_record(value: object) -> Record:
    name = NAME_OF_CLASS[type(value)]
    return Record(name, RECORDS[name].take_apart(value))

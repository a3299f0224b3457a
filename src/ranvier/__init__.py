"""Feed-forward neural networks, trained by backpropagation at the limit of the processor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ranvier import metrics as metrics
    from ranvier import plot as plot
    from ranvier.estimators.mlp import MLPClassifier as MLPClassifier
    from ranvier.estimators.mlp import MLPRegressor as MLPRegressor
    from ranvier.estimators.mlp import from_sklearn as from_sklearn
    from ranvier.estimators.preference import PreferenceModel as PreferenceModel
    from ranvier.estimators.ranker import TabularRanker as TabularRanker
    from ranvier.estimators.surrogate import SurrogateRegressor as SurrogateRegressor
    from ranvier.estimators.tabular.classifier import TabularClassifier as TabularClassifier
    from ranvier.estimators.tabular.regressor import TabularRegressor as TabularRegressor
    from ranvier.formats.export.c_header import export_c as export_c
    from ranvier.formats.export.onnx_graph import export_onnx as export_onnx
    from ranvier.formats.fann import load_fann as load_fann
    from ranvier.formats.fann_data import read_fann_data as read_fann_data
    from ranvier.formats.letor import read_letor as read_letor
    from ranvier.formats.model_file import ModelFileError as ModelFileError
    from ranvier.formats.model_file import load as load
    from ranvier.formats.model_file import read_notes as read_notes
    from ranvier.formats.model_file import save as save
    from ranvier.formulas import activations as activations
    from ranvier.formulas import initializers as initializers
    from ranvier.formulas import losses as losses
    from ranvier.formulas import ops as ops
    from ranvier.formulas import optimizers as optimizers
    from ranvier.formulas import schedules as schedules
    from ranvier.formulas.classic_rules import LMS as LMS
    from ranvier.formulas.classic_rules import Manhattan as Manhattan
    from ranvier.formulas.classic_rules import Perceptron as Perceptron
    from ranvier.formulas.classic_rules import Quickprop as Quickprop
    from ranvier.formulas.classic_rules import Rprop as Rprop
    from ranvier.formulas.layers import Dense as Dense
    from ranvier.formulas.layers import Factors as Factors
    from ranvier.formulas.layers import Lookup as Lookup
    from ranvier.formulas.optimizers import SGD as SGD
    from ranvier.formulas.optimizers import Adam as Adam
    from ranvier.formulas.optimizers import Optimizer as Optimizer
    from ranvier.formulas.optimizers import RMSprop as RMSprop
    from ranvier.formulas.optimizers import Rule as Rule
    from ranvier.formulas.ranking import LambdaRank as LambdaRank
    from ranvier.formulas.ranking import Listwise as Listwise
    from ranvier.formulas.ranking import RankNet as RankNet
    from ranvier.network import Network as Network
    from ranvier.training import stopping as stopping
    from ranvier.training.divergence import DivergenceError as DivergenceError
    from ranvier.training.history import History as History
    from ranvier.training.lbfgs import LBFGS as LBFGS
    from ranvier.training.levenberg_marquardt import LevenbergMarquardt as LevenbergMarquardt
    from ranvier.training.trainer import Trainer as Trainer

__version__ = "0.1.0"

# Each name is imported on first use, so that a program pays only for the libraries that it needs.
_MODULES = {
    "activations": "formulas.activations",
    "initializers": "formulas.initializers",
    "losses": "formulas.losses",
    "metrics": "metrics",
    "ops": "formulas.ops",
    "optimizers": "formulas.optimizers",
    "plot": "plot",
    "schedules": "formulas.schedules",
    "stopping": "training.stopping",
}
_HOMES = {
    "Adam": "formulas.optimizers",
    "Dense": "formulas.layers",
    "DivergenceError": "training.divergence",
    "Factors": "formulas.layers",
    "History": "training.history",
    "LMS": "formulas.classic_rules",
    "LBFGS": "training.lbfgs",
    "LambdaRank": "formulas.ranking",
    "Listwise": "formulas.ranking",
    "LevenbergMarquardt": "training.levenberg_marquardt",
    "Lookup": "formulas.layers",
    "MLPClassifier": "estimators.mlp",
    "MLPRegressor": "estimators.mlp",
    "Manhattan": "formulas.classic_rules",
    "ModelFileError": "formats.model_file",
    "Network": "network",
    "Optimizer": "formulas.optimizers",
    "Perceptron": "formulas.classic_rules",
    "Quickprop": "formulas.classic_rules",
    "PreferenceModel": "estimators.preference",
    "RMSprop": "formulas.optimizers",
    "RankNet": "formulas.ranking",
    "Rprop": "formulas.classic_rules",
    "Rule": "formulas.optimizers",
    "SGD": "formulas.optimizers",
    "SurrogateRegressor": "estimators.surrogate",
    "TabularClassifier": "estimators.tabular.classifier",
    "TabularRanker": "estimators.ranker",
    "TabularRegressor": "estimators.tabular.regressor",
    "Trainer": "training.trainer",
    "export_c": "formats.export.c_header",
    "export_onnx": "formats.export.onnx_graph",
    "from_sklearn": "estimators.mlp",
    "load": "formats.model_file",
    "load_fann": "formats.fann",
    "read_fann_data": "formats.fann_data",
    "read_letor": "formats.letor",
    "read_notes": "formats.model_file",
    "save": "formats.model_file",
}

# `plot` needs an extra, without which `from ranvier import *` and `help(ranvier)` must still work.
__all__ = sorted({*_MODULES, *_HOMES} - {"plot"})


def __getattr__(name: str) -> Any:
    if name not in _MODULES and name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_MODULES.get(name) or _HOMES[name]}")
    globals()[name] = module if name in _MODULES else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

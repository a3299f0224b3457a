"""scikit-learn's own tests of its MLP, as installed, run against Ranvier's classes."""

from importlib.util import find_spec, module_from_spec
from unittest import mock

import pytest

import ranvier as rv

EXEMPT = {
    "test_gradient": "calls the private method _loss_grad_lbfgs",
    "test_learning_rate_warmstart": "reads the private attribute _optimizer",
    "test_adaptive_learning_rate": "reads the private attribute _optimizer",
    "test_n_iter_no_change": "reads the private attribute _no_improvement_count",
    "test_n_iter_no_change_inf": "reads the private attribute _no_improvement_count",
    "test_mlp_diverging_loss": "demands a model of NaN, where Ranvier raises an error",
}

with mock.patch.multiple("sklearn.neural_network", MLPClassifier=rv.MLPClassifier, MLPRegressor=rv.MLPRegressor):
    _SPEC = find_spec("sklearn.neural_network.tests.test_mlp")
    _SPEC.loader.exec_module(_MODULE := module_from_spec(_SPEC))
_SUITE = vars(_MODULE)
globals().update({name: test for name, test in _SUITE.items() if name.startswith("test_") and name not in EXEMPT})


@pytest.fixture
def global_random_seed():
    return 42


def test_the_suite_runs_on_our_classes_and_has_every_exempt_test():
    assert _SUITE["test_fit"].__globals__["MLPClassifier"] is rv.MLPClassifier
    assert EXEMPT.keys() <= _SUITE.keys()

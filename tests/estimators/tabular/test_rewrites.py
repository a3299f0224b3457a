"""The graph that predicts gives what the members do."""

import numpy as np
from scipy.special import ndtr

import ranvier as rv
from ranvier.backends.inference import CompiledGraph
from ranvier.estimators.tabular.rewrites import for_prediction, quick_gelu
from ranvier.ir.building import formula_of
from ranvier.ir.graph import SINGLE, Encode, Input, topological


def test_the_quick_gelu_is_exact_to_float32():
    sizes = np.concatenate([np.linspace(0, 12, 20_000), np.geomspace(1e-30, 3e38, 2_000)])
    z, x = np.float32([sizes, -sizes]).T, Input((), 2, SINGLE, "inputs")
    errors = CompiledGraph(x, [formula_of(quick_gelu, x)])(z) - z * ndtr(z.astype(float))
    assert (abs(errors) <= 6e-7 * np.minimum(abs(z), 0.3) + 6e-8 * np.maximum(z, 0)).all()


def test_predictions_are_the_blend_of_the_members_and_look_each_table_up_once():
    X = np.random.default_rng(0).normal(size=(400, 3))
    model = rv.TabularRegressor("fast", random_state=0, n_jobs=1).fit(X, np.sin(2 * X[:, 0]) * X[:, 1])
    fitted = model.fitted_
    raw = sum(
        bag.weight * np.mean([network.predict(bag.encoding.apply(X.T)) for network in bag.networks], axis=0)
        for bag in fitted.bags
    )
    np.testing.assert_allclose(model.predict(X), fitted.head(raw)[:, 0], atol=5e-6)
    graph = for_prediction(fitted.graph(Input((), 3, np.dtype(float), "inputs")))
    assert sum(isinstance(node, Encode) for node in topological([graph])) <= len(fitted.bags) < len(fitted.networks)

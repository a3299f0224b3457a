"""Edits to the public attributes take effect, as they do in scikit-learn."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ranvier as rv
from tests.estimators.mlp.problems import flat, make, pair, problem


def in_place(mlp):
    mlp.coefs_[0][2] = 0
    mlp.intercepts_[-1] += 1


def one_entry(mlp):
    mlp.coefs_[1] = -mlp.coefs_[1]


def equal_copy(mlp):
    mlp.intercepts_[-1] = mlp.intercepts_[-1].copy()


def own_view(mlp):
    mlp.coefs_[0] = mlp.coefs_[0][::-1]


def whole_lists(mlp):
    mlp.coefs_ = [weights / 2 for weights in mlp.coefs_]
    mlp.intercepts_ = [np.ones_like(biases) for biases in mlp.intercepts_]


def other_activation(mlp):
    mlp.set_params(activation="tanh")


@pytest.mark.parametrize("edit", [in_place, one_entry, equal_copy, own_view, whole_lists, other_activation])
@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_an_edit_reaches_predictions_copies_and_further_training(kind, edit):
    X, y = problem(kind)
    ours, theirs = models = pair(kind, warm_start=True)
    for mlp in models:
        mlp.fit(X, y)
    for train in (lambda mlp: mlp.partial_fit(X[:9], y[:9]),) * 2 + (lambda mlp: mlp.fit(X, y),):
        for mlp in models:
            edit(mlp)
        for mlp in (ours, ours, pickle.loads(pickle.dumps(ours))):
            assert_allclose(mlp.predict(X), theirs.predict(X), atol=1e-9)
        assert_allclose(
            flat(train(ours.set_params(warm_start=True))), flat(train(theirs.set_params(warm_start=True))), atol=1e-9
        )


def test_assigned_arrays_stay_live_and_the_old_ones_can_be_put_back():
    X, y = problem("regression")
    mlp = make("regression").fit(X, y)
    before, old, new = mlp.predict(X), mlp.coefs_[-1], np.zeros((5, 1))
    mlp.coefs_[-1] = new
    assert_allclose(mlp.predict(X), mlp.intercepts_[-1][0])
    new += 2 * old
    assert_allclose(mlp.predict(X), 2 * before - mlp.intercepts_[-1])
    mlp.coefs_[-1] = old
    assert_array_equal(mlp.predict(X), before)


def test_a_new_fit_leaves_the_last_fits_arrays_alone():
    X, y = problem("regression")
    mlp = make("regression").fit(X, y)
    kept, values = mlp.coefs_[0], mlp.coefs_[0].copy()
    mlp.fit(X, -y)
    assert_array_equal(kept, values)


def test_a_pruned_layer_predicts_and_trains():
    X, y = problem("regression")
    ours, theirs = (mlp.fit(X, y) for mlp in pair("regression"))
    for mlp in (ours, theirs):
        mlp.coefs_[0], mlp.intercepts_[0], mlp.coefs_[1] = (
            mlp.coefs_[0][:, :4],
            mlp.intercepts_[0][:4],
            mlp.coefs_[1][:4],
        )
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert ours.partial_fit(X, y).coefs_[0].shape == (6, 4)


def test_an_identity_output_gives_a_classifiers_raw_scores():
    X, y = problem("multiclass")
    ours, theirs = (mlp.fit(X, y) for mlp in pair("multiclass"))
    ours.out_activation_ = theirs.out_activation_ = "identity"
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_a_model_can_be_made_by_hand():
    mlp = rv.MLPRegressor()
    mlp.coefs_, mlp.intercepts_, mlp.out_activation_ = [[[1, -1]], [[1], [1]]], [[0, 0], [0.5]], "identity"
    assert_array_equal(mlp.predict([[-2.0], [3.0]]), [2.5, 3.5])


@pytest.mark.parametrize("wrong", [np.zeros((6, 8)), np.zeros(6), 0, np.zeros((6, 9, 1))])
def test_weights_that_make_no_network_are_refused(wrong):
    X, y = problem("regression")
    mlp = make("regression").fit(X, y)
    mlp.coefs_[0] = wrong
    with pytest.raises(ValueError, match="which make no network"):
        mlp.predict(X)

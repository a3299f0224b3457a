import json

import numpy as np
import onnx
import pytest
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import ranvier as rv
from tests.io.export.runners import SANITIZED, assert_close, run_c, run_integers, run_onnx, run_program
from tests.io.models import AWKWARD, MLP, RECIPES, SMALL, TABLE, X, fitted


def as_exported(values):
    """Dates as seconds, and a missing category as empty text."""
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return np.array([cell or "" for cell in values], object) if values.dtype == object else values


def as_row_numbers(model, X):
    if not isinstance(X, dict):
        return X
    columns = []
    for column, values in zip(model.columns_, map(as_exported, X.values()), strict=True):
        codes = {level: code for code, level in enumerate(column.levels)}
        columns.append([codes.get(cell, -1) for cell in values] if values.dtype == object else values)
    return np.column_stack(columns)


def assert_values_agree(found, expected):
    """Far from zero, the spread is the scale that matters."""
    centre = np.median(expected, axis=0) * (expected.min(axis=0) > 1e6)
    assert_close(found - centre, expected - centre)


@pytest.mark.parametrize("rows", [slice(None), slice(1)], ids=["many rows", "one row"])
@pytest.mark.parametrize("name", RECIPES)
def test_onnx_gives_the_shapes_values_and_labels_of_predict(tmp_path, name, rows):
    model, X = fitted(name)
    is_table = isinstance(X, dict)
    found = run_onnx(model, {k: as_exported(v)[rows] for k, v in X.items()} if is_table else X[rows], tmp_path)
    expected = model.predict(X)[rows]
    if hasattr(model, "classes_"):
        assert repr(found["prediction"].tolist()) == repr(expected.tolist())
        assert_close(found["probabilities"].T, model.predict_proba(X)[rows].T)
    else:
        assert_values_agree(found["prediction"], expected)


@pytest.mark.parametrize("name", RECIPES)
def test_c_gives_the_values_and_classes_of_predict(tmp_path, name):
    model, X = fitted(name)
    rows, expected = as_row_numbers(model, X), model.predict(X)
    flags = SANITIZED if name == "tabular_classifier" else []
    if not hasattr(model, "classes_"):
        assert_values_agree(run_c(model, rows, tmp_path), expected.reshape(len(rows), -1))
        return
    count = expected[0].size if name == "mlp_multilabel" else 1
    found = run_c(model, rows, tmp_path, [*flags, "-DMULTILABEL" if count > 1 else "-DCLASSES"])
    assert_close(found[:, count:].T, model.predict_proba(X).T)
    chosen = found[:, :count].astype(int)
    np.testing.assert_array_equal(chosen if count > 1 else model.classes_[chosen[:, 0]], expected)


@pytest.mark.parametrize("name", ["mlp_binary", "mlp_regressor", "surrogate"])
def test_the_jacobian_in_c_is_the_estimators_own(tmp_path, name):
    model, X = fitted(name)
    expected = model.jacobian(X).reshape(len(X), -1)
    found = run_c(model, X, tmp_path, ["-DCLASSES"] * (name == "mlp_binary"), jacobian=True)
    assert_close(found[:, -expected.shape[1] :], expected, 1e-10)


def test_the_jacobian_in_c_runs_through_scalers_bins_and_members(tmp_path):
    model, _ = fitted("tabular_pipeline")
    row, step = np.array([0.123, -0.456, 0.789, 0.0123]), 1e-7
    found = run_c(model, row + step * np.vstack([np.zeros(4), np.eye(4)]), tmp_path, jacobian=True, dtype="float64")
    assert_close(found[:1, :2], model.predict(row[None]))
    assert abs(found[0, 2:]).min() > 0
    np.testing.assert_allclose(found[0, 2:].reshape(2, 4), (found[1:, :2] - found[0, :2]).T / step, atol=1e-6)


def test_quantiles_are_exported_in_place_of_the_prediction(tmp_path):
    table, levels = {name: np.tile(values, 3) for name, values in TABLE.items()}, [0.1, 0.5, 0.97]
    random = np.random.default_rng(0)
    Y = np.column_stack([random.lognormal(size=180), random.poisson(3, 180)])
    model = rv.TabularRegressor("fast", random_state=0).fit(table, Y)
    later = {name: 3 * values if values.dtype.kind == "f" else values for name, values in TABLE.items()}
    expected = model.predict_quantiles(later, levels).reshape(-1, 6)
    found = run_onnx(model, {name: as_exported(values) for name, values in later.items()}, tmp_path, quantiles=levels)
    assert_close(found["prediction"], expected)
    assert_close(run_c(model, as_row_numbers(model, later), tmp_path, quantiles=levels), expected)
    model = rv.TabularRegressor(**SMALL).fit(X, X[:, 0])
    assert_close(
        run_c(model, 2 * X, tmp_path, dtype="float32", quantiles=levels), model.predict_quantiles(2 * X, levels)
    )
    with pytest.raises(ValueError, match="Only a TabularRegressor"):
        rv.export_onnx(rv.Trainer(rv.Network(1, [rv.Dense(1)])), tmp_path / "m.onnx", quantiles=levels)


def test_no_data_codes_are_missing_as_in_predict(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 3))
    rows[:30, 0], rows[30:60, 0], rows[40:90, 1] = -9999, np.float32(-99.9), 999
    y = np.where(abs(rows) > 9, 3, rows).sum(axis=1)
    model = rv.TabularRegressor(**SMALL, missing_values={0: [-9999, -99.9], 1: [999]}).fit(rows, y)
    expected = model.predict(np.where(abs(rows) > 9, np.nan, rows))
    assert_close(run_onnx(model, rows, tmp_path)["prediction"], expected)
    for dtype in (None, "float32"):
        assert_close(run_c(model, rows, tmp_path, dtype=dtype)[:, 0], expected)
    report = rv.export_c(model, tmp_path / "m.h", dtype="int16", calibration=rows)
    _, found = run_integers(tmp_path, np.round(rows * report.input_scale), has_classes=False)
    assert_close(found[:, 0] / report.output_scale, expected, 0.01)


def test_a_wide_sparse_model_agrees(tmp_path):
    matrix = sparse.random_array((40, 300), density=0.05, rng=0).tocsr()
    model, rows = rv.TabularRegressor(**SMALL).fit(matrix, matrix.sum(axis=1)), matrix.toarray()
    assert_close(run_onnx(model, rows, tmp_path)["prediction"], model.predict(matrix))
    assert_close(run_c(model, rows, tmp_path)[:, 0], model.predict(matrix))


@pytest.mark.parametrize("compiler", [("gcc", "-std=c99"), ("g++", "-std=c++11")])
def test_names_categories_and_labels_stay_text_in_c(tmp_path, compiler):
    model, _ = fitted("tabular_classifier")
    rv.export_c(model, tmp_path / "m.h")
    main = r"""#include <stdio.h>
        #include "m.h"
        int main(void) {
            for (int i = 0; i < m_INPUTS; i++) printf("%s|", m_input_name(i));
            for (int k = 0; k < m_OUTPUTS; k++) printf("%s|%g|", m_label(k), m_category(2, m_label(k)));
            printf("%g|%g|%g|%g", m_category(2, NULL), m_category(2, "Z"), m_category(0, "a"), m_category(99, "a"));
        }"""
    levels = model.columns_[2].levels
    labels = [part for label in model.classes_ for part in (label, str(levels.index(label)))]
    expected = [*TABLE, *labels, str(levels.index("")), "-1", "-1", "-1"]
    assert run_program(tmp_path, [main], compiler=compiler).decode().split("|") == expected


def test_onnx_inputs_have_the_names_of_the_columns_in_use(tmp_path):
    rv.export_onnx(fitted("tabular_regressor")[0], tmp_path / "m.onnx")
    exported = onnx.load(tmp_path / "m.onnx")
    assert [each.name for each in exported.graph.input] == [*AWKWARD, "column_5", "column_6"]
    assert [column["name"] for column in json.loads(exported.metadata_props[0].value)] == list(TABLE)


@pytest.mark.parametrize("write", [rv.save, rv.export_c, rv.export_onnx])
def test_another_pipeline_step_is_refused_by_name(tmp_path, write):
    with pytest.raises(TypeError, match="step 'pca' is a PCA"):
        write(make_pipeline(PCA(), fitted("mlp_binary")[0]), tmp_path / "m")
    with pytest.raises(TypeError, match="PCA is not one of Ranvier's models"):
        write(make_pipeline(PCA()), tmp_path / "m")


def test_what_cannot_be_exported_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        rv.export_c(rv.TabularRegressor(), tmp_path / "m")
    labelled = rv.MLPClassifier(**MLP).partial_fit(X[:2], ["a\0b", "\ud800"], classes=["a\0b", "\ud800"])
    with pytest.raises(ValueError, match=r"cannot hold 'a\\x00b'"):
        rv.export_c(labelled, tmp_path / "m")
    with pytest.raises(ValueError, match=r"cannot spell '\\ud800'"):
        rv.export_onnx(labelled, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_labels_of_bytes_become_text_even_if_they_are_not_utf_8(tmp_path):
    model = rv.TabularClassifier(**SMALL).fit(X, np.array([b"\xff", b"a"], object)[(X[:, 0] > 0) * 1])
    assert set(run_onnx(model, X, tmp_path)["prediction"]) == {"\\xff", "a"}


def test_exports_agree_between_numbers_that_are_next_to_zero(tmp_path):
    X = np.array([[0], [1e-320], [1e-310], [0.1], [0.5], [1]] * 5)
    model, between = rv.TabularRegressor("fast", random_state=0).fit(X, X[:, 0]), X / 2
    assert_close(run_onnx(model, between, tmp_path)["prediction"], model.predict(between))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("labels", "spare"), [(["a", "b", "c"], ""), ([-1, 1], -2), ([0, 1, 2], -1), ([1.0, 2.0], np.nan)], ids=str
)
def test_a_row_of_nan_gets_no_real_class(labels, spare, tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    model, rows = rv.MLPClassifier((4,), max_iter=3).fit(X, np.resize(labels, 30)), [[np.nan, 0], X[0]]
    expected = model.predict(X[:1])[0]
    np.testing.assert_array_equal(run_onnx(model, rows, tmp_path)["prediction"], [spare, expected])
    assert run_c(model, rows, tmp_path, ["-DCLASSES"])[:, 0].tolist() == [-1, labels.index(expected)]

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv

FOLDER = Path(__file__).parent / "fann"
MODELS = sorted(path.stem for path in FOLDER.glob("*.net"))
SCALED = "tanh-linear-scaled-4-5-3-2"
TRAINING = json.loads((FOLDER / "training.json").read_text())


def record_of(name):
    return {key: np.array(value) for key, value in json.loads((FOLDER / f"{name}.json").read_text()).items()}


def assert_agrees(net, inputs, expected):
    scales = np.maximum(abs(expected).max(axis=0), 1)
    np.testing.assert_allclose(net.predict(inputs) / scales, expected / scales, rtol=0, atol=1e-5)


@pytest.fixture
def edited(tmp_path):
    def write(pattern, replacement, name=SCALED):
        text, count = re.subn(pattern, replacement, (FOLDER / f"{name}.net").read_text())
        assert count
        (tmp_path / "edited.net").write_bytes(text.encode())
        return tmp_path / "edited.net"

    return write


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", MODELS)
def test_models_give_the_outputs_of_fann(name, dtype):
    record, path = record_of(name), FOLDER / f"{name}.net"
    assert_agrees(rv.load_fann(path, dtype=dtype), record["inputs"], record.get("outputs_scaled", record["outputs"]))
    assert_agrees(rv.load_fann(path, scaling=False, dtype=dtype), record["inputs"], record["outputs"])


@pytest.mark.parametrize("name", ["default-stepwise-2-3-1", "sparse-3-6-5-2", "shortcut-scaled-3-3-2-2"])
def test_a_model_trains_on_and_keeps_its_connections_and_scaling(name, tmp_path):
    record, net = record_of(name), rv.load_fann(FOLDER / f"{name}.net")
    before, targets = net.copy(), record.get("outputs_scaled", record["outputs"])[::-1]
    history = rv.Trainer(net, optimizer=rv.Adam(0.02), seed=0).fit(record["inputs"], targets, 200)
    assert history.loss[-1] < 0.8 * history.loss[0]
    for layer, old, new in zip(net.layers, before.weights, net.weights, strict=True):
        np.testing.assert_array_equal(*((old, new) if layer.frozen else (old == 0, new == 0)))
    rv.save(net, tmp_path / "model.rvn")
    np.testing.assert_array_equal(
        rv.load(tmp_path / "model.rvn").predict(record["inputs"]), net.predict(record["inputs"])
    )


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(?<=[\d])\.(?=\d{6})", ","),
        ("layer_sizes=", "cascade_min_anything=12\ncascade_other=a b c\nlayer_sizes="),
        (r"cascade_min_\w+=.*\n", ""),
        ("\n", "\r\n"),
        (r"\) \(", ")\n("),
        (r"\A", "\ufeff"),
        (r"(?s)2\.1(.*)network_type", r"2.0\1shortcut_connections"),
    ],
    ids=["decimal commas", "extra keys", "fewer keys", "Windows line ends", "wrapped lines", "byte-order mark", "2.0"],
)
def test_variants_give_the_same_network(edited, pattern, replacement):
    expected = rv.load_fann(FOLDER / f"{SCALED}.net")
    found = rv.load_fann(edited(pattern, replacement))
    np.testing.assert_array_equal(found.predict(np.eye(4)), expected.predict(np.eye(4)))


def test_the_rectifiers_of_later_releases_are_read(edited):
    X = 5 * np.random.default_rng(0).normal(size=(200, 4))
    linear = rv.load_fann(FOLDER / f"{SCALED}.net", scaling=False).predict(X)
    assert linear.min() < 0 < linear.max()
    for code, leak in (18, 0), (19, 0.01):
        net = rv.load_fann(edited(r"\(4, 0, ", f"(4, {code}, "), scaling=False)
        np.testing.assert_allclose(net.predict(X), np.maximum(linear, leak * linear), rtol=1e-6)


@pytest.mark.parametrize("name", [SCALED, "shortcut-scaled-3-3-2-2"])
@pytest.mark.parametrize("side", ["in", "out"])
def test_a_constant_column_is_left_unscaled_as_fann_leaves_it(edited, name, side):
    path = edited(rf"scale_deviation_{side}=\S+", f"scale_deviation_{side}=0.000000", name)
    stored = {key: np.array(text.split(), float) for key, text in re.findall(r"scale_(\w+)=(.*)", path.read_text())}
    X = record_of(name)["inputs"]
    inputs = X.copy()
    for i in np.flatnonzero(stored["deviation_in"]):
        standard = (X[:, i] - stored["mean_in"][i]) / stored["deviation_in"][i]
        inputs[:, i] = (standard + 1) * stored["factor_in"][i] + stored["new_min_in"][i]
    outputs = rv.load_fann(path, scaling=False, dtype="float64").predict(inputs)
    for i in np.flatnonzero(stored["deviation_out"]):
        standard = (outputs[:, i] - stored["new_min_out"][i]) / stored["factor_out"][i] - 1
        outputs[:, i] = standard * stored["deviation_out"][i] + stored["mean_out"][i]
    assert_agrees(rv.load_fann(path), X, outputs)


@pytest.mark.quick  # NumPy before 2.3 reads a damaged number as far as it can.
@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("FANN_FLO_2.1", "FANN_FIX_2.0", "fixed point"),
        ("FANN_FLO_2.1", "FANN_FLO_1.1", "its format is 'FANN_FLO_1.1'"),
        ("FANN_FLO_2.1", "4 2 1", "read_fann_data"),
        ("num_layers=4", "num_layers=4000000000", "num_layers must be a whole number from 2 to 999"),
        ("layer_sizes=5 6 4 3", "layer_sizes=5 40000000 40000000 3", "the limit is 50,000,000"),
        ("layer_sizes=5 6 4 3", "layer_sizes=5 6 4", "layer_sizes should have 4 numbers, but has fewer"),
        (r"\(4, 0, ", "(40000000, 0, ", "connections should have .* but has fewer"),
        (r"\(4, 0, ", "(4, 9, ", "FANN_GAUSSIAN_STEPWISE"),
        (r"\(4, 0, ", "(4, 77, ", "unknown activation function 77"),
        (r"\(14, ", "(16, ", "layer 3 reads a neuron that is not in a layer before it"),
        (r"\(14, ", "(99, ", "from 0 to 17, not 99"),
        (r"\(14, [^)]*", "(14, -nan", "not finite"),
        (r"\(14, [^)]*", "(14, x", "connections holds something that is not a number"),
        (r"[\de+-]*\) \n\Z", "", "cut short"),
        (r"connections .*\n", "", "no line for connections"),
        (r"\d\) \n\Z", "x) \n", "connections holds something that is not a number"),
        (r"scale_factor_out=\S+", "scale_factor_out=0.000000", "Pass scaling=False"),
    ],
)
def test_what_cannot_be_read_is_refused_precisely(edited, pattern, replacement, message):
    with pytest.raises(rv.ModelFileError, match=message):
        rv.load_fann(edited(pattern, replacement))


# What the manual says of FANN's training, against a record of FANN's own.


@pytest.fixture(scope="module")
def manual():
    """The functions that the page's examples define."""
    names = {"rv": rv}
    page = (FOLDER.parents[2] / "docs" / "neuroph-fann-matlab.md").read_text("utf-8")
    for function in re.findall(r"^def .*\n(?:    .*\n)+", page, re.MULTILINE):
        exec(function, names)
    return names


def with_output_function(edited, code):
    return rv.load_fann(edited(r"\(5, 3, ", f"(5, {code}, ", "sigmoid-3-4-2"), dtype="float64")


@pytest.mark.parametrize(
    ("run", "optimizer", "batch_size", "epochs", "code"),
    [
        ("incremental", rv.SGD(0.7), 1, 2, 3),
        ("incremental, symmetric", rv.SGD(0.7), 1, 2, 5),
        ("batch", rv.SGD(0.7), None, 2, 3),
        ("quickprop", rv.Quickprop(0.7, decay=1e-4 / 8), None, 1, 3),
    ],
)
def test_the_manuals_loss_repeats_fanns_default_training(edited, manual, run, optimizer, batch_size, epochs, code):
    net, loss = with_output_function(edited, code), partial(manual["fann_error"], scale=2 if code == 5 else 1)
    rv.Trainer(net, loss, optimizer, batch_size, shuffle=False).fit(TRAINING["inputs"], TRAINING["targets"], epochs)
    np.testing.assert_allclose(net.predict(TRAINING["inputs"]), TRAINING["outputs_after"][run], rtol=0, atol=1e-6)


def test_fanns_mse_is_a_quarter_for_its_eight_symmetric_functions(edited):
    for code, mse in TRAINING["mse_by_output_function"].items():
        errors = with_output_function(edited, code).predict(TRAINING["inputs"]) - TRAINING["targets"]
        is_symmetric = int(code) in (2, 5, 6, 8, 11, 13, 14, 15)
        assert mse == pytest.approx(np.mean(errors**2) / (4 if is_symmetric else 1), rel=1e-5)


def test_the_manuals_ramp_is_slope_times_net_between_its_limits(manual):
    ramp = rv.activations.get(manual["neuroph_ramp"](3, 1, 2, -5, 5))
    np.testing.assert_array_equal(ramp([0.5, 1, 1.5, 2, 2.5]), [-5, 3, 4.5, 6, 5])

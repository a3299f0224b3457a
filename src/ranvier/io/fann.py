"""FANN's floating-point `.net` files."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ranvier.arrays import Array
from ranvier.io.model_file import ModelFileError
from ranvier.ir import ops
from ranvier.ir.expr import Expr, lift, variable
from ranvier.ir.formula import Formula
from ranvier.nn import activations as act
from ranvier.nn.layers import Dense
from ranvier.nn.layers.base import MAX_LAYERS
from ranvier.nn.network import Network

#: A sparse layer is held as a dense matrix, and so is scaling, so a small file can ask for many weights.
MAX_WEIGHTS = 50_000_000
MAX_FILE_BYTES = 2 << 30
_MAX_KEYS = 1000

_KEY = re.compile(rb"^([a-z_]{1,80}+)[^=\n]{0,80}=", re.MULTILINE)
_TO_SPACES = bytes.maketrans(b"()\t\r\n", b"     ")
#: The knots of FANN's stepwise functions, and tanh's values at them.
_KNOTS, _KNOT_VALUES = (0, 0.54930615, 1.47221935, 2.64665293), (0, 0.5, 0.9, 0.99)


def _stepwise(u: Expr) -> Expr:
    """FANN's piecewise-linear tanh: five segments, and beyond them a jump from ±0.99 to ±1."""

    # Selecting the slope and the intercept, and not the whole segment, gives exported C that compilers vectorise.
    def of_piece(values: Array, beyond: float) -> Expr:
        chosen = lift(beyond)
        for knot, value in zip(_KNOTS[:0:-1], values[::-1], strict=True):
            chosen = ops.where(abs(u) < knot, value, chosen)
        return chosen

    slopes = np.diff(_KNOT_VALUES) / np.diff(_KNOTS)
    return of_piece(slopes, 0) * u + of_piece(_KNOT_VALUES[:-1] - slopes * _KNOTS[:-1], 1) * ops.where(u < 0, -1, 1)


#: By FANN's number: each function's name, and its formula of the steepness times the sum.
_FUNCTIONS: dict[int, tuple[str, Callable[[Expr], Expr]]] = {
    0: ("linear", act.Identity()),
    1: ("threshold", act.Step(inclusive=True)),
    2: ("threshold_symmetric", act.Step(-1, inclusive=True)),
    3: ("sigmoid", act.Sigmoid(2)),
    4: ("sigmoid_stepwise", lambda u: 0.5 + 0.5 * _stepwise(u)),
    5: ("sigmoid_symmetric", act.Tanh()),
    6: ("sigmoid_symmetric_stepwise", _stepwise),
    7: ("gaussian", act.Gaussian(0.5**0.5)),
    8: ("gaussian_symmetric", act.Gaussian(0.5**0.5, low=-1)),
    10: ("elliot", act.Elliott(low=0)),
    11: ("elliot_symmetric", act.Elliott()),
    12: ("linear_piece", act.Ramp()),
    13: ("linear_piece_symmetric", act.Ramp(-1, 1, -1, 1)),
    14: ("sin_symmetric", act.Sin()),
    15: ("cos_symmetric", act.Cos()),
    16: ("sin", act.Sin(low=0)),
    17: ("cos", act.Cos(low=0)),
    18: ("linear_piece_rect", act.ReLU()),
    19: ("linear_piece_rect_leaky", act.LeakyReLU()),
}


def load_fann(path: str | os.PathLike[str], *, scaling: bool = True, dtype: DTypeLike = "float32") -> Network:
    """Read a `.net` file of FANN 2 as a network that gives FANN's outputs, and can be trained further.

    Parameters
    ----------
    path : str or path-like
        A floating-point file, as `fann_save` writes it.
    scaling : bool, default=True
        Whether scaling that the file stores becomes a frozen first and last layer, so that the network works in
        raw units. As in FANN, a column that was constant in the training data is left unscaled. With False, the
        network is FANN's bare `fann_run`.
    dtype : {"float32", "float64"}, default="float32"
        The network's precision. "float64" suits a file from doublefann.

    Returns
    -------
    Network
        Maps rows of shape (n_rows, n_inputs) to (n_rows, n_outputs). FANN's bias neurons become biases.

    Raises
    ------
    ModelFileError
        If the file is damaged, in fixed point, from FANN 1, or beyond the limits of size.

    See Also
    --------
    read_fann_data : Read FANN's training files.

    Examples
    --------
    One linear neuron of steepness 1, with weights 2 and 3 and a bias of 1:

    >>> import tempfile
    >>> from pathlib import Path
    >>> text = '''FANN_FLO_2.1
    ... num_layers=2
    ... network_type=0
    ... layer_sizes=3 2
    ... neurons=(0, 0, 0) (0, 0, 0) (0, 0, 0) (3, 0, 1) (0, 0, 0)
    ... connections=(0, 2) (1, 3) (2, 1)'''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "line.net").write_text(text)
    ...     net = rv.load_fann(Path(folder, "line.net"))
    >>> net.predict([[1, 10]])
    array([[33.]], dtype=float32)
    """
    try:
        settings = _Settings(Path(path))
        inputs, layers = _layers(settings)
        if scaling and "scale_included" in settings and settings.numbers("scale_included", 1)[0]:
            layers = _with_scaling(settings, inputs, layers)
        parameters = np.concatenate([values for _, values in layers], axis=None)
        return Network(inputs, [layer for layer, _ in layers], dtype=dtype, parameters=parameters)
    except (ValueError, MemoryError) as error:
        raise ModelFileError(f"{path} cannot be loaded: {str(error) or 'memory ran out.'}") from None


class _Settings(dict[str, bytes]):
    """The text after each `key=`. Keys that only FANN's own training reads are never looked at."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            version = file.readline(40).removeprefix(b"\xef\xbb\xbf").strip().decode(errors="replace")
            if version.startswith("FANN_FIX"):
                raise ValueError("it is in fixed point. Load the file that fann_save wrote, not fann_save_to_fixed.")
            if not version.startswith("FANN_FLO_"):
                raise ValueError("it does not start with FANN_FLO_. Read training files with rv.read_fann_data.")
            if version not in ("FANN_FLO_2.0", "FANN_FLO_2.1"):
                raise ValueError(f"its format is {version!r}, not 2.0 or 2.1. Load and save it with FANN 2.2.")
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
            text = file.read()
        keys = list(islice(_KEY.finditer(text), _MAX_KEYS))
        for key, end in zip(keys, [*(key.start() for key in keys[1:]), len(text)], strict=False):
            self[key[1].decode()] = text[key.end() : end]

    def numbers(self, key: str, count: int) -> Array:
        """Exactly `count` finite numbers. FANN writes decimal commas in some locales."""
        if key not in self:
            raise ValueError(f"it has no line for {key}, so it may be cut short.")
        text = self[key].translate(_TO_SPACES).replace(b", ", b" ").replace(b",", b".").strip()
        try:
            values = np.fromstring(text, sep=" ")
        except ValueError:
            raise ValueError(f"{key} holds something that is not a number.") from None
        if len(values) != count or self[key].count(b"(") != self[key].count(b")"):
            found = "more" if len(values) > count else "fewer, or is cut short"
            raise ValueError(f"{key} should have {count:,} numbers, but has {found}.")
        if not (abs(values) <= np.finfo(np.float32).max).all():
            raise ValueError(f"{key} has a number that is not finite, as happens when training diverges.")
        return values


def _whole(values: Array, name: str, low: int, high: int) -> Array:
    if (bad := values[(values < low) | (values > high) | (values % 1 != 0)]).size:
        raise ValueError(f"{name} must be a whole number from {low} to {high:,}, not {bad[0]:g}.")
    return values.astype(np.int64)


def _layers(settings: _Settings) -> tuple[int, list[tuple[Dense, Array]]]:
    """The number of inputs; and each layer with its parameters, as a matrix whose last row is the biases."""
    (count,) = _whole(settings.numbers("num_layers", 1), "num_layers", 2, MAX_LAYERS - 1)
    kind = "shortcut_connections" if "shortcut_connections" in settings else "network_type"
    (is_shortcut,) = _whole(settings.numbers(kind, 1), kind, 0, 1)
    # A layer's last neuron is its bias, which in a shortcut network only the inputs have.
    has_bias = (np.arange(count) == 0) | (not is_shortcut)
    sizes = _whole(settings.numbers("layer_sizes", count), "each layer's size", 1, MAX_WEIGHTS)
    widths = _whole(sizes - has_bias, "each layer's size without its bias", 1, MAX_WEIGHTS)
    fan_ins = widths.cumsum()[:-1] if is_shortcut else widths[:-1]
    _check_size(float((fan_ins + 1.0) @ widths[1:]))

    neurons = settings.numbers("neurons", 3 * sizes.sum()).reshape(-1, 3)
    input_counts = _whole(neurons[:, 0], "a neuron's number of inputs", 0, MAX_WEIGHTS)
    sources, weights = settings.numbers("connections", 2 * input_counts.sum()).reshape(-1, 2).T
    sources = _whole(sources, "the neuron that a connection comes from", 0, len(neurons) - 1)
    firsts, ends = sizes.cumsum() - sizes, input_counts.cumsum()
    is_bias = np.zeros(len(neurons), bool)
    is_bias[(firsts + widths)[has_bias]] = True
    if (wrong := (input_counts > 0) == (is_bias | (np.arange(len(neurons)) < sizes[0]))).any():
        raise ValueError(
            f"neuron {wrong.argmax()} has {input_counts[wrong.argmax()]} inputs, which does not fit its layer."
        )
    positions = (~is_bias).cumsum() - 1  # each neuron's index once the bias neurons are left out

    layers = []
    for index, (first, width, fan_in) in enumerate(zip(firsts[1:], widths[1:], fan_ins, strict=True)):
        own = slice(ends[first - 1], ends[first + width - 1])
        start, source = 0 if is_shortcut else firsts[index], sources[own]
        if source.min() < start or source.max() >= first:
            raise ValueError(f"layer {index + 1} reads a neuron that is not in a layer before it.")
        rows = np.where(is_bias[source], fan_in, positions[source] - positions[start])
        entries = rows, np.arange(width).repeat(input_counts[first : first + width])
        values, mask = np.zeros((fan_in + 1, width)), np.zeros((fan_in + 1, width), bool)
        np.add.at(values, entries, weights[own])
        mask[entries] = True
        members = [_activation(*neuron) for neuron in neurons[first : first + width, 1:].tolist()]
        activation = members[0] if len(set(members)) == 1 else members
        connected = None if mask[:-1].all() else mask[:-1]
        layers.append((Dense(int(width), activation, shortcut=is_shortcut and index > 0, mask=connected), values))
    return int(widths[0]), layers


@lru_cache(256)
def _activation(code: float, steepness: float) -> act.Activation:
    if code not in _FUNCTIONS:
        known = ", FANN_GAUSSIAN_STEPWISE, which FANN itself leaves unfinished" if code == 9 else ""
        raise ValueError(f"a neuron has the unknown activation function {code:g}{known}.")
    name, function = _FUNCTIONS[int(code)]
    # FANN limits the steepness times the sum to ±150 / steepness. Sigmoids saturate well before that.
    saturates = code in (3, 4, 5, 6) and 0 < steepness <= 15
    if saturates and code in (3, 5):
        return act.Sigmoid(2 * steepness) if code == 3 else act.Tanh(steepness)
    u = steepness * variable("z")
    if steepness and not saturates:
        limit = 150 / steepness
        u = ops.clip(u, -limit, limit) if limit > 0 else ops.where(u > limit, limit, -limit)
    return act.Custom(Formula.of(function(u)), f"fann_{name}")


def _with_scaling(settings: _Settings, inputs: int, layers: list[tuple[Dense, Array]]) -> list[tuple[Dense, Array]]:
    outputs = layers[-1][0].units
    mean, deviation, low, factor = _stored_scaling(settings, "in", inputs)
    out_mean, out_deviation, out_low, out_factor = _stored_scaling(settings, "out", outputs)
    if not out_factor.all():
        raise ValueError(
            "it scales an output to a range of no width, which cannot be undone. Pass scaling=False, and scale "
            "the data yourself."
        )
    masked = inputs * sum(layer.units for layer, _ in layers if layer.shortcut)
    _check_size(sum(values.size for _, values in layers) + inputs**2 + outputs**2 + masked)
    scaled = [_scaling(mean, factor / deviation, factor + low)]
    for layer, values in layers:
        if layer.shortcut:  # a shortcut would read the unscaled inputs too, so mask those out
            mask = np.ones(values[:-1].shape, bool) if layer.mask is None else layer.mask
            mask, values = (np.pad(array, ((inputs, 0), (0, 0))) for array in (mask, values))
            layer = Dense(layer.units, layer.activation, shortcut=True, mask=mask)
        scaled.append((layer, values))
    return [*scaled, _scaling(out_low, out_deviation / out_factor, out_mean - out_deviation)]


def _stored_scaling(settings: _Settings, side: str, width: int) -> Array:
    """The four rows of FANN's ((x − mean) / deviation + 1) × factor + new_min: mean, deviation, new_min and factor."""
    parts = ("mean", "deviation", "new_min", "factor")
    rows = np.array([settings.numbers(f"scale_{part}_{side}", width) for part in parts])
    # FANN skips a column whose deviation is zero, and these four leave a value as it is.
    return np.where(rows[1] == 0, [[0], [1], [-1], [1]], rows)


def _scaling(centre: Array, factor: Array, shift: Array) -> tuple[Dense, Array]:
    """`(x - centre) * factor + shift`. Folding it into the next layer would lose digits where the centre is large."""
    graph = Formula.of(variable("z") * lift(factor) + lift(shift))
    layer = Dense(len(centre), act.Custom(graph, "fann_scaling"), frozen=True)
    return layer, np.vstack([np.eye(len(centre)), -centre])


def _check_size(weights: float) -> None:
    if weights > MAX_WEIGHTS:
        raise ValueError(f"its layers would hold {weights:,.0f} weights; the limit is {MAX_WEIGHTS:,}.")

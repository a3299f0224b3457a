"""Model files: one safetensors file, whose metadata describes the model in JSON."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from ranvier import __version__
from ranvier.arrays import Array
from ranvier.atomic import atomic_write
from ranvier.io.stored import codec, registry
from ranvier.io.stored.versions import FORMAT_VERSION, newer_format, upgrading

MAX_HEADER_BYTES = 64 << 20

# What a value of the wrong kind or size raises, in the codec or in the constructor that it reaches.
_MISFITS = (ArithmeticError, AttributeError, LookupError, MemoryError, RecursionError, TypeError, ValueError)


class ModelFileError(ValueError):
    """A file is not a model that this release can load.

    Examples
    --------
    >>> import os
    >>> import ranvier as rv
    >>> try:
    ...     rv.load(os.devnull)
    ... except rv.ModelFileError as error:
    ...     print(str(error).endswith("is empty."))
    True
    """


class Stored(NamedTuple):
    model: Any
    notes: Any


def save(model: object, path: str | os.PathLike[str], *, notes: Any = None) -> None:
    """Write a network, a trainer, an estimator, or a Pipeline of affine scalers that ends in an estimator.

    The file holds all that is needed to predict and to carry on training. An earlier file at `path` stays
    whole until the new one is complete.

    Parameters
    ----------
    model : Network, Trainer, estimator or Pipeline
    path : str or path
    notes : optional
        Anything that JSON can hold, for `read_notes` to give back.

    Examples
    --------
    >>> import ranvier as rv
    >>> rv.save(rv.Network(3, [rv.Dense(1)]), "net.rvn", notes={"units": "kPa"})
    """
    registry.check_model(model)
    description, tensors = codec.encode(model)
    texts = {
        "format": "ranvier",
        "version": str(FORMAT_VERSION),
        "release": __version__,
        "model": json.dumps(description, separators=(",", ":"), allow_nan=False),
        "notes": json.dumps(notes),
    }
    try:
        _interpret(texts, tensors, bare=registry.is_learner(type(model)))
    except _MISFITS as error:
        raise ValueError(f"The model was not saved, because it would not load again: {error}") from error
    content = safetensors.numpy.save(tensors, texts | {"sha256": checksum(texts, tensors)})
    if (size := int.from_bytes(content[:8], "little")) > MAX_HEADER_BYTES:
        raise ValueError(
            f"The model's names, categories and notes take {size:,} bytes; the limit is {MAX_HEADER_BYTES:,}."
        )
    with atomic_write(path) as file:
        file.write(content)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run, and a file that has changed at all is refused.

    Parameters
    ----------
    path : str or path
        A file of this release or of any earlier one.

    Returns
    -------
    Network, Trainer, estimator or Pipeline

    Examples
    --------
    >>> import ranvier as rv
    >>> rv.save(rv.Network(3, [rv.Dense(1)]), "net.rvn", notes={"units": "kPa"})
    >>> rv.load("net.rvn").n_inputs
    3
    """
    return read(path).model


def read_notes(path: str | os.PathLike[str]) -> Any:
    """Read the ``notes`` that were saved with the model at ``path``, or None.

    Examples
    --------
    >>> import ranvier as rv
    >>> rv.save(rv.Network(3, [rv.Dense(1)]), "net.rvn", notes={"units": "kPa"})
    >>> rv.read_notes("net.rvn")
    {'units': 'kPa'}
    """
    return read(path).notes


def read(path: str | os.PathLike[str], *, bare: bool = False) -> Stored:
    """A file's model and its notes.

    With `bare`, a classifier, regressor or ranker of tables comes as its fitted value, which needs no scikit-learn.
    """
    _check_start(path)
    try:
        with safetensors.safe_open(path, "numpy", backend="pread") as file:
            texts = file.metadata() or {}
            _check_format(path, texts)
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (safetensors.SafetensorError, AttributeError, MemoryError, TypeError) as error:
        raise ModelFileError(f"{path} is cut short or damaged ({error}). Restore it from a copy.") from None
    if texts.pop("sha256", None) != checksum(texts, tensors):
        raise ModelFileError(f"{path} has changed since it was saved: its checksum differs. Restore it from a copy.")
    try:
        return _interpret(texts, tensors, bare)
    except _MISFITS as error:
        release = texts.get("release", "")[:20]
        advice = "" if release == __version__ else f" It is from Ranvier {release!r}, and this is {__version__}."
        problem = f"{error} is missing." if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise ModelFileError(f"{path} does not describe a valid model: {problem:.500}{advice}") from error


def checksum(texts: Mapping[str, str], tensors: Mapping[str, Array]) -> str:
    """The SHA-256 of the metadata, the tensors' types and shapes, and their values."""
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([sorted(texts.items()), layout]).encode())
    for name in names:
        digest.update(np.ascontiguousarray(tensors[name], tensors[name].dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _interpret(texts: Mapping[str, str], tensors: Mapping[str, Array], bare: bool = False) -> Stored:
    description, notes = json.loads(texts["model"]), json.loads(texts["notes"])
    is_bare = bare and str(description["$"]).startswith("Tabular") and bool(description["state"]["fitted"])

    def rebuild(name: str, state: dict[str, Any]) -> Any:
        return state["fitted"]["fitted_"] if is_bare and name == description["$"] else registry.rebuild(name, state)

    model = codec.decode(description, tensors, upgrading(int(texts["version"]), notes, rebuild))
    if not is_bare:
        registry.check_loaded(model)
    return Stored(model, notes)


def _check_start(path: str | os.PathLike[str]) -> None:
    with Path(path).open("rb") as file:
        start = file.read(9)
    if start[8:] != b"{" or int.from_bytes(start[:8], "little") > MAX_HEADER_BYTES:
        hint = " Read FANN's files with rv.load_fann." if start.startswith(b"FANN_") else ""
        raise ModelFileError(f"{path} is {'not a file that rv.save wrote' if start else 'empty'}.{hint}")


def _check_format(path: str | os.PathLike[str], texts: Mapping[str, str]) -> None:
    if texts.get("format") != "ranvier":
        raise ModelFileError(f"{path} is a safetensors file, but not one that rv.save wrote.")
    if (version := texts.get("version", "")) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ModelFileError(newer_format(path, version))

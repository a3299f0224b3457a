"""Values as JSON and named tensors. A JSON object with the key "$" stands for a value that JSON lacks."""

import datetime as dt
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np

from ranvier.arrays import Array
from ranvier.io.stored import registry

MAX_DEPTH = 64
#: NumPy pads every text to the longest, so a few bytes of a file could otherwise ask for any amount.
MAX_TEXT_ARRAY_BYTES = 256 << 20
#: From this length on, a sequence of numbers or of a few repeated texts is a tensor, and one of records a table.
_LONG = 32
_TIME_TYPE, _TEXT_TYPE = re.compile(r"(datetime|timedelta)64(\[\w+\])?"), re.compile(r"[OT]|[SU][1-9][0-9]*")

#: Values that are stored as text: their type, and the ways there and back.
_SPELLED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, str, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
}

#: Makes a value from its class's stored name and its state.
Rebuild = Callable[[str, dict[str, Any]], Any]


def encode(value: object) -> tuple[Any, dict[str, Array]]:
    encoder = _Encoder()
    return encoder.encode(value, type(value).__name__, 0), encoder.tensors


def decode(data: Any, tensors: Mapping[str, Array], rebuild: Rebuild = registry.rebuild) -> Any:
    decoder = _Decoder(dict(tensors), rebuild)
    value = decoder.decode(data, 0)
    if decoder.tensors:
        raise ValueError(f"The tensor {next(iter(decoder.tensors))!r} belongs to no part of the model.")
    return value


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Array] = {}
        # Holding each object keeps its id from being given to another.
        self._shared: dict[int, tuple[int, object]] = {}

    def encode(self, value: Any, place: str, depth: int) -> Any:
        """`place` is the way to the value from the model, which names its tensors and its errors."""
        if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"{place:.200} is nested more than {MAX_DEPTH} deep, or contains itself.")
        if isinstance(value, np.generic):
            return {"$": "scalar", "of": self._array(np.asarray(value), place, depth)}
        if isinstance(value, np.ndarray):
            return self._array(value, place, depth)
        if type(value) is tuple:
            return self._items(value, place, depth)
        if type(value) is list:
            return {"$": "list", "items": self._items(value, place, depth)}
        if isinstance(value, dict):
            if all(type(key) is str and key != "$" for key in value):
                return self._fields(value, place, depth)
            return {"$": "dict", "items": self._items(list(value.items()), place, depth)}
        for tag, (kind, spell, _) in _SPELLED.items():
            if isinstance(value, kind):
                return {"$": tag, "text": spell(value)}
        return self._object(value, place, depth)

    def _fields(self, values: Mapping[str, Any], place: str, depth: int) -> dict[str, Any]:
        return {key: self.encode(value, f"{place}.{key}", depth + 1) for key, value in values.items()}

    def _items(self, items: Any, place: str, depth: int) -> Any:
        if len(items) >= _LONG and len(kinds := set(map(type, items))) == 1:
            (kind,) = kinds
            if kind is float or (kind is int and -(2**63) <= min(items) <= max(items) < 2**63):
                return {"$": "tuple", "of": self._array(np.array(items, kind), place, depth)}
            is_simple = kind in (str, NoneType) or (kind is tuple and not any(items))
            if is_simple and len(places := {item: k for k, item in enumerate(dict.fromkeys(items))}) <= _LONG:
                picks = self._array(np.array([places[item] for item in items], np.uint8), place, depth)
                return {"$": "picks", "from": list(places), "of": picks}
            if is_dataclass(kind) and (name := registry.record_name(kind)) and fields(kind):
                columns = {f.name: tuple(getattr(item, f.name) for item in items) for f in fields(kind)}
                return {"$": "table", "of": name, "columns": self._fields(columns, place, depth)}
        return [self.encode(item, f"{place}.{index}", depth + 1) for index, item in enumerate(items)]

    def _array(self, array: Array, place: str, depth: int) -> dict[str, Any]:
        dtype = array.dtype.newbyteorder("=") if array.dtype.kind != "T" else array.dtype
        if dtype.kind in "OSUT":
            items = self._items(array.ravel().tolist(), place, depth)
            spelling = "T" if dtype.kind == "T" else dtype.str[1:]
            return {"$": "array", "dtype": spelling, "shape": array.shape, "items": items}
        if dtype.kind not in "biufmM" or dtype.itemsize > 8:
            raise TypeError(f"{place} is an array of {dtype}, which a model file cannot hold.")
        name = place.encode(errors="replace").decode()[-200:]
        name = f"{name}#{len(self.tensors)}" if name in self.tensors else name
        # safetensors reads an array's memory in order, whatever its strides.
        self.tensors[name] = np.array(array, np.int64 if dtype.kind in "mM" else dtype, order="C")
        return {"$": "tensor", "name": name} | ({"dtype": dtype.name} if dtype.kind in "mM" else {})

    def _object(self, value: object, place: str, depth: int) -> dict[str, Any]:
        if id(value) in self._shared:
            return {"$": "same", "id": self._shared[id(value)][0]}
        name, state = registry.take_apart(value, place)
        data = {"$": name, "state": self._fields(state, place, depth)}
        if registry.has_identity(name):
            number, _ = self._shared[id(value)] = len(self._shared), value
            return data | {"id": number}
        return data


class _Decoder:
    """A tensor is used once and only a few large things are shared, so a model is no larger than its file says."""

    def __init__(self, tensors: dict[str, Array], rebuild: Rebuild) -> None:
        self.tensors, self._rebuild = tensors, rebuild
        self._shared: dict[int, object] = {}

    def decode(self, data: Any, depth: int) -> Any:
        if not isinstance(data, list | dict):
            return data
        if depth > MAX_DEPTH:
            raise ValueError(f"Its values are nested more than {MAX_DEPTH} deep.")
        if isinstance(data, list):
            return tuple(self.decode(item, depth + 1) for item in data)
        parts = {key: self.decode(value, depth + 1) for key, value in data.items()}
        value = self._assemble(parts) if "$" in parts else parts
        if isinstance(value, np.ndarray) and not value.size and math.prod(filter(None, value.shape)) > 1 << 20:
            raise ValueError(f"An empty array declares the shape {value.shape}.")
        return value

    def _assemble(self, parts: dict[str, Any]) -> Any:
        match parts:
            case {"$": "list", "items": tuple(items)}:
                return list(items)
            case {"$": "dict", "items": tuple(items)}:
                return dict(items)
            case {"$": "tuple", "of": np.ndarray(ndim=1) as array}:
                return tuple(array.tolist())
            case {"$": "picks", "from": tuple(items), "of": np.ndarray(ndim=1) as picks}:
                if all(type(item) is str or not item for item in items):
                    return tuple(items[pick] for pick in picks.tolist())
            case {"$": "scalar", "of": np.ndarray(ndim=0) as array}:
                return array[()]
            case {"$": "tensor", "name": str(name)} if "dtype" not in parts:
                return self.tensors.pop(name)
            case {"$": "tensor", "name": str(name), "dtype": str(dtype)} if _TIME_TYPE.fullmatch(dtype):
                return self.tensors.pop(name).astype(np.int64, casting="no").view(dtype)
            case {"$": "array", "dtype": str(dtype), "shape": tuple(shape), "items": tuple(items)}:
                return _array_of(items, dtype).reshape(shape)
            case {"$": "table", "of": str(name), "columns": dict(columns)}:
                rows = zip(*columns.values(), strict=True)
                return tuple(self._rebuild(name, dict(zip(columns, row, strict=True))) for row in rows)
            case {"$": "same", "id": int(number)}:
                return self._shared[number]
            case {"$": str(tag), "text": str(text)} if tag in _SPELLED:
                return _SPELLED[tag][2](text)
            case {"$": str(name), "state": dict(state)}:
                value = self._rebuild(name, state)
                if registry.has_identity(name):
                    self._shared[parts["id"]] = value
                return value
        raise ValueError(f"A value marked {parts['$']!r:.40} is of no known kind, or has the wrong parts.")


def _array_of(items: tuple[Any, ...], dtype: str) -> Array:
    if not _TEXT_TYPE.fullmatch(dtype) or len(items) * np.dtype(dtype).itemsize > MAX_TEXT_ARRAY_BYTES:
        raise ValueError(f"An array of {len(items):,} values of {dtype:.20} is not text, or is too large.")
    if dtype != "O" and not set(map(type, items)) <= {str, bytes}:
        raise ValueError(f"An array of {dtype} holds something other than text.")
    array = np.empty(len(items), dtype)
    for index, item in enumerate(items):
        array[index] = item
    return array

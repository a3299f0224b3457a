"""Networks in a model file."""

from typing import Any

import numpy as np

from ranvier.arguments import check_count
from ranvier.nn.architecture import Architecture
from ranvier.nn.layers.base import as_layers
from ranvier.nn.network import Network


def rebuild_network(n_inputs: Any, layers: Any, dtype: Any, parameters: Any) -> Network:
    if dtype not in ("float32", "float64") or not isinstance(parameters, np.ndarray):
        raise ValueError("A network needs parameters, and the dtype float32 or float64.")
    # An architecture allocates nothing, so declared sizes are compared with the stored values before they count.
    architecture = Architecture(check_count("n_inputs", n_inputs), as_layers(layers), np.dtype(dtype), parameters.size)
    check_vectors([parameters], architecture.n_parameters, architecture.dtype)
    return Network.holding(architecture, parameters)


def check_vectors(vectors: list[Any], count: int, dtype: np.dtype[Any]) -> None:
    if not all(isinstance(v, np.ndarray) and v.shape == (count,) and v.dtype == dtype for v in vectors):
        raise ValueError(f"The layers declare {count:,} parameters of {dtype}, but other values are stored.")

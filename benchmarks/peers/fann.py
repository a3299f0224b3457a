"""FANN's float build, through ctypes. On Debian it is the package libfann-dev."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_uint, c_void_p
from ctypes.util import find_library
from functools import cache, partial

import numpy as np

from benchmarks.data import scratch
from benchmarks.workloads import Contestant

LINEAR, SIGMOID, TANH = 0, 3, 5
INCREMENTAL, BATCH, RPROP, QUICKPROP = range(4)

_SIGNATURES = {
    "create_standard_array": (c_void_p, c_uint, POINTER(c_uint)),
    "create_from_file": (c_void_p, c_char_p),
    "read_train_from_file": (c_void_p, c_char_p),
    "train_epoch": (c_float, c_void_p, c_void_p),
    "shuffle_train_data": (None, c_void_p),
    "run": (POINTER(c_float), c_void_p, c_void_p),
    "randomize_weights": (None, c_void_p, c_float, c_float),
    "get_num_output": (c_uint, c_void_p),
    "set_learning_rate": (None, c_void_p, c_float),
    "set_training_algorithm": (None, c_void_p, c_uint),
    "set_train_error_function": (None, c_void_p, c_uint),
    "set_activation_function_hidden": (None, c_void_p, c_uint),
    "set_activation_function_output": (None, c_void_p, c_uint),
}


@cache
def library():
    loaded = ctypes.CDLL(find_library("floatfann"))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"fann_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def create(widths, algorithm, learning_rate=0.7, hidden=SIGMOID, output=SIGMOID):
    """A network with the plain squared error, in place of FANN's default."""
    fann = library()
    network = fann.fann_create_standard_array(len(widths), (c_uint * len(widths))(*widths))
    fann.fann_set_training_algorithm(network, algorithm)
    fann.fann_set_learning_rate(network, learning_rate)
    fann.fann_set_train_error_function(network, 0)
    fann.fann_set_activation_function_hidden(network, hidden)
    fann.fann_set_activation_function_output(network, output)
    return network


def seed_weights(network, seed):
    """Draw FANN's default start again, repeatably. It uses the C library's generator, where seed 0 means 1."""
    ctypes.CDLL(None).srand(seed + 1)
    library().fann_randomize_weights(network, -0.1, 0.1)


def training_data(X, Y):
    path = scratch("rows.data")
    np.savetxt(path, np.hstack([X, Y]), "%.9g", header=f"{len(X)} {X.shape[1]} {Y.shape[1]}", comments="")
    return library().fann_read_train_from_file(bytes(path))


def train(network, data, epochs):
    for _ in range(epochs):
        library().fann_train_epoch(network, data)


def predict(network, X):
    fann, rows = library(), np.ascontiguousarray(X, np.float32)
    outputs = fann.fann_get_num_output(network)
    return np.array([fann.fann_run(network, row.ctypes.data)[:outputs] for row in rows])


def prepare(workload):
    """FANN has neither ReLU nor softmax, so it trains the same shape with sigmoids and squared error."""
    if workload.batch_size != 1 or workload.optimizer != "sgd" or not find_library("floatfann"):
        return None
    X, y = workload.data()
    data = training_data(X, np.eye(workload.widths[-1])[y])
    network = create(workload.widths, INCREMENTAL, workload.learning_rate)
    return Contestant(partial(train, network, data), partial(predict, network))

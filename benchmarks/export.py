"""Exported C against FANN, exported ONNX against skl2onnx's graph, and the time to load a model.

python -m benchmarks.export [c] [onnx] [load]
"""

import subprocess
import sys
import tempfile
from ctypes import c_float, c_void_p
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier, MLPRegressor

import ranvier as rv
from benchmarks.peers import fann
from benchmarks.timing import describe_machine, geometric_mean, print_table, side_by_side
from benchmarks.workloads import WORKLOADS

SHAPES = {"xor": (2, 3, 1)} | {name: workload.widths for name, workload in WORKLOADS.items()}
STEPWISE = 4  # FANN's default, and its fastest
ACTIVATIONS = {"sigmoid": fann.SIGMOID, "tanh": fann.TANH, "stepwise": STEPWISE}

# Both are called through a pointer on 64 different rows, so that neither call can be inlined or hoisted.
RACE = r"""
#define _POSIX_C_SOURCE 199309L
#include <floatfann.h>
#include <time.h>
#include "m.h"
static struct fann *net;
static float rows[64][m_INPUTS], y[m_OUTPUTS];
static const float *ours(float *x) { m_predict(x, y); return y; }
static const float *theirs(float *x) { return fann_run(net, x); }
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}
static double seconds(const float *(*volatile run)(float *)) {
    double start = now(), elapsed;
    long calls = 0;
    do for (int i = 0; i < 64; i++, calls++) run(rows[i]);
    while ((elapsed = now() - start) < 0.02);
    return elapsed / calls;
}
int main(int count, char **words) {
    double best[2] = {1, 1}, gap = 0;
    net = fann_create_from_file(words[count - 1]);
    for (int i = 0; i < 64; i++) {
        for (int j = 0; j < m_INPUTS; j++) rows[i][j] = 2.0f * rand() / RAND_MAX - 1;
        for (int k = 0; k < m_OUTPUTS; k++) gap = fmax(gap, fabs(ours(rows[i])[k] - theirs(rows[i])[k]));
    }
    for (int turn = 0; turn < 10; turn++) best[turn % 2] = fmin(best[turn % 2], seconds(turn % 2 ? theirs : ours));
    printf("%g %g %g", best[0], best[1], gap);
}
"""


def race(widths, activation, folder):
    """Seconds for one row of the same network: exported, and in FANN."""
    library, path = fann.library(), folder / "m.net"
    network = c_void_p(fann.create(widths, fann.RPROP, hidden=activation, output=activation))
    limit = (6 / max(widths[:-1])) ** 0.5
    library.fann_randomize_weights(network, c_float(-limit), c_float(limit))
    library.fann_save(network, bytes(path))
    rv.export_c(rv.load_fann(path), folder / "m.h")
    (folder / "race.c").write_text(RACE)
    command = ["gcc", "-std=c99", "-O3", "-march=native", "race.c", "-o", "race", "-lfloatfann", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    ours, theirs, gap = map(float, subprocess.check_output([folder / "race", path]).split())
    assert gap < 1e-5, f"The outputs differ by {gap}."
    return ours, theirs


def exported_c(folder):
    rows = []
    for widths in SHAPES.values():
        for name, activation in ACTIVATIONS.items():
            ours, theirs = race(widths, activation, folder)
            rows.append(["-".join(map(str, widths)), name, 1e6 * ours, 1e6 * theirs, theirs / ours])
    rows.append(["Geometric mean", None, None, None, geometric_mean(row[-1] for row in rows)])
    print_table(["Layers", "Activation", "Exported C, µs", "FANN, µs", "Speed-up"], rows)


def exported_onnx(folder):
    """Both graphs give the label and the probabilities of one model, in ONNX Runtime on one thread."""
    options, rows = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = 1
    for workload, activation in product(WORKLOADS.values(), ("relu", "tanh", "logistic")):
        X, y = (part[:2000] for part in workload.data())
        shape = {"hidden_layer_sizes": workload.widths[1:-1], "activation": activation}
        if workload.loss == "squared_error":
            model, settings = MLPRegressor(**shape).partial_fit(X, y.ravel()), None
        else:
            model, settings = (
                MLPClassifier(**shape).partial_fit(X, y, classes=range(workload.widths[-1])),
                {"zipmap": False},
            )
        rv.export_onnx(rv.from_sklearn(model), folder / "m.onnx")
        graphs = folder / "m.onnx", to_onnx(model, X[:1], options=settings).SerializeToString()
        sessions = [onnxruntime.InferenceSession(graph, options) for graph in graphs]
        np.testing.assert_allclose(*(each.run(None, {"X": X})[-1].ravel() for each in sessions), atol=1e-4)
        rows.append(["-".join(map(str, workload.widths)), activation])
        for count in 1, len(X):
            calls = {each: partial(each.run, None, {"X": X[:count]}) for each in sessions}
            ours, theirs = side_by_side(calls, rounds=5, at_least=0.01).values()
            rows[-1].append(theirs / ours)
    rows.append(["Geometric mean", None, *(geometric_mean(row[column] for row in rows) for column in (2, 3))])
    print_table(["Layers", "Activation", "Speed-up over skl2onnx, one row", "2,000 rows"], rows)


def loading(folder):
    net = rv.Network(784, [rv.Dense(128, "relu"), rv.Dense(10, "softmax")], seed=0)
    row, path = np.ones((1, 784), np.float32), folder / "m.rvn"
    rv.save(net, path)
    net.predict(row)  # fills the code cache
    code = (
        "import sys, time, numpy as np, ranvier as rv; rv.load; row = np.ones((1, 784), np.float32)\n"
        "start = time.perf_counter(); rv.load(sys.argv[1]).predict(row); print(time.perf_counter() - start)"
    )
    first = min(float(subprocess.check_output([sys.executable, "-c", code, path])) for _ in range(3))
    times = side_by_side({"load": lambda: rv.load(path).predict(row), "save": lambda: rv.save(net, path)})
    rows = [
        ["Load and predict, first time in a process", 1e3 * first],
        ["Load and predict again", 1e3 * times["load"]],
        ["Save", 1e3 * times["save"]],
    ]
    print_table([f"{net.n_parameters:,} weights", "ms"], rows)


if __name__ == "__main__":
    print(describe_machine(), end="\n\n")
    parts = {"c": exported_c, "onnx": exported_onnx, "load": loading}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))

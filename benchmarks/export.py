"""Exported C against FANN, exported ONNX against skl2onnx's graph, and the time to load a model."""

import subprocess
from ctypes import c_void_p
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from skl2onnx import to_onnx

import ranvier as rv
from benchmarks.data import scratch
from benchmarks.peers import fann
from benchmarks.peers.onnx_runtime import session_for
from benchmarks.peers.scikit_learn import after_one_batch
from benchmarks.timing import Median, in_turns, python, ratio, run_parts, side_by_side, summarised
from benchmarks.workloads import WORKLOADS, plain_network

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
    double gap = 0;
    net = fann_create_from_file(words[count - 1]);
    for (int i = 0; i < 64; i++) {
        for (int j = 0; j < m_INPUTS; j++) rows[i][j] = 2.0f * rand() / RAND_MAX - 1;
        for (int k = 0; k < m_OUTPUTS; k++) gap = fmax(gap, fabs(ours(rows[i])[k] - theirs(rows[i])[k]));
    }
    for (int turn = 0; turn < 10; turn++) printf("%g ", seconds(turn % 2 ? theirs : ours));
    printf("%g", gap);
}
"""
FIRST_LOAD = """
import sys, time, numpy as np, ranvier as rv; rv.load; row = np.ones((1, 784), np.float32)
start = time.perf_counter(); rv.load(sys.argv[1]).predict(row); print(time.perf_counter() - start)
"""


@summarised("Speed-up")
def c(shapes=tuple(SHAPES)):
    """Microseconds for one row of the same network: exported, and in FANN."""
    for widths, (name, activation) in product(map(SHAPES.get, shapes), ACTIVATIONS.items()):
        network, limit = (
            fann.create(widths, fann.RPROP, hidden=activation, output=activation),
            (6 / max(widths[:-1])) ** 0.5,
        )
        fann.library().fann_randomize_weights(network, -limit, limit)
        fann.library().fann_save(c_void_p(network), bytes(path := scratch("m.net")))
        rv.export_c(rv.load_fann(path), scratch("m.h"))
        scratch("race.c").write_text(RACE)
        command = ["gcc", "-std=c99", "-O3", "-march=native", "race.c", "-o", "race", "-lfloatfann", "-lm"]
        subprocess.run(command, cwd=scratch(), check=True)
        *turns, gap = map(float, subprocess.check_output([scratch("race"), path]).split())
        assert gap < 1e-5, f"The outputs differ by {gap}."
        ours, theirs = Median(turns[::2]), Median(turns[1::2])
        row = {"Layers": "-".join(map(str, widths)), "Activation": name}
        yield row | {"Exported C": 1e6 * ours, "FANN": 1e6 * theirs, "Speed-up": ratio(theirs, ours)}


@summarised("1 row", "2,000 rows")
def onnx(workloads=tuple(WORKLOADS)):
    """The speed-up over skl2onnx's graph. Both give the label and the probabilities, in ONNX Runtime on one thread."""
    for workload, activation in product(map(WORKLOADS.get, workloads), ("relu", "tanh", "sigmoid")):
        X, model = workload.data()[0][:2000], after_one_batch(replace(workload, activation=activation))
        rv.export_onnx(rv.from_sklearn(model), path := scratch("m.onnx"))
        graph = to_onnx(model, X[:1], options={"zipmap": False} if hasattr(model, "classes_") else None)
        sessions = [session_for(content, 1) for content in (graph.SerializeToString(), path.read_bytes())]
        np.testing.assert_allclose(*(each.run(None, {"X": X})[-1].ravel() for each in sessions), atol=1e-4)
        row = {"Layers": workload.name, "Activation": activation}
        for column, rows in {"1 row": X[:1], "2,000 rows": X}.items():
            calls = {each: partial(each.run, None, {"X": rows}) for each in sessions}
            row[column] = ratio(*side_by_side(calls, at_least=0.01).values())
        yield row


def load():
    """Milliseconds to load a model of 101,770 weights and predict."""
    net, row = plain_network((784, 128, 10), "relu", "softmax"), np.ones((1, 784), np.float32)
    rv.save(net, path := scratch("m.rvn"))
    again = side_by_side({"After that": lambda: rv.load(path).predict(row)})  # which also fills the code cache
    first = in_turns({"The first time in a process": lambda: float(python("-c", FIRST_LOAD, path))}, 3)
    yield {name: 1e3 * seconds for name, seconds in (first | again).items()}


if __name__ == "__main__":
    run_parts(c, onnx, load)

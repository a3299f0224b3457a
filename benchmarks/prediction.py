"""Prediction, and updates from one row."""

from functools import partial
from itertools import cycle

import numpy as np
from skl2onnx import to_onnx

import ranvier as rv
from benchmarks.ours import trainer_for
from benchmarks.peers.onnx_runtime import session_for
from benchmarks.peers.scikit_learn import after_one_batch
from benchmarks.timing import ratio, run_parts, side_by_side, summarised
from benchmarks.workloads import WORKLOADS
from ranvier.machine import cpu_allowance

SMALL = ("tiny", "surrogate", "default")


def network_alone(estimator, X):
    """skl2onnx's graph, without the nodes that pick a label."""
    model = to_onnx(estimator, X[:1], options={"zipmap": False} if hasattr(estimator, "classes_") else None)
    while model.graph.node[-1].op_type not in ("Softmax", "Add"):
        del model.graph.node[-1]
    del model.graph.output[:-1]
    model.graph.output[0].name = model.graph.node[-1].output[0]
    used = {name for node in model.graph.node for name in node.input}
    for unused in [tensor for tensor in model.graph.initializer if tensor.name not in used]:
        model.graph.initializer.remove(unused)
    return model.SerializeToString()


def compare(name, rows, unit):
    """The same float32 model in each library. ONNX Runtime enters at each number of threads."""
    X = np.random.default_rng(1).standard_normal((rows, WORKLOADS[name].widths[0]), np.float32)
    model = rv.from_sklearn(theirs := after_one_batch(WORKLOADS[name]))
    ours = {"Network": partial(model.network_.predict, X), "Estimator": partial(model.predict, X)}
    onnx = {n: partial(session_for(network_alone(theirs, X), n).run, None, {"X": X}) for n in {1, cpu_allowance()}}
    np.testing.assert_allclose(onnx[1]()[0], ours["Network"](), atol=1e-4)
    times = side_by_side(ours | onnx)
    times |= side_by_side({"scikit-learn": partial(theirs.predict, X)})  # last, since its BLAS threads go on spinning
    times["ONNX Runtime"] = min(map(times.get, onnx))
    row = {"Workload": name} | {each: times[each] / unit for each in ("scikit-learn", "ONNX Runtime", *ours)}
    return row | {f"{each} ratio": ratio(times["ONNX Runtime"], times[each]) for each in ours}


@summarised("Network ratio", "Estimator ratio")
def one_row():
    """Microseconds to predict one row, and the ratio to ONNX Runtime."""
    return (compare(name, 1, 1e-6) for name in SMALL)


@summarised("Network ratio", "Estimator ratio")
def many_rows(workloads=tuple(WORKLOADS)):
    """Milliseconds to predict 100,000 rows, and the ratio to ONNX Runtime."""
    return (compare(name, 100_000, 1e-3) for name in workloads)


def on_next_row(update, X, y):
    """Each call takes the next row, since on one row alone the gradient soon vanishes."""
    rows = cycle([(X[row : row + 1], y[row : row + 1].ravel()) for row in range(2000)])
    return lambda: update(*next(rows))


def online():
    """Microseconds for one Adam update from one row, and the ratio to scikit-learn's `partial_fit`."""
    for name in SMALL:
        workload = WORKLOADS[name]
        ours = {"partial_fit": after_one_batch(workload, rv).partial_fit, "Trainer.step": trainer_for(workload).step}
        updates = {"scikit-learn": after_one_batch(workload).partial_fit} | ours
        times = side_by_side({each: on_next_row(update, *workload.data()) for each, update in updates.items()})
        row = {"Workload": name} | {each: 1e6 * seconds for each, seconds in times.items()}
        yield row | {f"{each} ratio": ratio(times["scikit-learn"], times[each]) for each in ours}


if __name__ == "__main__":
    run_parts(one_row, online, many_rows)

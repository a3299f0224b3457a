"""A long mix of fits, predictions, steps, threads and forks, which fails if memory, code or the cache grows.

Each round draws a new architecture with a new activation formula, so new kernels keep pushing old ones out of memory
and out of the cache on disk.
"""

import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter

import numpy as np
import psutil
from scipy import sparse

import ranvier as rv
from benchmarks.data import scratch
from benchmarks.timing import run_parts
from ranvier.backends.cpu import code_cache, jit, linker
from ranvier.tuning import TUNING

SAMPLES = 20
#: Resident memory counts as level if the last quarter of the run is within this share of the quarter before.
#: It cannot be zero: llvmlite keeps 1.5 kB of each compile.
TOLERANCE = 0.02

SQUASHES = (
    rv.ops.tanh, rv.ops.sigmoid, rv.ops.sin, lambda z: z / (1 + abs(z)), lambda z: rv.ops.exp(-z * z),
    lambda z: rv.ops.where(z > 0, z, 0.1 * z),
)  # fmt: skip
JOINS = (lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b)


def pick(random, options):
    return options[random.integers(len(options))]


def draw_formula(random):
    """One of some 100,000, which differ in their shape and not only in their constants."""
    a, b, c, d, e = (pick(random, SQUASHES) for _ in range(5))
    inner, outer = pick(random, JOINS), pick(random, JOINS)
    return lambda z: a(outer(b(inner(c(z), d(z))), e(z)))


def draw_case(random):
    """A trainer, and data for it."""
    inputs, outputs = int(random.integers(1, 80)), int(random.integers(1, 12))
    hidden = [
        rv.Dense(int(random.integers(3, 160)), activation, dropout=pick(random, (0, 0, 0.1)))
        for activation in (draw_formula(random), *random.choice(["relu", "tanh"], random.integers(3)).tolist())
    ]
    X = random.standard_normal((int(random.integers(100, 1500)), inputs))
    Y = np.tanh(X @ random.standard_normal((inputs, outputs)))
    last, loss = "identity", pick(random, ("squared_error", "huber"))
    if outputs > 1 and random.random() < 0.5:
        last, loss, Y = "softmax", "multiclass_log_loss", Y.argmax(axis=1)
    dtype = pick(random, ("float32", "float64"))
    network = rv.Network(inputs, [*hidden, rv.Dense(outputs, last)], seed=0, dtype=dtype)
    rule = pick(random, (rv.Adam(), rv.SGD(1e-3, 0.9), rv.RMSprop(1e-4)))
    return rv.Trainer(network, loss, rule, pick(random, (8, 32, 200, None)), seed=0), X, Y


def in_threads(trainer, X, Y):
    expected = trainer.network.predict(X)

    def work(first):
        rv.Trainer(trainer.network.copy(), trainer.loss, batch_size=100).fit(X, Y, 1)
        return np.array_equal(trainer.network.predict(X[first:]), expected[first:])

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, (0, 7, len(X) - 1))), "threads predicted other values"


def in_a_fork(trainer, X, Y):
    """Parent and child train on from the same state, and must reach the same weights."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, pickle.dumps(trainer.fit(X, Y, 2).loss))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        assert trainer.fit(X, Y, 2).loss == pickle.load(pipe), "a forked child reached other losses"
    assert os.waitpid(child, 0)[1] == 0, "a forked child crashed"


def step_by_step(trainer, X, Y):
    for row in range(100):
        trainer.step(X[row : row + 1], Y[row : row + 1])
        trainer.network.predict(X[row])


def with_derivatives(trainer, X, Y):
    assert np.isfinite(trainer.network.jacobian(X[:20])).all(), "a Jacobian is not finite"


def on_sparse_rows(trainer, X, Y):
    trainer.fit(sparse.csr_array(X * (X > 1)), Y, 1)


def through_an_estimator(trainer, X, Y):
    kind, layer = rv.MLPClassifier if Y.ndim == 1 else rv.MLPRegressor, trainer.network.layers[0]
    model = kind(hidden_layer_sizes=layer.units, activation=layer.activation, max_iter=3)
    model.fit(X, Y.squeeze()).partial_fit(X[:10], Y.squeeze()[:10]).predict(X)


USES = (in_threads, in_a_fork, step_by_step, with_derivatives, on_sparse_rows, through_an_estimator)


def take_sample():
    gc.collect()
    return {
        "Kernels built": linker.load_kernel.cache_info().misses,
        "Resident MB": psutil.Process().memory_info().rss / 1e6,
        "Loaded kernels": sum(type(each) is jit.Code for each in gc.get_objects()),
        "Cache entries": sum(1 for _ in code_cache.folder().iterdir()),
        "Threads": psutil.Process().num_threads(),
    }


def judge(samples):
    found, quarter = {key: [each[key] for each in samples] for key in samples[0]}, SAMPLES // 4
    assert found["Kernels built"][-2 * quarter] > linker.MAX_KERNELS, "the run was too short to fill the caches"
    before, last = median(found["Resident MB"][-2 * quarter : -quarter]), median(found["Resident MB"][-quarter:])
    assert last <= (1 + TOLERANCE) * before, f"memory grew from {before:.1f} to {last:.1f} MB"
    # Beyond those that are kept for later, there are the runtime and the kernels of the living network.
    assert max(found["Loaded kernels"]) <= linker.MAX_KERNELS + 50, "loaded code grew"
    assert max(found["Cache entries"]) <= TUNING.cache_entries, "the disk cache grew"
    assert max(found["Threads"][-quarter:]) <= max(found["Threads"][:-quarter]), "threads grew"
    return f"Memory is level, at {before:.1f} and then {last:.1f} MB. Loaded code and the cache are bounded."


def soak(seconds=600):
    """What the process holds as the run goes on."""
    os.environ["RANVIER_CACHE"] = str(scratch())
    random, start, architectures, samples = np.random.default_rng(0), perf_counter(), 0, []
    while len(samples) < SAMPLES:
        trainer, X, Y = draw_case(random)
        trainer.fit(X, Y, 2)
        assert np.isfinite(trainer.network.predict(X)).all(), "a prediction is not finite"
        USES[architectures % len(USES)](trainer, X, Y)
        architectures += 1
        if (elapsed := perf_counter() - start) >= seconds * (len(samples) + 1) / SAMPLES:
            samples.append(take_sample())
            yield {"Seconds": round(elapsed), "Architectures": architectures} | samples[-1]
    yield judge(samples)


if __name__ == "__main__":
    run_parts(soak)

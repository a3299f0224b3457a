"""How time and memory scale."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from functools import partial
from statistics import mean
from unittest.mock import patch

import numpy as np

import ranvier as rv
from benchmarks.data import scratch
from benchmarks.ours import trainer_for
from benchmarks.peers.scikit_learn import estimator
from benchmarks.timing import ratio, run_parts, seconds_per_call, side_by_side, timed
from benchmarks.workloads import WORKLOADS, Workload

SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"


def busy_core(workloads=tuple(WORKLOADS)):
    """The time of default threads over that of one, while another process keeps a core busy. Means show any stalls."""
    with subprocess.Popen([sys.executable, "-c", SPIN]) as other:
        try:
            for workload in map(WORKLOADS.get, workloads):
                (X, y), row = workload.data(), {"Layers": workload.name}
                trainers = {threads: trainer_for(workload, n_threads=threads) for threads in (1, None)}
                fits = {threads: partial(trainer.fit, X, y, 1) for threads, trainer in trainers.items()}
                predictions = {n: partial(trainers[1].network.predict, X, n_threads=n) for n in trainers}
                seconds_per_call(fits[1], 0.8)  # long enough to compile the specialised code, which both share
                for name, calls in {"Fit": fits, "Predict": predictions}.items():
                    times = side_by_side(calls)
                    row[name] = mean(times[None].turns) / mean(times[1].turns)
                yield row
        finally:
            other.kill()


def ten_times_the_rows():
    """Milliseconds for one pass."""
    for name, size in [("tiny", 20_000), ("tiny", 500_000), ("default", 10_000), ("default", 100_000)]:
        workload = replace(WORKLOADS[name], rows=10 * size)
        (X, y), model = workload.data(), estimator(workload, rv, batch_size=workload.batch_size, max_iter=1)
        uses = {"Trainer.fit": partial(trainer_for(workload).fit, epochs=1), "MLP fit": model.fit}
        for use, function in (uses | {"MLP predict": lambda X, y, model=model: model.predict(X)}).items():
            few, many = side_by_side({n: partial(function, X[:n], y[:n].ravel()) for n in (size, 10 * size)}).values()
            row = {"Layers": workload.name, "Call": use, "Rows": size, "Time": 1e3 * few}
            yield row | {"With ten times the rows": 1e3 * many, "Ratio": ratio(many, few)}


def memory_map(mebibytes=4096):
    """The peak that tracemalloc sees in one epoch. The file is read as wide rows and as narrow ones."""
    path, block = scratch("rows"), np.random.default_rng(0).standard_normal(1 << 22, np.float32)
    with path.open("wb") as file:
        for number in range((mebibytes << 20) // block.nbytes):
            np.roll(block, number).tofile(file)
    for width in (256, 64):
        X = np.memmap(path, np.float32, "r").reshape(-1, width)
        y, workload = X[:, 0] > X[:, 1], Workload((width, 8, 1), 512, len(X), loss_name="binary_log_loss")
        model = partial(estimator, workload, rv, batch_size=512, max_iter=1)
        fits = {"Trainer.fit": partial(trainer_for(workload).fit, epochs=1), "MLPClassifier.fit": model().fit}
        for use, fit in (fits | {"with early_stopping": model(early_stopping=True).fit}).items():
            tracemalloc.start()
            seconds, peak = timed(fit, X, y), tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield {"Shape": f"{len(X):,} × {width}", "Call": use, "Allocated MB": peak / 1e6, "Seconds": seconds}


def cluster(rows=8_000):
    """TabularRegressor on one worker of a Dask cluster of two, each of one thread, and then on both."""
    import joblib
    from distributed import Client

    (X, y), model, times = Workload((20, 1), 1, rows).data(), rv.TabularRegressor(random_state=0), []
    local = model.fit(X, y[:, 0]).predict(X)
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    # Dask sets OMP_NUM_THREADS in the process that starts the workers, and leaves it there.
    with patch.dict(os.environ), Client(n_workers=2, threads_per_worker=1, **options) as client:
        with joblib.parallel_config(backend="dask"):
            model.fit(X[:300], y[:300, 0])  # for the workers to import and compile
        for count in (1, 2):
            with joblib.parallel_config(backend="dask", workers=list(client.nthreads())[:count]):
                times.append(timed(model.fit, X, y[:, 0]))
            row = {"Workers": count, "Seconds": times[-1], "Speed-up": times[0] / times[-1]}
            yield row | {"Same as a local fit": np.array_equal(model.predict(X), local)}


if __name__ == "__main__":
    run_parts(busy_core, ten_times_the_rows, memory_map, cluster)

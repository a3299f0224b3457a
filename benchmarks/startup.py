"""What a new process pays: importing, and a first fit with an empty and with a warm code cache."""

from functools import partial
from shutil import rmtree

from benchmarks.data import scratch
from benchmarks.timing import in_turns, python, run_parts

_IMPORT = "from time import perf_counter as now; start = now(); import ranvier as rv; {}; print(now() - start)"
_FIT = """
from timeit import repeat
import numpy as np, numpy.random, ranvier as rv
X, y = np.random.default_rng(0).random((1000, 64), np.float32), np.arange(1000) % 10
Network, Trainer = rv.Network, rv.Trainer

def fit():
    Trainer(Network(64, [rv.Dense(100, "relu"), rv.Dense(10, "softmax")]), "log_loss", batch_size=200).fit(X, y, 1)

first, second = repeat(fit, "gc.enable()", number=1, repeat=2)
print(first - second)
"""


def seconds(program, empties_cache=False):
    if empties_cache:
        rmtree(scratch("cache"), ignore_errors=True)
    return float(python("-c", program, RANVIER_CACHE=str(scratch("cache"))))


def startup(turns=5):
    """Medians of new processes."""
    timers = {
        "`import ranvier`": partial(seconds, _IMPORT.format("pass")),
        "That and `rv.Trainer`, which loads NumPy": partial(seconds, _IMPORT.format("rv.Trainer")),
        "Added to a first fit by loading llvmlite, with an empty cache": partial(seconds, _FIT, empties_cache=True),
        "The same with a warm cache": partial(seconds, _FIT),
    }
    return ({"Cost": name, "ms": 1e3 * time} for name, time in in_turns(timers, turns).items())


if __name__ == "__main__":
    run_parts(startup)

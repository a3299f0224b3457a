"""The one harness: contestants take turns, so that they share any noise, and medians are printed as Markdown."""

import argparse
import inspect
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial, wraps
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

import numpy as np

from ranvier.machine import cpu_allowance


class Median(float):
    """The median of some turns, which it keeps. It prints with their quartiles if `shows_spread`."""

    def __new__(cls, turns, shows_spread=False):
        self = super().__new__(cls, median(turns))
        self.turns, self.shows_spread = turns, shows_spread
        return self

    def __reduce__(self):
        return Median, (self.turns, self.shows_spread)


def ratio(theirs, ours):
    """The median of the ratios of two contestants' times in the same turn."""
    return Median(np.divide(theirs.turns, ours.turns), shows_spread=True)


def timed(function, *arguments, **keywords):
    """The seconds of one call."""
    start = perf_counter()
    function(*arguments, **keywords)
    return perf_counter() - start


def seconds_per_call(function, at_least=0.05):
    """The mean time of calls repeated for about `at_least` seconds."""
    calls = 1
    while True:
        start = perf_counter()
        for _ in range(calls):
            function()
        if (elapsed := perf_counter() - start) >= at_least:
            return elapsed / calls
        calls = max(2 * calls, int(1.2 * calls * at_least / max(elapsed, 1e-7)))


def in_turns(timers, turns):
    """The `Median` of each of the `timers`, which make one measurement a call."""
    rounds = [[timer() for timer in timers.values()] for _ in range(turns)]
    return dict(zip(timers, map(Median, zip(*rounds, strict=True)), strict=True))


def side_by_side(contestants, turns=5, at_least=0.05):
    """Each contestant's median seconds per call, after one call that is not timed."""
    for function in contestants.values():
        function()
    return in_turns({name: partial(seconds_per_call, call, at_least) for name, call in contestants.items()}, turns)


def python(*arguments, **environment):
    """What a new Python process prints."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_cores(cores, function, *arguments):
    """Call `function` in a process that is held to that many cores, since JAX reads the count only once."""
    return _worker(cores).submit(function, *arguments).result()


def run_parts(*parts):
    """Run the parts of a script that the command line names, or else all.

    A part yields rows, as dicts by column, and they are printed as they come, under its docstring. A row with a new
    column starts a new table, and a string is a paragraph. A part's parameters are options, with their defaults.
    """
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(named)}; by default all")
    defaults = {name: each.default for part in parts for name, each in inspect.signature(part).parameters.items()}
    for name, default in defaults.items():
        kind = {"nargs": "+"} if isinstance(default, tuple) else {"type": type(default)}
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, help=f"by default {default!r}", **kind)
    options = vars(parser.parse_args())
    if unknown := set(options["parts"]) - set(named):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    print(f"{describe_machine()}.")
    for part in map(named.get, options["parts"] or named):
        print(f"\n{inspect.getdoc(part)}", flush=True)
        _print_results(part(**{name: options[name] for name in inspect.signature(part).parameters if name in options}))


def summary(rows, columns, label="geometric mean", statistic=geometric_mean):
    """A last row, with a statistic of what each of the `columns` holds."""
    found = {column: [row[column] for row in rows if row.get(column) is not None] for column in columns}
    return {next(iter(rows[0])): label} | {column: statistic(values) for column, values in found.items() if values}


def summarised(*columns, **how):
    """Ends a part with the `summary` of its rows."""

    def decorate(part):
        @wraps(part)
        def with_summary(**options):
            rows = []
            for row in part(**options):
                rows.append(row)
                yield row
            yield summary(rows, columns, **how)

        return with_summary

    return decorate


def describe_machine():
    from ranvier.backends.dispatch import backend

    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    target = backend().target
    return (
        f"{model[1] if model else platform.processor()} ({target.cpu}, {8 * target.vector_bytes}-bit vectors), "
        f"{cpu_allowance()} cores, Python {platform.python_version()}"
    )


def _print_results(results):
    header = {}
    for result in results:
        if isinstance(result, str):
            header = {}
            print(f"\n{result}", flush=True)
            continue
        if not result.keys() <= header.keys():
            header = result
            print(f"\n| {' | '.join(header)} |\n{'| --- ' * len(header)}|")
        print(f"| {' | '.join(_cell(result.get(column)) for column in header)} |", flush=True)


def _cell(value):
    if isinstance(value, list):
        return "; ".join(map(_cell, value))
    if isinstance(value, Median) and value.shows_spread and np.ptp(value.turns):
        return "{} ({} to {})".format(*map(_cell, np.quantile(value.turns, [0.5, 0.25, 0.75])))
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


@cache
def _worker(cores):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _hold_to, (cores,))


def _hold_to(cores):
    # NumPy is loaded by now, so its threads are limited through threadpoolctl and not the environment.
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore")
    os.environ["OMP_NUM_THREADS"] = str(cores)
    threadpool_limits(cores)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

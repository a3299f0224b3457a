"""Thresholds that decide how work is cut up, in one place, so that tests and benchmarks can take every path."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace


@dataclass
class Tuning:
    #: Whether `n_threads` is an order, whatever the work's size, the measurements and the number of cores.
    forces_threads: bool = False
    #: Seconds between returns to Python; and the length of a trial of another thread count.
    longest_call: float = 0.1
    trial_call: float = 0.002
    #: Building widths and strides into a kernel saves some 30 ns each time it runs, and takes some 15 ms.
    blocks_to_specialise: int = 400_000
    #: Products skip zeros once the process has spent this long in programs that could, which repays compiling that.
    seconds_to_skip_zeros: float = 0.2
    #: A batch of up to `largest_block` rows is one block, and a larger one is cut into blocks of `block` rows.
    largest_block: int = 512
    block: int = 256
    #: A narrow network's blocks are doubled up to this many multiply-adds, so that a barrier is a small part of one.
    narrow_block_cost: int = 2_000_000
    #: Blocks grow up to this size to hold whole queries. A longer query goes forward twice.
    largest_query_block: int = 2048
    #: From this many units on a layer may be split by units; and from this many inputs on, summed in halves.
    fewest_units_to_split: int = 128
    fewest_terms_to_halve: int = 192
    #: Short tables are visited in groups of about this many bytes, which stay in the first-level cache.
    visited_table_bytes: int = 28_000
    #: Inputs of more bytes than this are shuffled in windows of `window_bytes`, read in runs of `run_bytes`.
    large_input_bytes: int = 1 << 30
    window_bytes: int = 1 << 28
    run_bytes: int = 1 << 18
    #: An entry of the code cache is 2 to 20 kB. Past this many, the oldest half go.
    cache_entries: int = 2_000


TUNING = Tuning()


@contextmanager
def tuned(**changes: float) -> Iterator[None]:
    """Change some thresholds for the whole process, for programs that are made inside the block."""
    before = replace(TUNING)
    vars(TUNING).update(vars(replace(TUNING, **changes)))  # type: ignore[arg-type]
    try:
        yield
    finally:
        vars(TUNING).update(vars(before))

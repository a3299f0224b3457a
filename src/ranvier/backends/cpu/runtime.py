"""The native code that walks a linked program: loops, regions, the training loop, and worker threads.

A linked program is made of tables of 64-bit words. A list is a run of addresses that ends in zero.

    kernel   its code, its arguments...
    loop     list of kernels, scalar of rows, align, grain, pieces, part, parts, selection, scalar of claimed rows
    region   list of loops, is parallel
    entry    threads, mailboxes, list of regions, and for training the fields of `Entry`
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from ranvier.backends.cpu.vector.builder import Builder, Target, Variable
from ranvier.backends.cpu.vector.values import ADDRESS, DOUBLE, INT, Pointer, Type, Value, ValueLike
from ranvier.compiler.jobs import CURSOR
from ranvier.compiler.method import PROGRESS

Entry = IntEnum(
    "Entry", "THREADS MAILBOXES REGIONS OPENING BLOCK CLOSING PROGRESS CURSOR OFFSETS RECORDS CAPACITY", start=0
)
#: A worker's mailbox. YIELD is the address of the system's function for giving up a time slice.
Mail = IntEnum("Mail", "STATE LOOPS PART THREADS WANTED YIELD", start=0)
MAILBOX_WORDS = 16  # two cache lines, since processors fetch them in pairs

_FREE, _OFFERED, _TAKEN = range(3)
_SPINS_BEFORE_YIELD = 512
_SPINS_BEFORE_SLEEP = 20_000


def source(target: Target) -> str:
    code = Builder(target, np.dtype(np.float64))
    _emit_loops(code)
    _emit_regions(code)
    _emit_serve(code)
    _emit_train(code)
    with code.function("run", ADDRESS) as (address,), code.flushing_subnormals():
        code.call("regions", Pointer(address, INT).follow(Entry.REGIONS, INT).address, address)
    return str(code)


def _emit_loops(code: Builder) -> None:
    """Run one thread's share of each loop."""
    with code.function("loops", ADDRESS, INT, INT) as (loops, part, threads), _each(code, loops) as each:
        rows, align, grain, fixed = each.follow(1, INT)[0], each[2], each[3], each[4]
        pieces = fixed.differs(0).choose(fixed, threads)

        def run(piece: Value, place: Value, size: Value) -> None:
            first, selection = code.variable(place), each.follow(7, INT)
            with code.when(selection.is_set):
                first.value = selection[place]
            with _each(code, each.follow(0, INT).address) as kernel:
                code.call(kernel.follow(0, INT).address, (kernel + 1).address, first.value, size, piece, threads)

        with code.when(pieces.equals(1)), code.loop(0, rows, grain) as row:
            run(part, row, (rows - row).at_most(grain))
        claimed = each.follow(8, INT)
        with code.when((pieces > 1) & claimed.is_set):
            for first, last in _claims(code, claimed, rows, align, grain, threads):
                with code.loop(first, last, grain) as row:
                    run(part, row, (last - row).at_most(grain))
        with code.when((pieces > 1) & ~claimed.is_set), code.loop(*_share(pieces, part, threads)) as piece:
            units = (rows + align - 1) // align
            edges = (edge - units * each[5] for edge in _share(units * each[6], piece, pieces))
            first, last = ((edge.at_least(0) * align).at_most(rows) for edge in edges)
            with code.loop(first, last + (first.equals(last) & fixed.differs(0)).to(INT), grain) as row:
                run(piece, row, (last - row).at_most(grain))


def _claims(
    code: Builder, claimed: Pointer, rows: Value, align: Value, grain: Value, threads: Value
) -> Iterator[tuple[Value, Value]]:
    """Emit the loop over the ranges that this thread wins. They shrink, so that all threads finish together."""
    # The smallest range is at most a grain, and such that equal threads could take equally many.
    ranges = (rows + grain * threads - 1) // (grain * threads) * threads
    smallest = ((rows + ranges * align - 1) // (ranges * align).at_least(1) * align).at_least(1)
    first = code.variable(code.acquire(claimed))
    with code.repeat_while(lambda: first.value < rows):
        size = ((rows - first.value) // (threads * smallest * 2)).at_least(1) * smallest
        last = (first.value + size).at_most(rows)
        with code.when(code.claim(claimed, first.value, last)):
            yield first.value, last
        first.value = code.acquire(claimed)


def _share(count: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    """Where a part starts and ends. Rounding up gives any odd one to the caller, which starts first."""
    return (count * part + parts - 1) // parts, (count * (part + 1) + parts - 1) // parts


def _emit_regions(code: Builder) -> None:
    """Offer each worker its share, and take back any that is not picked up in time.

    The caller so never waits for a worker that is asleep, or that the system has not given a core.
    """
    with code.function("regions", ADDRESS, ADDRESS) as (regions, address), _each(code, regions) as region:
        entry, loops = Pointer(address, INT), region.follow(0, INT).address
        threads = region[1].differs(0).choose(entry[Entry.THREADS], 1)

        @contextmanager
        def each_worker() -> Iterator[tuple[Value, Pointer]]:
            with code.loop(1, threads) as part:
                yield part, entry.follow(Entry.MAILBOXES, INT) + (part - 1) * MAILBOX_WORDS

        with each_worker() as (part, mailbox):
            mailbox[Mail.LOOPS], mailbox[Mail.PART], mailbox[Mail.THREADS] = loops, part, threads
            code.release(mailbox, _OFFERED)
        code.call("loops", loops, code.integer(0), threads)
        with each_worker() as (part, mailbox), _taking_offer(code, mailbox, _FREE):
            code.call("loops", loops, part, threads)
        with each_worker() as (_, mailbox):
            spins = code.variable(0)
            with code.repeat_while(lambda: code.acquire(mailbox).differs(_FREE)):
                _wait(code, mailbox, spins)


def _emit_serve(code: Builder) -> None:
    """A worker's life: take what is offered, and leave a while after it is last wanted."""
    with code.function("serve", ADDRESS) as (address,), code.flushing_subnormals():
        mailbox, spins = Pointer(address, INT), code.variable(0)
        with code.repeat_while(
            lambda: (spins.value < _SPINS_BEFORE_SLEEP) | code.acquire(mailbox + Mail.WANTED).differs(0)
        ):
            with _taking_offer(code, mailbox, _TAKEN):
                loops = mailbox.follow(Mail.LOOPS, INT).address
                code.call("loops", loops, mailbox[Mail.PART], mailbox[Mail.THREADS])
                code.release(mailbox, _FREE)
                spins.value = 0
            _wait(code, mailbox, spins)


def _emit_train(code: Builder) -> None:
    with code.function("train", ADDRESS) as (address,), code.flushing_subnormals():
        entry = Pointer(address, INT)
        progress = _Record(entry.follow(Entry.PROGRESS, INT), PROGRESS)
        cursor = _Record(entry.follow(Entry.CURSOR, INT), CURSOR)
        offsets = entry.follow(Entry.OFFSETS, INT).follow(0, INT)

        def run(regions: int) -> None:
            listed = entry.follow(regions, INT)
            with code.when(listed[0].differs(0)):
                code.call("regions", listed.address, address)

        limit = progress["epoch"] + cursor["max_epochs"]
        last_epoch = code.variable((progress["epoch"] + cursor["horizon"]).at_most(limit))
        cursor["blocks_run"] = 0
        run(Entry.REGIONS)
        with code.repeat_while(
            lambda: (progress["epoch"] < last_epoch.value) & (cursor["blocks_run"] < cursor["max_blocks"])
        ):
            first = progress["batch"] * cursor["batch_size"]
            last = (first + cursor["batch_size"]).at_most(cursor["groups"])
            begin, end = code.variable(first), code.variable(last)
            with code.when(offsets.is_set):
                begin.value, end.value = offsets[first], offsets[last]
            batch_rows = end.value - begin.value
            epoch_start = (progress["epoch"] - cursor["order_epoch"]) * cursor["order_stride"]
            cursor["position"] = epoch_start + begin.value + cursor["done"]
            with code.when(cursor["done"].equals(0)):
                cursor["first_group"], cursor["batch_groups"] = first, last - first
                run(Entry.OPENING)
            cursor["rows"] = (batch_rows - cursor["done"]).at_most(cursor["block_size"])
            run(Entry.BLOCK)
            cursor["blocks_run"] += 1
            cursor["done"] += cursor["rows"]
            with code.when(cursor["done"].equals(batch_rows)):
                run(Entry.CLOSING)
                cursor["done"] = 0
                is_finite = abs(progress["loss"] + progress["penalty"]) < np.inf
                last_epoch.value = is_finite.choose(last_epoch.value, 0)
                with code.when(is_finite):
                    progress["step"] += 1
                    progress["batch"] += 1
                with code.when(is_finite & last.equals(cursor["groups"])):
                    loss, penalty = (progress[name] / last.to(DOUBLE) for name in ("loss", "penalty"))
                    record = entry.follow(Entry.RECORDS, DOUBLE) + progress["epoch"] % entry[Entry.CAPACITY] * 2
                    record[0], record[1] = loss, penalty
                    progress["epoch"] += 1
                    progress["batch"] = progress["loss"] = progress["penalty"] = 0
                    watched, best = loss / cursor["loss_divisor"] + penalty, cursor["best_loss"]
                    with code.when(watched <= best - cursor["min_delta"]):
                        last_epoch.value = (progress["epoch"] + cursor["patience"]).at_most(limit)
                    cursor["best_loss"] = best.at_most(watched)
                    last_epoch.value = (loss <= cursor["goal"]).choose(0, last_epoch.value)


class _Record:
    """The fields of a structured NumPy array of one element."""

    def __init__(self, start: Pointer, dtype: np.dtype[Any]) -> None:
        self._fields = {
            name: Pointer(start.moved(offset).address, Type.of(field))
            for name, (field, offset, *_) in (dtype.fields or {}).items()
        }

    def __getitem__(self, name: str) -> Value:
        return self._fields[name][0]

    def __setitem__(self, name: str, value: ValueLike) -> None:
        self._fields[name][0] = value


@contextmanager
def _each(code: Builder, addresses: Value) -> Iterator[Pointer]:
    items, index = Pointer(addresses, INT), code.variable(0)
    with code.repeat_while(lambda: items[index.value].differs(0)):
        yield items.follow(index.value, INT)
        index.value += 1


@contextmanager
def _taking_offer(code: Builder, mailbox: Pointer, state: int) -> Iterator[None]:
    """Run the body if this thread wins the offer. Looking first keeps the line shared while there is none."""
    with code.when(code.acquire(mailbox).equals(_OFFERED)), code.when(code.claim(mailbox, _OFFERED, state)):
        yield


def _wait(code: Builder, mailbox: Pointer, spins: Variable) -> None:
    """Spin once. Yielding now and then lets the other thread run if the two share a core."""
    code.pause()
    spins.value += 1
    with code.when((spins.value % _SPINS_BEFORE_YIELD).equals(0)):
        code.call(mailbox.follow(Mail.YIELD, INT).address)

"""The native code that walks a linked program: passes, phases, the training loop, and helper threads.

A linked program is made of tables of 64-bit words. A list is a run of addresses that ends in zero.

    stage    kernel, its arguments...
    pass     list of stages, cell of rows, align, grain, pieces, part, parts
    phase    list of passes, is parallel
    entry    threads, mailboxes, list of phases, and for training the fields of `Entry`
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from ranvier.engine.program import JOB, PROGRESS
from ranvier.engine.vector.builder import Builder, Target, Variable
from ranvier.engine.vector.values import ADDRESS, DOUBLE, INT, Number, Pointer, Type, Value

Entry = IntEnum(
    "Entry", "THREADS MAILBOXES PHASES OPENING BLOCK CLOSING PROGRESS JOB OFFSETS RECORDS CAPACITY", start=0
)
#: A helper's mailbox. YIELD is the address of the system's function for giving up a time slice.
Mail = IntEnum("Mail", "STATE PASSES PART THREADS WANTED YIELD", start=0)
MAILBOX_WORDS = 16  # two cache lines, since processors fetch them in pairs

_FREE, _OFFERED, _TAKEN = range(3)
_SPINS_BEFORE_YIELD = 512
_SPINS_BEFORE_SLEEP = 20_000


def source(target: Target) -> str:
    code = Builder(target, np.dtype(np.float64))
    _emit_passes(code)
    _emit_phases(code)
    _emit_serve(code)
    _emit_train(code)
    with code.function("run", ADDRESS) as (address,), code.flushing_subnormals():
        code.call("phases", Pointer(address, INT).follow(Entry.PHASES, INT).address, address)
    return str(code)


def _emit_passes(code: Builder) -> None:
    """Run one thread's share of each pass."""
    with code.function("passes", ADDRESS, INT, INT) as (passes, part, threads), _each(code, passes) as each:
        rows, align, grain, fixed = each.follow(1, INT)[0], each[2], each[3], each[4]
        pieces = fixed.differs(0).choose(fixed, threads)

        def run(piece: Value, first: Value, size: Value) -> None:
            with _each(code, each.follow(0, INT).address) as stage:
                code.call(stage.follow(0, INT).address, (stage + 1).address, first, size, piece, threads)

        with code.when(pieces.equals(1)), code.loop(0, rows, grain) as row:
            run(part, row, (rows - row).at_most(grain))
        with code.when(pieces > 1), code.loop(*_share(pieces, part, threads)) as piece:
            units = (rows + align - 1) // align
            edges = (edge - units * each[5] for edge in _share(units * each[6], piece, pieces))
            first, last = ((edge.at_least(0) * align).at_most(rows) for edge in edges)
            with code.loop(first, last + (first.equals(last) & fixed.differs(0)).to(INT), grain) as row:
                run(piece, row, (last - row).at_most(grain))


def _share(count: Value, part: Value, parts: Value) -> tuple[Value, Value]:
    """Where a part starts and ends. Rounding up gives any odd one to the caller, which starts first."""
    return (count * part + parts - 1) // parts, (count * (part + 1) + parts - 1) // parts


def _emit_phases(code: Builder) -> None:
    """Offer each helper its share, and take back any that is not picked up in time.

    The caller so never waits for a helper that is asleep, or that the system has not given a core.
    """
    with code.function("phases", ADDRESS, ADDRESS) as (phases, address), _each(code, phases) as phase:
        entry, passes = Pointer(address, INT), phase.follow(0, INT).address
        threads = phase[1].differs(0).choose(entry[Entry.THREADS], 1)

        @contextmanager
        def each_helper() -> Iterator[tuple[Value, Pointer]]:
            with code.loop(1, threads) as part:
                yield part, entry.follow(Entry.MAILBOXES, INT) + (part - 1) * MAILBOX_WORDS

        with each_helper() as (part, mailbox):
            mailbox[Mail.PASSES], mailbox[Mail.PART], mailbox[Mail.THREADS] = passes, part, threads
            code.release(mailbox, _OFFERED)
        code.call("passes", passes, code.integer(0), threads)
        with each_helper() as (part, mailbox), _taking_offer(code, mailbox, _FREE):
            code.call("passes", passes, part, threads)
        with each_helper() as (_, mailbox):
            spins = code.variable(0)
            with code.repeat_while(lambda: code.acquire(mailbox).differs(_FREE)):
                _wait(code, mailbox, spins)


def _emit_serve(code: Builder) -> None:
    """A helper's life: take what is offered, and leave a while after it is last wanted."""
    with code.function("serve", ADDRESS) as (address,), code.flushing_subnormals():
        mailbox, spins = Pointer(address, INT), code.variable(0)
        with code.repeat_while(
            lambda: (spins.value < _SPINS_BEFORE_SLEEP) | code.acquire(mailbox + Mail.WANTED).differs(0)
        ):
            with _taking_offer(code, mailbox, _TAKEN):
                passes = mailbox.follow(Mail.PASSES, INT).address
                code.call("passes", passes, mailbox[Mail.PART], mailbox[Mail.THREADS])
                code.release(mailbox, _FREE)
                spins.value = 0
            _wait(code, mailbox, spins)


def _emit_train(code: Builder) -> None:
    with code.function("train", ADDRESS) as (address,), code.flushing_subnormals():
        entry = Pointer(address, INT)
        progress = _Record(entry.follow(Entry.PROGRESS, INT), PROGRESS)
        job = _Record(entry.follow(Entry.JOB, INT), JOB)
        offsets = entry.follow(Entry.OFFSETS, INT).follow(0, INT)

        def run(phases: int) -> None:
            listed = entry.follow(phases, INT)
            with code.when(listed[0].differs(0)):
                code.call("phases", listed.address, address)

        last_epoch = code.variable(progress["epoch"] + job["max_epochs"])
        job["blocks_run"] = 0
        run(Entry.PHASES)
        with code.repeat_while(
            lambda: (progress["epoch"] < last_epoch.value) & (job["blocks_run"] < job["max_blocks"])
        ):
            first = progress["batch"] * job["batch_size"]
            last = (first + job["batch_size"]).at_most(job["groups"])
            begin, end = code.variable(first), code.variable(last)
            with code.when(offsets.is_set):
                begin.value, end.value = offsets[first], offsets[last]
            batch_rows = end.value - begin.value
            epoch_start = (progress["epoch"] - job["order_epoch"]) * job["order_stride"]
            job["position"] = epoch_start + begin.value + job["done"]
            with code.when(job["done"].equals(0)):
                job["first_group"], job["batch_groups"], job["batch_rows"] = first, last - first, batch_rows
                run(Entry.OPENING)
            job["rows"] = (batch_rows - job["done"]).at_most(job["block_size"])
            run(Entry.BLOCK)
            job["blocks_run"] += 1
            job["done"] += job["rows"]
            with code.when(job["done"].equals(batch_rows)):
                run(Entry.CLOSING)
                job["done"] = 0
                is_finite = abs(progress["loss"] + progress["penalty"]) < np.inf
                last_epoch.value = is_finite.choose(last_epoch.value, 0)
                with code.when(is_finite):
                    progress["step"] += 1
                    progress["batch"] += 1
                with code.when(is_finite & last.equals(job["groups"])):
                    loss = progress["loss"] / last.to(DOUBLE)
                    record = entry.follow(Entry.RECORDS, DOUBLE) + progress["epoch"] % entry[Entry.CAPACITY] * 2
                    record[0], record[1] = loss, progress["penalty"] / last.to(DOUBLE)
                    progress["epoch"] += 1
                    progress["batch"] = progress["loss"] = progress["penalty"] = 0
                    last_epoch.value = (loss <= job["goal"]).choose(0, last_epoch.value)


class _Record:
    """The fields of a structured NumPy array of one element."""

    def __init__(self, start: Pointer, dtype: np.dtype[Any]) -> None:
        self._fields = {
            name: Pointer(start.moved(offset).address, Type.of(field))
            for name, (field, offset, *_) in (dtype.fields or {}).items()
        }

    def __getitem__(self, name: str) -> Value:
        return self._fields[name][0]

    def __setitem__(self, name: str, value: Number) -> None:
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

"""The loops around a formula: what is worked out once a call, once a row, and for each unit."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from ranvier.backends.cpu.vector.builder import Builder
from ranvier.backends.cpu.vector.printer import Printer
from ranvier.backends.cpu.vector.values import Matrix, Value, joined
from ranvier.compiler.kernels import Extent
from ranvier.ir.formula import Formula
from ranvier.ir.primitives import REDUCTIONS, TRANSCENDENTAL, is_condition

#: Rows whose own values are worked out together, with the rows in the vector lanes.
_GROUP = 32
#: A formula this cheap spends as long on its loop as on its arithmetic, unless the loop is unrolled.
_CHEAP_OPERATIONS, _UNROLLED = 6, 4
_MANY_OPERATIONS = 100
#: An elementary function is one long chain of operations. The processor overlaps chains only if they are interleaved.
_INTERLEAVED = 4
#: Interleaving makes five copies of the code, which a long formula takes too long to compile.
_MOST_INTERLEAVED_FUNCTIONS = 12
_COSTLY = {"divide", "sqrt", *TRANSCENDENTAL, *REDUCTIONS}


class StoredOperand(NamedTuple):
    matrix: Matrix
    extent: Extent
    #: Whether results are added to this output, and so rows may share it.
    is_total: bool = False


#: Gives a vector of values that are stored nowhere, from a row and then a column.
ComputedOperand: TypeAlias = Callable[[Value], Callable[[Value], Value]]


def _largest(a: Value, b: Value) -> Value:
    return b.differs(b).choose(b, a.at_least(b))


_REDUCERS = {"row_sum": (operator.add, 0.0), "row_max": (_largest, -math.inf)}


class RowLoops:
    """Emits `formula` over rows of `width` units. `leaves` has a source for each leaf, by its position.

    A reduction splits the work into rounds, each of which goes along the row once. A group of rows takes a
    round together. Between rounds, the values that belong to a whole row (a softmax's logarithm, say) are
    worked out with rows in the lanes, and wait on the stack. One costly value for each unit (a softmax's
    exponential) can wait in the rows of `spare`, and so is not worked out again in a later round.
    """

    def __init__(
        self, code: Builder, formula: Formula, leaves: Mapping[int, StoredOperand | ComputedOperand],
        outputs: Sequence[StoredOperand], width: Value, spare: Matrix | None = None,
    ) -> None:  # fmt: skip
        self._code, self._nodes, self._leaves, self._width = code, formula.nodes, leaves, width
        self._outputs = list(zip(formula.results, outputs, strict=True))
        self._extents: list[Extent] = []
        #: For each node, how many rounds must come before it.
        self._rounds: list[int] = []
        for index, (op, args, _) in enumerate(formula.nodes):
            own = getattr(leaves[index], "extent", Extent.UNIT) if index in leaves else Extent.SCALAR
            self._extents.append(Extent.ROW if op in REDUCTIONS else max([own, *(self._extents[arg] for arg in args)]))
            self._rounds.append(max((self._rounds[arg] for arg in args), default=0) + (op in REDUCTIONS))
        self._reductions = [index for index, node in enumerate(formula.nodes) if node.op in REDUCTIONS]
        self._of_rows = [index for index, extent in enumerate(self._extents) if extent == Extent.ROW]
        self._computed = [i for i in self._of_rows if i not in leaves and i not in self._reductions]
        self._stack = {index: code.scratch(_GROUP) for index in self._kept_on_stack()}

        self._operations = [
            op for (op, args, _), extent in zip(self._nodes, self._extents, strict=True) if extent and args
        ]
        self._functions = sum(op in TRANSCENDENTAL for op in self._operations)
        self._interleaved = _INTERLEAVED if 0 < self._functions <= _MOST_INTERLEAVED_FUNCTIONS else 1
        self._spare = None if spare is None else StoredOperand(spare, Extent.UNIT)
        #: The node that waits there, once a round has stored it.
        self._spared: int | None = None

        self._per_call = Printer(formula)
        for index, (op, _, value) in enumerate(formula.nodes):
            if isinstance(leaf := leaves.get(index), StoredOperand) and leaf.extent == Extent.SCALAR:
                self._per_call.known[index] = leaf.matrix.scalar.to(code.real).broadcast()
            elif op == "constant" and leaf is None:
                self._per_call.known[index] = code.splat(value)
        self._per_call.emit(index for index, extent in enumerate(self._extents) if extent == Extent.SCALAR)

    def emit(self, rows: Value) -> None:
        code = self._code
        stored = [result for result, out in self._outputs if out.extent == Extent.UNIT]
        rounds = max([self._rounds[i] for i in self._reductions] + [self._rounds[i] + 1 for i in stored], default=0)
        with self._groups(rows) as (first, size):
            if copied := [index for index in self._stack if index in self._leaves]:
                with code.loop(0, size) as row:
                    for index in copied:
                        self._stack[index][row] = self._row_value(index, first, row)
            for round in range(rounds + 1):
                self._across_rows(round, size)
                if round < rounds:
                    done = code.integer(0)
                    for count in sorted({self._interleaved, 1}, reverse=True):
                        with code.loop(done, done := size & -count, count) as row:
                            together = [row + step for step in range(count)]
                            spared = self._along_rows(round, round == rounds - 1, first, together)
                    self._spared = spared
            if columns := [(result, out) for result, out in self._outputs if out.extent != Extent.UNIT]:
                with code.loop(0, size) as row:
                    values = [self._row_value(result, first, row) for result, _ in columns]
                    for value, (_, out) in zip(values, columns, strict=True):
                        out.matrix.row(first + row)[0] = value.to(out.matrix.first.element)

    @contextmanager
    def _groups(self, rows: Value) -> Iterator[tuple[Value, Value]]:
        if self._stack:
            with self._code.loop(0, rows, _GROUP) as first:
                yield first, (rows - first).at_most(_GROUP)
        else:
            yield self._code.integer(0), rows

    def _across_rows(self, round: int, size: Value) -> None:
        """Work out the rows' own values that the rounds so far have made possible."""
        if due := [index for index in self._computed if self._rounds[index] == round and index in self._stack]:
            with self._code.loop(0, size, self._code.lanes) as row:
                printer = self._per_call.nested()
                for index, stack in self._stack.items():
                    if self._rounds[index] < round or (self._rounds[index] == round and index not in due):
                        printer.known[index] = self._typed(index, stack.vector(row))
                for index, value in zip(due, printer.emit(due), strict=True):
                    self._stack[index][row] = value.to(self._code.real)

    def _along_rows(self, round: int, is_last: bool, first: Value, rows: list[Value]) -> int | None:
        """Take a round along some rows interleaved, as one long vector. Return the node that it left in `spare`."""
        code, count = self._code, len(rows)
        per_row = Printer(
            self._per_call.formula, {i: joined([value] * count) for i, value in self._per_call.known.items()}
        )
        for index in self._of_rows:
            if self._rounds[index] <= round and (index in self._stack or index in self._leaves):
                values = joined([self._row_value(index, first, row).broadcast() for row in rows])
                per_row.known[index] = self._typed(index, values)

        def store(value: Value, out: StoredOperand, column: Value) -> None:
            for row, part in zip(rows, value.split(count), strict=True):
                start = out.matrix.row(first + row)
                start[column] = start.vector(column) + part if out.is_total else part

        leaves = {index: leaf for index, leaf in self._leaves.items() if self._extents[index] == Extent.UNIT}
        if self._spare is not None and self._spared is not None:
            leaves[self._spared] = self._spare
        sources = {
            index: [
                leaf.matrix.row(first + row).vector if isinstance(leaf, StoredOperand) else leaf(first + row)
                for row in rows
            ]
            for index, leaf in leaves.items()
        }
        spared = self._spared
        due = {i: _REDUCERS[self._nodes[i].op] for i in self._reductions if self._rounds[i] == round + 1}
        totals = {index: code.variable(joined([code.splat(neutral)] * count)) for index, (_, neutral) in due.items()}
        stored = [(i, out) for i, out in self._outputs if is_last and out.extent == Extent.UNIT]
        for column, is_real in self._columns(count):
            per_unit = per_row.nested()
            per_unit.known.update(
                (index, joined([read(column).to(code.real) for read in each])) for index, each in sources.items()
            )
            per_unit.emit([self._nodes[index].args[0] for index in due] + [result for result, _ in stored])
            if self._spare is not None and self._spared is None and not is_last:
                costly = (i for i in per_unit.known if self._extents[i] == Extent.UNIT and self._nodes[i].op in _COSTLY)
                if (spared := max(costly, default=None)) is not None:
                    store(per_unit.known[spared], self._spare, column)
            for index, (combine, neutral) in due.items():
                term = per_unit.known[self._nodes[index].args[0]]
                totals[index].value = combine(
                    totals[index].value, term if is_real is None else is_real.choose(term, neutral)
                )
            for result, out in stored:
                value = per_unit.known[result]
                store(value if is_real is None else is_real.choose(value, 0), out, column)
        for index, (combine, _) in due.items():
            for row, total in zip(rows, code.across(totals[index].value, combine).split(count), strict=True):
                self._stack[index][row] = total.lane(0)
        return spared

    def _columns(self, rows: int) -> Iterator[tuple[Value, Value | None]]:
        """Emit the loops along rows. A vector that may be partial comes with the flags of its real lanes."""
        code, lanes, start = self._code, self._code.lanes, self._code.integer(0)

        def is_real(column: Value) -> Value:
            left = (self._width - column).to(code.real).broadcast(rows * lanes)
            return left > left.like([*range(lanes)] * rows)

        # Flagging every vector costs little beside a costly formula, and halves the code.
        if self._functions or len(self._operations) > _MANY_OPERATIONS:
            with code.loop(0, self._width, lanes) as column:
                yield column, is_real(column)
            return
        if len(self._operations) <= _CHEAP_OPERATIONS and not _COSTLY.intersection(self._operations):
            start = self._width & -(_UNROLLED * lanes)
            with code.loop(0, start, _UNROLLED * lanes) as column:
                yield from ((column + step * lanes, None) for step in range(_UNROLLED))
        whole = self._width & -lanes
        with code.loop(start, whole, lanes) as column:
            yield column, None
        with code.when(whole < self._width):
            yield whole, is_real(whole)

    def _kept_on_stack(self) -> list[int]:
        """The rows' own values that cross from one loop to another."""
        kept = {*self._reductions, *(result for result, _ in self._outputs if result in self._computed)}
        for user, node in enumerate(self._nodes):
            for arg in node.args:
                if user in self._computed:
                    crosses = arg in self._leaves or self._rounds[arg] < self._rounds[user]
                else:
                    crosses = arg not in self._leaves
                if crosses and self._extents[arg] == Extent.ROW:
                    kept.add(arg)
        return sorted(kept)

    def _row_value(self, index: int, first: Value, row: Value) -> Value:
        """A scalar, for a node that does not vary along the row."""
        if self._extents[index] == Extent.SCALAR:
            return self._per_call.known[index].lane(0)
        if isinstance(leaf := self._leaves.get(index), StoredOperand):
            return leaf.matrix.row(first + row)[0].to(self._code.real)
        return self._stack[index][row]

    def _typed(self, index: int, value: Value) -> Value:
        """A condition waits on the stack as 0 or 1."""
        return value.differs(0) if is_condition(self._nodes[index].op) else value

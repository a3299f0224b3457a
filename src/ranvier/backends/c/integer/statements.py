"""The printer from an integer program to C statements.

A value is computed inside the loop that needs it. It is stored only if several loops do, or if one reads its whole row.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ranvier.arrays import Array
from ranvier.backends.c.integer.program import INT32_MIN, Int, bits_for
from ranvier.backends.c.text import Tables, block, loop
from ranvier.ir.expr import in_order

_TEMPLATES = {
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "shift_right": "{0} >> {1}",
    "divide": "{0} / {1}", "maximum": "{0} < {1} ? {1} : {0}", "minimum": "{0} > {1} ? {1} : {0}",
    "less": "{0} < {1}", "select": "{0} ? {1} : {2}", "copy": "{0}",
}  # fmt: skip
_REDUCTIONS = ("row_sum", "row_max")
_READ_ROWS = ("take", "dot", "look_up", *_REDUCTIONS)
#: Products in one iteration of the inner loop. On a Cortex-M0 looping costs as much as one, and -Os never unrolls.
_UNROLLED = 4

DIVIDE = """\
#ifndef RANVIER_DIVIDE
#define RANVIER_DIVIDE
/* For a >= 0 and b > 0. Without a divide instruction, this loop is a tenth the size of the library's routine. */
static inline int32_t ranvier_divide(int32_t a, int32_t b) {
#if defined(__arm__) && !defined(__ARM_FEATURE_IDIV)
    int32_t quotient = 0;
    for (int32_t bit = 30; bit >= 0; bit--) {
        if (a >> bit >= b) {
            a -= b << bit;
            quotient += (int32_t)1 << bit;
        }
    }
    return quotient;
#else
    return a / b;
#endif
}
#endif"""


class IntegerBody:
    """Statements that leave each of `results` in its array, which is declared here unless it has a name."""

    def __init__(self, tables: Tables, results: Mapping[Int, str | None]) -> None:
        self._tables, order = tables, in_order(results)
        self._stored = _stored(order, results)
        self._read_later = {*results, *(arg for node in order if node.op not in _REDUCTIONS for arg in node.args)}
        self.places = {node: "x" for node in order if node.op == "input"} | {k: v for k, v in results.items() if v}
        self._types = dict.fromkeys(self.places, 32)
        self._reductions = {node.args[0]: list[Int]() for node in order if node.op in _REDUCTIONS}
        self.statements: list[str] = []
        self.stack_bytes = 0
        for node in order:
            if node.op in _REDUCTIONS:
                self._reductions[node.args[0]].append(node)
        for node in order:
            if node.op == "input":
                self._print(node, [])
            elif node in self._stored and node.op not in _REDUCTIONS:
                self._print(node, list(node.args) if node.op == "concatenate" else [node])

    def _print(self, node: Int, parts: list[Int]) -> None:
        """One loop for each part. The sum or the maximum of a row is taken while it is written."""
        reductions, first = self._reductions.get(node, []), 0
        if node in self._read_later:
            self._declare(node)
        for each in reductions:
            self._declare(each)
            self.statements.append(f"{self.places[each]}[0] = {_spelt(each.low[0] * (each.op == 'row_max'))};")
        for part in parts:
            lines, text = self._inlined(part, is_root=part is node)
            if node in self._read_later:
                target = f"{self.places[node]}[{f'{first} + ' if first else ''}j]"
                lines.append(f"{target} = {_cast(text, _bits(part), self._types[node])};")
            self.statements.append(loop("j", 0, part.width, *lines, *(self._reduce(x, text, part) for x in reductions)))
            first += part.width
        if reductions and not parts:
            self.statements.append(loop("j", 0, node.width, *(self._reduce(x, "x[j]", node) for x in reductions)))

    def _reduce(self, reduction: Int, text: str, source: Int) -> str:
        total, text = f"{self.places[reduction]}[0]", _cast(text, _bits(source), self._types[reduction])
        return f"{total} += {text};" if reduction.op == "row_sum" else f"if ({text} > {total}) {total} = {text};"

    def _declare(self, node: Int) -> None:
        if node not in self.places:
            self.places[node] = f"v{len(self.places)}"
            bits = self._types[node] = _bits(node) if node.op in _REDUCTIONS else max(node.bits, 16)
            self.statements.append(f"int{bits}_t {self.places[node]}[{node.width}];")
            self.stack_bytes += node.width * bits // 8

    def _inlined(self, root: Int, is_root: bool) -> tuple[list[str], str]:
        """Statements for unit `j` of `root`, and its name."""

        def is_read(node: Int) -> bool:
            return node.op == "input" or (node in self._stored and not (is_root and node is root))

        lines, texts = list[str](), dict[Int, str]()
        for node in in_order([root], lambda x: () if is_read(x) or x.op in _READ_ROWS else x.args):
            name, kind = f"t{len(lines)}", f"int{_bits(node)}_t"
            texts[node] = name
            if is_read(node):
                lines.append(f"const {kind} {name} = {self._read(node, 'j')};")
            elif node.op == "constant":
                texts[node] = _spelt(node.data[0]) if node.width == 1 else f"({kind}){self._table(node.data)}[j]"
            elif node.op == "take":
                is_run = (np.diff(node.data) == 1).all()
                column = f"{node.data[0]}{' + j' * (node.width > 1)}" if is_run else f"{self._table(node.data)}[j]"
                text = _cast(self._read(node.args[0], column), _bits(node.args[0]), _bits(node))
                lines.append(f"const {kind} {name} = {text};")
            elif node.op in ("dot", "look_up"):
                lines += [f"{kind} {name} = 0;", (self._dot if node.op == "dot" else self._look_up)(node, name)]
            elif node.op == "interpolate":
                lines += self._interpolate(node, name, texts[node.args[0]])
            else:
                bits = max(map(_bits, (node, *node.args)))
                operands = [
                    _cast(texts[arg], 0 if arg.op == "constant" and bits > 32 else _bits(arg), bits)
                    for arg in node.args
                ]
                template = "ranvier_divide({0}, {1})" if (node.op, bits) == ("divide", 32) else _TEMPLATES[node.op]
                text = template.format(*operands)
                lines.append(f"const {kind} {name} = {text if bits == _bits(node) else f'({kind})({text})'};")
        return lines, texts[root]

    def _read(self, node: Int, index: str) -> str:
        return f"{self.places[node]}[{index if node.width > 1 else 0}]"

    def _table(self, values: Array) -> str:
        return self._tables.name(values, np.dtype(f"int{bits_for(values, values)}"))

    def _dot(self, node: Int, total: str) -> str:
        (left,), weights = node.args, node.data.T
        kind = f"int{bits_for(weights, weights)}_t"
        product = "int32_t" if left.reach.max() * abs(weights).max() < 2**31 else "int64_t"
        whole = left.width - left.width % _UNROLLED if left.width > _UNROLLED else 0
        terms = [f"{total} += ({product})w[{k}] * a[{k}];" for k in range(_UNROLLED)]
        lines = [f"const {kind} *w = {self._table(weights)} + j * {left.width};"]
        lines += [f"const int{self._types[left]}_t *a = {self.places[left]};"]
        if whole:
            body = block(*terms, f"w += {_UNROLLED};", f"a += {_UNROLLED};")
            lines.append(f"do {body} while (a != {self.places[left]} + {whole});")
        return block(*lines, *terms[: left.width - whole])

    def _look_up(self, node: Int, total: str) -> str:
        row = f"(int32_t){self._read(node.args[0], 'i')}"
        return loop("i", 0, node.args[0].width, f"{total} += {self._table(node.data)}[{row} * {node.width} + j];")

    def _interpolate(self, node: Int, name: str, position: str) -> list[str]:
        tables, bits = node.data
        own = f"j * {tables.shape[1]} + " if len(tables) > 1 else ""
        rise = f"((int32_t){name}_at[1] - {name}_at[0]) * ({position} & {(1 << bits) - 1})"
        table = self._tables.name(tables, np.dtype(np.int16))
        return [
            f"const int16_t *{name}_at = {table} + {own}({position} >> {bits});",
            f"const int32_t {name} = {name}_at[0] + (({rise}) >> {bits});",
        ]


def _stored(order: list[Int], results: Mapping[Int, object]) -> set[Int]:
    stored = set(results)
    #: For each value, the loops that need it, with their lengths.
    loops: dict[Int, dict[object, int]] = defaultdict(dict)
    for node in reversed(order):
        is_repeated = len(loops[node]) > 1 or any(width > node.width for width in loops[node].values())
        if node.op in ("concatenate", *_REDUCTIONS) or (is_repeated and node.op not in ("constant", "take")):
            stored.add(node)
        for place, arg in enumerate(node.args):
            if node.op in _READ_ROWS:
                stored.add(arg)
            elif node.op == "concatenate":
                loops[arg][node, place] = arg.width
            else:
                loops[arg] |= {node: node.width} if node in stored else loops[node]
    return stored


def _bits(node: Int) -> int:
    """Of the type that it is computed in. Nothing is left to `int`, which on some chips has 16 bits."""
    return max(node.bits, 32)


def _cast(text: str, have: int, want: int) -> str:
    return text if have == want else f"(int{want}_t){text}"


def _spelt(value: float) -> str:
    return "INT32_MIN" if value == INT32_MIN else f"({int(value)})" if value < 0 else str(int(value))

"""The graph as an ONNX model."""

import json
import math
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ranvier import __version__
from ranvier.backends.exported import ExportedModel, Field, sources, weights_of
from ranvier.ir import graph, ops
from ranvier.ir.building import formula_of
from ranvier.ir.expr import Expr, build, in_order, lift, variable
from ranvier.ir.formula import Formula, Instruction
from ranvier.ir.graph import DOUBLE, SINGLE, DType, Node
from ranvier.ir.primitives import REDUCTIONS, VARIABLES

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError("export_onnx needs the onnx package: pip install onnx") from error

# Newer ones, which the onnx package writes by default, are refused by ONNX Runtime.
_IR_VERSION, _OPSETS = 10, {"": 21, "ai.onnx.ml": 4}
_OUTPUTS = ("prediction", "probabilities")
_INDEX = np.dtype(np.int64)
_FEW_COLUMNS = 16

_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min",
    "negative": "Neg", "absolute": "Abs", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "erf": "Erf",
    "sin": "Sin", "cos": "Cos", "floor": "Floor", "less": "Less", "less_equal": "LessOrEqual", "equal": "Equal",
    "logical_and": "And", "logical_or": "Or", "logical_not": "Not", "where": "Where", "row_sum": "ReduceSum",
    "row_max": "ReduceMax",
}  # fmt: skip


def _log1p(x: Expr) -> Expr:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return ops.log(rounded) + ops.where(lost == lost, lost, 0)


#: The operations that ONNX lacks, in forms that stay accurate near zero.
_REWRITES = {"log1p": _log1p, "expm1": lambda x: ops.tanh(0.5 * x) * (ops.exp(x) + 1)}

_Z = variable("x0")
#: The activations that ONNX has as one operator, by their formulas. ONNX Runtime has most in float32 only.
_WHOLE = {
    Formula.of(expr, derivatives=False): operator
    for operator, expr in {
        "Relu": ops.maximum(_Z, 0),
        "LeakyRelu": ops.where(_Z > 0, _Z, 0.01 * _Z),
        "Sigmoid": ops.sigmoid(_Z),
        "Softmax": ops.softmax(_Z),
        "Gelu": _Z * (0.5 + 0.5 * ops.erf(_Z * math.sqrt(0.5))),
    }.items()
}


class _Value(NamedTuple):
    """A tensor that may broadcast: over the rows, unless it `has_rows`, and over the units, unless it `has_units`."""

    name: str
    has_rows: bool
    has_units: bool


class OnnxPrinter:
    def __init__(self, model: ExportedModel) -> None:
        self._model = model
        self._order = in_order(filter(None, (model.outputs, model.scores)), sources)
        self._hidden = {node.operands[0] for node in self._order if isinstance(node, graph.MatMul)}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._bytes = 0
        #: Each node's value in the type that it was computed in, and then in those that it was cast to.
        self._values: dict[Node, dict[DType, str]] = {}
        self._columns = _input_names(model.fields) if model.by_column else {}
        taken = set(self._columns.values())
        self._names = (name for number in count() if (name := f"v{number}") not in taken)

    def model(self) -> onnx.ModelProto:
        exported = self._model
        inputs = self._read_inputs()
        for node in self._order:
            self._values[node] = {node.dtype: self._print(node)}
        values = self._read(exported.outputs, exported.outputs.dtype), exported.outputs.dtype, exported.outputs.width
        outputs = [self._output("prediction", *(self._labels() if exported.labels else values), exported.is_flat)]
        if exported.labels:
            outputs.append(self._output("probabilities", *values, False))
        model = helper.make_model(
            helper.make_graph(self._nodes, exported.title, inputs, outputs, self._constants),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(d, _OPSETS[d]) for d in sorted({"", *(n.domain for n in self._nodes)})],
            producer_name="ranvier",
            producer_version=__version__,
        )
        columns = [
            {"name": field.name, "kind": field.kind, "input": self._columns.get(place) if exported.by_column else "X"}
            for place, field in enumerate(exported.fields)
        ]
        helper.set_model_props(model, {"columns": json.dumps(columns), "labels": json.dumps(exported.labels)})
        return model

    def _read_inputs(self) -> list[onnx.ValueInfoProto]:
        row, fields = self._model.inputs, self._model.fields
        if not self._model.by_column:
            self._row = "X"
            return [_declare("X", row.dtype, row.width)]
        inputs, numbers = [], {}
        for place, name in self._columns.items():
            is_text, codes = fields[place].kind == "category", fields[place].codes
            inputs.append(_declare(name, np.dtype(object) if is_text else DOUBLE, 1))
            if is_text:
                table = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": -1}
                name = self._cast(self._node("LabelEncoder", name, domain="ai.onnx.ml", **table), DOUBLE)
            numbers[place] = name
        filler = next(iter(numbers.values()))  # nothing reads the place of an ignored column
        self._row = self._node("Concat", *(numbers.get(place, filler) for place in range(row.width)), axis=1)
        return inputs

    def _labels(self) -> tuple[str, DType, int]:
        """A row whose probabilities are NaN gets a value that is no label. Booleans have none, so it is an error."""
        model, labels = self._model, self._model.labels
        decisive = model.scores or model.outputs
        values = self._read(decisive, decisive.dtype)
        if model.scores:
            places, values = (
                self._node("ArgMax", values, axis=1),
                self._node("ReduceSum", values, self._constant([1], _INDEX)),
            )
        else:
            places = self._cast(self._node("Greater", values, self._constant(0.5, decisive.dtype)), _INDEX)
        places = self._node("Where", self._node("IsNaN", values), self._constant(len(labels), _INDEX), places)
        unused = next(number for number in count(-1, -1) if number not in labels)
        no_class: dict[type, list[Any]] = {str: [""], float: [math.nan], int: [unused], bool: []}
        table = np.array([*labels, *no_class[type(labels[0])]], object if isinstance(labels[0], str) else None)
        return (
            self._node("Gather", self._constant(table, table.dtype), places),
            table.dtype,
            1 if model.scores else decisive.width,
        )

    def _output(self, name: str, value: str, dtype: DType, width: int, is_flat: bool) -> onnx.ValueInfoProto:
        if is_flat:
            value = self._node("Squeeze", value, self._constant([1], _INDEX))
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        return _declare(name, dtype, *([] if is_flat else [width]))

    def _print(self, node: Node) -> str:
        dtype = node.dtype
        if isinstance(node, graph.Elementwise):
            return self._formula(node)
        operands = [self._read(source, dtype) for source in sources(node)]
        match node:
            case graph.Constant():
                return self._constant(node.values[0], dtype)
            case graph.Take() if np.array_equal(node.columns, range(node.operands[0].width)):
                return operands[0]
            case graph.Take() if node.width > _FEW_COLUMNS:
                # ONNX Runtime gathers columns value by value, and rows whole.
                columns = self._node("Transpose", *operands, perm=[1, 0])
                return self._node(
                    "Transpose", self._node("Gather", columns, self._constant(node.columns, _INDEX)), perm=[1, 0]
                )
            case graph.Take():
                return self._node("Gather", *operands, self._constant(node.columns, _INDEX), axis=1)
            case graph.Scatter():
                return self._node("MatMul", *operands, self._constant(np.eye(node.width)[node.columns], dtype))
            case graph.Concatenate():
                return self._node("Concat", *operands, axis=1)
            case graph.MatMul() if isinstance(table := node.operands[0], graph.Encode):
                return self._look_up(node, table, operands[1:])
            case graph.MatMul():
                return self._node("Gemm", operands[0], self._constant(weights_of(node), dtype), *operands[1:])
        return self._row

    def _look_up(self, node: graph.MatMul, table: graph.Encode, terms: list[str]) -> str:
        """One column at a time, so that memory does not grow with their number. A stray code gets a row of zeros."""
        sizes = np.array(table.sizes)
        firsts = sizes.cumsum() - sizes
        places = formula_of(
            lambda x: ops.where((x >= 0) & (x < lift(sizes)), build("floor", x) + firsts, sizes.sum()),
            table.operands[0], dtype=DOUBLE,
        )  # fmt: skip
        rows = self._cast(self._print(places), _INDEX)
        weights = self._constant(np.vstack([weights_of(node), np.zeros(node.width)]), node.dtype)
        for column in range(len(sizes)):
            found = self._node("Gather", weights, self._node("Gather", rows, self._constant(column, _INDEX), axis=1))
            terms = [self._node("Add", *terms, found) if terms else found]
        return terms[0]

    def _formula(self, node: graph.Elementwise) -> str:
        dtype, whole = node.dtype, _WHOLE.get(Formula.of(*node.formula.substitute(), derivatives=False))
        # ONNX Runtime's Sigmoid rounds small probabilities to zero, which only a hidden layer can bear.
        if whole and dtype == SINGLE and (whole != "Sigmoid" or node in self._hidden):
            return self._node(whole, self._read(node.operands[0], dtype))

        def in_full(value: _Value, width: int) -> str:
            if value.has_rows and (value.has_units or width == 1):
                return value.name
            rows = self._node("Shape", self._row, end=1)
            return self._node("Expand", value.name, self._node("Concat", rows, self._constant([width], _INDEX), axis=0))

        def visit(instruction: Instruction, operands: Sequence[_Value]) -> _Value:
            op, _, value = instruction
            if op in VARIABLES:
                source = node.operands[int(value[1:])]
                return _Value(self._read(source, dtype), source.rows is None, source.width > 1)
            if not operands:
                return _Value(self._constant(value, dtype), False, op == "per_unit")
            operator, names = _OPERATORS[op], [operand.name for operand in operands]
            if op in REDUCTIONS:
                return _Value(
                    self._node(operator, in_full(operands[0], node.span), self._constant([1], _INDEX)), True, False
                )
            if op == "erf" and dtype == DOUBLE:  # ONNX Runtime has it in float32 only
                name = self._cast(self._node(operator, self._cast(names[0], SINGLE)), DOUBLE)
            else:
                name = self._node(operator, *names)
            return _Value(name, any(x.has_rows for x in operands), any(x.has_units for x in operands))

        return in_full(Formula.of(*node.formula.rewrite(_REWRITES), derivatives=False).fold(visit)[0], node.width)

    def _read(self, node: Node, dtype: DType) -> str:
        known = self._values[node]
        if dtype not in known:
            known[dtype] = self._cast(known[node.dtype], dtype)
        return known[dtype]

    def _cast(self, name: str, dtype: DType) -> str:
        return self._node("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _constant(self, values: Any, dtype: DType) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        self._bytes += array.nbytes
        if self._bytes > onnx.checker.MAXIMUM_PROTOBUF - (1 << 27):
            raise ValueError("The model is too large for one ONNX file, which holds under 2 GB.")
        self._constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(operator, inputs, [name := next(self._names)], **attributes))
        return name


def _input_names(fields: Sequence[Field]) -> dict[int, str]:
    """Each column in use has its own name, unless ONNX cannot take that."""
    taken, names = {*_OUTPUTS, *(field.name for field in fields)}, {}
    used = [place for place, field in enumerate(fields) if field.kind != "ignored"]
    for place in used or [0]:  # with none, one still has to give the number of rows
        name = fields[place].name
        if not name or "\0" in name or name in _OUTPUTS:
            name = next(new for extra in count() if (new := f"column_{place}" + "_" * extra) not in taken)
        names[place] = name
    return names


def _declare(name: str, dtype: DType, *width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), ["rows", *width])

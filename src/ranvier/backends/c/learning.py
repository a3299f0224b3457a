"""One step of backpropagation as C functions, printed from the graph and the update rule that train in Python."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ranvier.arrays import Array
from ranvier.backends.c.header import Function, Printed, row_parameters
from ranvier.backends.c.statements import Body, number, scalar_statements
from ranvier.backends.c.text import TYPES, Tables, block, loop
from ranvier.compiler.method import Method, Update, mean_gradient, per_step
from ranvier.ir import building, ops
from ranvier.ir.expr import Expr, variable
from ranvier.ir.formula import Formula
from ranvier.ir.graph import Encode, Input, Node, OuterSum, Param, replaced, topological


@dataclass(frozen=True)
class PlainTrainer:
    """A trainer as plain data."""

    inputs: Input
    outputs: Node
    #: Of one row, whose targets are the input "targets".
    loss: Node
    n_targets: int
    gradients: Mapping[Param, Node]
    #: Each parameter's values, and then those of each number that the rule keeps for it.
    arrays: Mapping[Param, Sequence[Array]]
    method: Method
    rate: float
    steps: int
    epochs: int
    #: The loss and the rule, in words.
    description: str


def with_learning(code: Printed, trainer: PlainTrainer, p: str, tables: Tables) -> Printed:
    printer = _Printer(trainer, p, tables)
    calls = [
        f"static {p}_state state;   {printer.state_bytes:,} bytes, which are yours to keep, copy or store",
        f"{p}_init(&state);   starts from the exported weights",
        f"{p}_output target[{p}_TARGETS];",
        f"{p}_output loss = {p}_learn(&state, x, target, {p}_LEARNING_RATE);   one step; gives the loss before it",
        f"{p}_forward(&state, x, y);   predicts with the weights that have been learned",
    ]
    notes = [f"{p}_learn uses {trainer.description}. Where the loss is not finite, it changes nothing."]
    return replace(
        code,
        definitions=[*code.definitions, *printer.definitions()],
        functions=[*code.functions, printer.init(), printer.forward(), printer.learn()],
        calls=[*code.calls, *calls],
        notes=[*code.notes, *notes],
    )


class _Printer:
    def __init__(self, trainer: PlainTrainer, prefix: str, tables: Tables) -> None:
        self._trainer, self._p, self._tables, self._dtype = trainer, prefix, tables, trainer.outputs.dtype
        self._real = TYPES[self._dtype]
        #: The struct's fields for each parameter, in the order of its arrays.
        self._fields: dict[Param, list[str]] = {}
        for place, (parameter, arrays) in enumerate(trainer.arrays.items()):
            name = re.sub(r"\W", "_", f"layer{parameter.name}", flags=re.ASCII)
            name += f"_{place}" if any(name in fields for fields in self._fields.values()) else ""
            slots = range(len(arrays) - 1 if parameter in trainer.gradients else 0)
            self._fields[parameter] = [name, *(f"rule{slot}_{name}" for slot in slots)]
        size = self._dtype.itemsize
        self.state_bytes = size + size * sum(len(fields) * _size(each) for each, fields in self._fields.items())

    def definitions(self) -> list[str]:
        p, rate = self._p, number(self._trainer.rate, self._dtype)
        fields = [f"{self._real} {name}[{_size(each)}];" for each, names in self._fields.items() for name in names]
        return [
            f"#define {p}_TARGETS {self._trainer.n_targets}\n#define {p}_LEARNING_RATE {rate}",
            "/* A matrix of weights has one row for each input. The fields named rule... are the optimizer's. */\n"
            f"typedef struct {block(*fields, 'uint32_t steps;')} {p}_state;",
        ]

    def init(self) -> Function:
        statements = [f"state->steps = {min(self._trainer.steps, 2**32 - 1)}u;"]
        for parameter, names in self._fields.items():
            for name, array in zip(names, self._trainer.arrays[parameter], strict=False):
                is_uniform = (array == array.flat[0]).all()
                value = (
                    number(array.flat[0], self._dtype) if is_uniform else f"{self._tables.name(array, self._dtype)}[j]"
                )
                statements.append(loop("j", 0, array.size, f"state->{name}[j] = {value};"))
        return Function.of("void", f"{self._p}_init", [f"{self._p}_state *state"], statements, self._tables, 0)

    def forward(self) -> Function:
        body, (outputs,) = self._body(), _expanded([self._trainer.outputs])
        statements = [*body.compute(outputs), body.copy(outputs, "y[j]")]
        parameters = [f"const {self._p}_state *state", *row_parameters(self._p)]
        statements = body.declarations + statements
        return Function.of("void", f"{self._p}_forward", parameters, statements, self._tables, body.stack_bytes)

    def learn(self) -> Function:
        """Every delta is known before any weight changes. A plain outer product is not stored, but used at once."""
        trainer, p, body = self._trainer, self._p, self._body()
        # An infinite input may leave the loss finite, but not the gradient.
        guarded = building.formula_of(lambda loss, x: loss + ops.row_sum(x * 0), trainer.loss, trainer.inputs)
        loss, *nodes = _expanded([guarded, *trainer.gradients.values()])
        gradients = dict(zip(trainer.gradients, nodes, strict=True))
        statements = body.compute(loss, *(x for node in nodes for x in (node.operands if _is_outer(node) else [node])))
        statements += [f"const {self._real} loss = {body.read(loss, '0', self._dtype)};"]
        statements += ["if (!(loss - loss == 0)) return loss;", *self._update(body, gradients)]
        statements += ["if (state->steps < 4294967295u) state->steps++;", "return loss;"]
        target = f"const {p}_output target[{p}_TARGETS]"
        parameters = [f"{p}_state *state", row_parameters(p)[0], target, f"{p}_output rate"]
        statements = body.declarations + statements
        return Function.of(f"{p}_output", f"{p}_learn", parameters, statements, self._tables, body.stack_bytes)

    def _body(self) -> Body:
        return Body(self._tables, {parameter: f"state->{names[0]}" for parameter, names in self._fields.items()})

    def _update(self, body: Body, gradients: Mapping[Param, Node]) -> list[str]:
        method = self._trainer.method._replace(average=None)
        update, names, shared = per_step(method, is_weighted=False)
        formulas = {parameter: _new_values(update, parameter) for parameter in gradients}
        squares = {each: Formula.of(_gradient(update, each) ** 2) for each in gradients if update.is_clipped}
        read = {name for formula in (*formulas.values(), *squares.values()) for name in formula.variables}
        one_row = dict.fromkeys(("batch_groups", "mean_weight", "groups"), 1.0) | {"first_group": 0.0}
        values = shared.substitute(**one_row, epoch=variable("step") + (self._trainer.epochs - self._trainer.steps))
        wanted = {name: value for name, value in zip(names, values, strict=True) if name in read}
        leaves = {"step": f"({self._real})state->steps", "rate": "rate"}
        statements, results = scalar_statements(Formula.of(*wanted.values()), leaves, self._dtype, "s")
        scalars = dict(zip(wanted, results, strict=True))

        def each_weight(parameter: Param, formula: Formula, targets: Sequence[str]) -> str:
            node, index = gradients[parameter], f"r * {parameter.width} + j"
            known = {
                name: f"state->{field}[{index}]"
                for name, field in zip(update.names, self._fields[parameter], strict=True)
            }
            known["summed"] = body.outer(next(node.terms)) if _is_outer(node) else body.read(node, "j", self._dtype)  # type: ignore[attr-defined]
            if parameter.mask is not None:
                known["mask"] = f"{self._tables.name(parameter.mask.values, self._dtype)}[{index}]"
            lines, new = scalar_statements(formula, scalars | known, self._dtype, "t")
            lines += [f"{target.format(**known)} {text};" for target, text in zip(targets, new, strict=True)]
            return loop("r", 0, parameter.rows or 1, loop("j", 0, parameter.width, *lines))

        if method.clip_norm is not None:
            statements += [f"{self._real} squares = 0;", *(each_weight(*x, ["squares +="]) for x in squares.items())]
            factor = Formula.of(ops.minimum(method.clip_norm / ops.sqrt(variable("squares")), 1))
            lines, (scalars["clip"],) = scalar_statements(factor, {"squares": "squares"}, self._dtype, "c")
            statements += lines
        return statements + [each_weight(*x, [f"{{{name}}} =" for name in update.names]) for x in formulas.items()]


def _gradient(update: Update, parameter: Param) -> Expr:
    is_penalised = parameter.is_penalised and update.has_l2
    return mean_gradient(variable("summed"), variable("value"), is_penalised, parameter.mask is not None)


def _new_values(update: Update, parameter: Param) -> Formula:
    new = Formula.of(*update.new_values(_gradient(update, parameter), parameter.mask is not None))
    return Formula.of(*new.substitute(rate_factor=parameter.rate, decay=parameter.decay))


def _expanded(roots: Iterable[Node]) -> list[Node]:
    """A table that learns is a plain matrix, whose rows all change in each step."""
    roots = list(roots)
    return replaced(roots, {node: building.expanded(node) for node in topological(roots) if isinstance(node, Encode)})


def _is_outer(node: Node) -> bool:
    return isinstance(node, OuterSum) and [term.rows for term in node.terms] == [range(node.rows or 1)]


def _size(parameter: Param) -> int:
    return (parameter.rows or 1) * parameter.width

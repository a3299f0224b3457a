"""A network's squared error as a function of one vector, with the normal equations that second-order steps need."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from ranvier.arrays import Array
from ranvier.backends.inference import CompiledGraph
from ranvier.backends.numpy.evaluation import Evaluation
from ranvier.compiler.data import Data, Form, Sparse
from ranvier.compiler.jobs import StepGraph
from ranvier.compiler.layout import ParameterLayout
from ranvier.compiler.method import Method
from ranvier.ir import building, ops
from ranvier.ir.derivatives import reverse
from ranvier.ir.graph import DOUBLE, Elementwise, Input, Node, OuterSum, Param, replaced, topological
from ranvier.nn.architecture import Architecture
from ranvier.nn.objective import Objective
from ranvier.training.examples import mean_weight
from ranvier.training.solver import FullGradient, Problem

#: The Jacobian is made this many rows at a time.
_BLOCK = 500
#: LAPACK inverts a triangle of up to this size slowly. Solving for so many columns of the inverse at a time is quicker.
_LARGEST_IN_PANELS, _PANEL = 400, 64


class _Columns(NamedTuple):
    """A parameter's columns of J."""

    parameter: Param
    #: Its gradient for one residual: `sums`, or a formula that multiplies each entry of that by a factor.
    gradient: Node
    sums: OuterSum
    #: Whether each residual depends only on its own column of the parameter, as in a last layer. Leaving the other
    #: columns out of that residual's rows of J saves most of the work of a network with many outputs.
    is_own: bool


class _Linearization:
    """The graphs and the column order of a least-squares problem, which depend on no values.

    The graph holds the network twice, in float64: J is taken at the base parameters, the residuals at the trial ones.
    """

    def __init__(self, architecture: Architecture, objective: Objective, form: Form) -> None:
        twin = Architecture(architecture.inputs.width, architecture.portable_layers, DOUBLE)
        trials = {node: replace(node) for node in twin.parameters.values()}
        residuals = objective.residuals(twin.model, form)
        (errors,) = replaced([residuals], trials)  # type: ignore[arg-type]
        self.inputs = twin.inputs
        self.layout = layout = ParameterLayout([*trials, *trials.values()], [residuals, errors], DOUBLE)
        loss = building.per_example(building.formula_of(lambda error: 0.5 * ops.row_sum(error * error), errors))
        gradients = reverse({residuals: errors}, twin.trainable)
        sparse = {} if form.sparse is None else {twin.inputs: replace(twin.inputs, is_sparse=True)}
        loss, *nodes = replaced([loss, *gradients.values()], sparse)  # type: ignore[arg-type]
        self.loss = StepGraph(loss, {}, layout)
        self.pullback = StepGraph(loss, dict(zip(gradients, nodes, strict=True)), layout)  # type: ignore[arg-type]

        self.n_residuals, seed = residuals.width, Input((), residuals.width, DOUBLE, "output_weights")
        found = reverse({residuals: seed}, twin.trainable)
        self.columns = sorted((_columns_of(node, each, seed) for node, each in found.items()), key=lambda x: x.is_own)
        self.factors = list(dict.fromkeys(x for each in self.columns for x in each.sums.operands if x.rows is None))

        # J's columns are those of the shared parameters, and then each residual's own. Masked ones are not kept.
        self.own = sum(each.parameter.rows or 1 for each in self.columns if each.is_own)
        self.kept = self._in_order(lambda node: np.ones(1) if node.mask is None else node.mask.values) > 0
        self.shared = len(self.kept) - self.own * self.n_residuals
        self.is_weight = self._in_order(lambda node: np.array(node.is_penalised))[self.kept]
        indices, home = np.arange(layout.size), architecture.layout
        #: Where a point's entries lie: among the base parameters, among the trial ones, and in the network.
        self.places = self._in_order(lambda node: layout.view(indices, node))[self.kept]
        self.trial_places = self._in_order(lambda node: layout.view(indices, trials[node]))[self.kept]
        self.homes = self._in_order(lambda node: home.view(indices, architecture.parameters[node.name]))[self.kept]
        #: Where all parameters lie, frozen ones too: here, and in the network.
        self.all_places, self.all_homes = layout.pack(indices), np.tile(home.pack(indices), 2)

    def _in_order(self, values_of: Callable[[Param], Array]) -> Array:
        views = [
            np.broadcast_to(values_of(x.parameter), (x.parameter.rows or 1, x.parameter.width)) for x in self.columns
        ]
        own = [view for view, each in zip(views, self.columns, strict=True) if each.is_own]
        return np.concatenate([*views[: len(views) - len(own)], *([np.vstack(own).T] if own else [])], axis=None)


class LeastSquares:
    """J is the Jacobian of the residuals by the parameters. A point is a vector of the parameters that may change.

    All arithmetic is float64, and all sums are means.

    Attributes:
        is_weight: For each entry of a point, whether the L2 penalty applies to it.
        observations: How many targets count.
    """

    def __init__(self, problem: Problem) -> None:
        network, data = problem.state.network, problem.data
        self._network, self._data = network, data
        self.total_weight = len(data) * mean_weight(data)
        counts = np.broadcast_to(True, len(data)) if data.weights is None else data.weights[:, 0] > 0
        known = 0 if data.jacobian is None else np.count_nonzero(~np.isnan(data.jacobian[counts]))
        self.observations = int(counts.sum()) * network.n_outputs + int(known)

        key = network.architecture, problem.objective, data.form
        self._linear = linear = network.architecture.derived((_Linearization, *key[1:]), lambda: _Linearization(*key))
        self.is_weight, self._storage = linear.is_weight, linear.layout.allocate()
        self._loss, self._pullback = (
            FullGradient(graph, self._storage, Method(problem.method.rule), data, problem.n_threads)
            for graph in (linear.loss, linear.pullback)
        )
        self._factor_graph = CompiledGraph(linear.inputs, linear.factors, linear.layout, self._storage)
        #: Each picks one residual, for all the rows of a block.
        self._picks = np.broadcast_to(
            np.eye(linear.n_residuals)[:, None], (linear.n_residuals, _BLOCK, linear.n_residuals)
        )
        self._curvature = np.zeros((0, 0))

    def read(self) -> Array:
        """The network's present point, about which the residuals are from now on taken as linear."""
        self._storage[self._linear.all_places] = self._network.storage[self._linear.all_homes]
        point: Array = self._storage[self._linear.places]
        return point

    def write(self, point: Array) -> None:
        self._network.storage[self._linear.homes] = point

    def loss(self, point: Array) -> float:
        self._try(point)
        return self._loss()[0]

    def loss_and_pullback(self, point: Array) -> tuple[float, Array]:
        """The loss at `point`, and Jᵀ times the residuals there. At the point last read, that is the gradient."""
        self._try(point)
        loss, _, pullback = self._pullback()
        return loss, pullback[self._linear.places]

    def build_curvature(self, is_cut_short: Callable[[], bool]) -> bool:
        """Add up JᵀJ at the point last read, block by block, and tell whether that was finished."""
        shared, own, size = self._linear.shared, self._linear.own, len(self._linear.kept)
        self._curvature = whole = np.zeros((size, size) if own and len(self._picks) > 1 else (0, 0), order="F")
        part = None
        for residual in range(len(self._picks)):
            for block in self._jacobian_blocks(residual):
                part = blas.dsyrk(1 / self.total_weight, block.T, 1.0, part, trans=1, lower=True, overwrite_c=True)
                if is_cut_short():
                    return False
            assert part is not None
            if whole.size:
                there, here = slice(shared + residual * own, shared + (residual + 1) * own), slice(shared, None)
                whole[:shared, :shared] += part[:shared, :shared]
                whole[there, :shared], whole[there, there] = part[here, :shared], part[here, here]
                part = None
        whole = whole if part is None else part
        self._curvature = whole if self._linear.kept.all() else whole[np.ix_(self._linear.kept, self._linear.kept)]
        return True

    def solver(self, diagonal: Array) -> Callable[[Array], Array] | None:
        """What multiplies a vector by (JᵀJ + diagonal)⁻¹; or None if rounding has left that matrix singular."""
        factor = self._factor(diagonal)
        if factor is None:
            return None
        return lambda vector: blas.dtrsv(factor, blas.dtrsv(factor, vector, lower=True), lower=True, trans=True)

    def effective_parameters(self, diagonal: Array) -> float:
        """How many parameters the data decides rather than this penalty; NaN if rounding hides the answer."""
        factor = self._factor(diagonal)
        if factor is None:
            return math.nan
        return len(diagonal) - float(_inverse_diagonal(factor) @ diagonal)

    def _jacobian_blocks(self, residual: int) -> Iterator[Array]:
        """One residual's rows of J, transposed. Each is one row's term of the gradient's sum of outer products."""
        data, height = self._data, self._linear.shared + self._linear.own
        for first in range(0, len(data), _BLOCK):
            parts = {name: matrix[first : first + _BLOCK] for name, matrix in data.matrices.items()}
            count = len(parts["inputs"])
            if isinstance(data.inputs, Sparse):
                parts["inputs"] = data.inputs._replace(bounds=parts["inputs"])  # type: ignore[assignment]
            parts["output_weights"] = self._picks[residual, :count]
            results = self._factor_graph.run(Data(**parts, has_labels=data.has_labels), 1)  # type: ignore[arg-type]
            factors = {
                node: np.ascontiguousarray(values.T) for node, values in zip(self._linear.factors, results, strict=True)
            }
            block, top = np.empty((height, count)), 0
            for each in self._linear.columns:
                units = slice(residual, residual + 1) if each.is_own else slice(None)
                size = (each.parameter.rows or 1) * (1 if each.is_own else each.parameter.width)
                self._fill(block[top : top + size].reshape(each.parameter.rows or 1, -1, count), each, factors, units)
                top += size
            yield block

    def _fill(self, out: Array, columns: _Columns, factors: dict[Node, Array], units: slice) -> None:
        terms = list(columns.sums.terms)
        is_whole = len(terms) == 1 and len(terms[0].rows) == len(out)
        if not is_whole:
            out[...] = 0
        for term in terms:
            left, right = 1 if term.left.rows else factors[term.left][:, None], factors[term.right][units]
            if is_whole:
                np.multiply(left, right, out=out)
            else:
                out[term.first : term.rows.stop] += left * right
        if columns.gradient is not columns.sums:
            evaluate = Evaluation(1, lambda node: self._linear.layout.view(self._storage, node))
            evaluate.values |= {node: np.ones(1) for node in topological([columns.sums])}
            out *= evaluate([columns.gradient])[0][:, units, None]

    def _factor(self, diagonal: Array) -> Array | None:
        matrix = np.array(self._curvature, order="F")  # only its lower triangle is filled
        np.einsum("ii->i", matrix)[...] += diagonal
        factor, failed_at = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
        return None if failed_at else factor

    def _try(self, point: Array) -> None:
        # A point is judged as the network would hold it.
        self._storage[self._linear.trial_places] = point.astype(self._network.dtype)


def _inverse_diagonal(factor: Array) -> Array:
    """That of (L Lᵀ)⁻¹, from the lower triangle L, which it may overwrite."""
    if (size := len(factor)) > _LARGEST_IN_PANELS:
        panels = [lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]]
    else:
        panels = [
            blas.dtrsm(1, factor[at:, at:], np.eye(size - at, min(_PANEL, size - at), order="F"), lower=True)
            for at in range(0, size, _PANEL)
        ]
    return np.concatenate([np.einsum("ij,ij->j", panel, panel) for panel in panels])


def _columns_of(parameter: Node, gradient: Node, seed: Node) -> _Columns:
    assert isinstance(parameter, Param)
    sums = [node for node in (gradient, *gradient.operands) if isinstance(node, OuterSum)]
    is_coupled = isinstance(gradient, Elementwise) and gradient.formula.has_reductions
    if len(sums) > 1 or is_coupled:
        raise ValueError(
            f"Levenberg-Marquardt cannot train the parameter {parameter.name}, whose entries do not each make one "
            "weight. Use L-BFGS or Adam."
        )
    is_own = len(sums[0].firsts) == 1 and _is_unit_by_unit(sums[0].operands[1], seed)
    return _Columns(parameter, gradient, sums[0], is_own and parameter.width == seed.width)


def _is_unit_by_unit(node: Node, seed: Node) -> bool:
    """Whether each unit of `node` depends on no other unit of `seed` than its own."""
    depends = {seed}
    for each in topological([node]):
        if not depends.isdisjoint(each.operands):
            if not isinstance(each, Elementwise) or each.formula.has_reductions or each.width != seed.width:
                return False
            depends.add(each)
    return True

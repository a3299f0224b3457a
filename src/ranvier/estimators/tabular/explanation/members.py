"""A member cut in two. Its first layer is a sum of one embedding for each column, so any mix of a row's columns with a
background row's is a sum of vectors that are looked up once. Only the layers above it are run for each mix."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ranvier.arrays import Array
from ranvier.backends.inference import CompiledGraph
from ranvier.compiler.data import Data
from ranvier.data.encoding import Encoding
from ranvier.ir.building import add, constant, matmul
from ranvier.ir.derivatives import reverse
from ranvier.ir.graph import SINGLE, Constant, Input, MatMul, Node, replaced, topological
from ranvier.nn.network import Network


class Embedder:
    """For one encoding: which rows of an `ExplainedMember.table` make each column's embedding, and in what shares."""

    def __init__(self, encoding: Encoding, players: dict[int, int]) -> None:
        self._plain, self._count = len(encoding.plain), len(players)
        self._players = np.array([players[step.column] for step in encoding.inputs])
        self._sizes, self._is_ordered = np.array(encoding.sizes, int), np.array(encoding.ordered, bool)
        # Each table gains a first row of zeros, for its lowest edge or for no category.
        self._starts = self._plain + np.cumsum(self._sizes + 1) - self._sizes - 1
        self._width = self._plain + int(np.sum(self._sizes + 1))

    def table(self, weights: Array) -> Array:
        """The first layer's weights, with those of bins summed into a value at each edge."""
        plain, *tables = np.split(weights, self._plain + np.cumsum(self._sizes) - self._sizes)
        parts = [plain]
        for rows, is_ordered in zip(tables, self._is_ordered, strict=True):
            parts += [np.zeros_like(rows[:1]), np.cumsum(rows, axis=0) if is_ordered else rows]
        return np.concatenate(parts)

    def shares(self, inputs: Any) -> Any:
        """A sparse matrix with a row for each column and, within that, each row of `inputs`."""
        inputs = inputs.toarray() if sparse.issparse(inputs) else inputs
        rows, plain = len(inputs), self._plain
        positions = inputs[:, plain:] + ~self._is_ordered
        # A category that came with a warm start lies beyond an earlier member's table, and adds nothing there.
        positions = np.where(self._is_ordered | (positions <= self._sizes), positions, 0)
        below = np.minimum(positions.astype(np.int64), self._sizes - 1)
        above = (positions - below).astype(SINGLE)
        values = np.hstack([inputs[:, :plain], 1 - above, above])
        places = np.hstack([np.tile(np.arange(plain), (rows, 1)), self._starts + below, self._starts + below + 1])
        owners = np.append(self._players, self._players[plain:]) * rows + np.arange(rows)[:, None]
        used = values != 0
        return sparse.csr_array((values[used], (owners[used], places[used])), (self._count * rows, self._width))


class ExplainedMember:
    """A network, whose outputs times `directions` are its part of the explained scores."""

    def __init__(self, network: Network, embedder: Embedder, directions: Array) -> None:
        output = network.as_graph(Input((), network.n_inputs, SINGLE, "inputs"))
        products = [node for node in topological([output]) if isinstance(node, MatMul)]
        weights, *biases = products[0].operands[1:]
        assert isinstance(weights, Constant)
        # The first layer is a chain of products with one matrix: the plain inputs, then the tables.
        first_layer = [node for node in products if node.operands[1] is weights][-1]
        self.embedder, self.table = embedder, embedder.table(weights.values)
        self.is_linear, self.width = first_layer is output, weights.width
        self._sum = Input((), weights.width, SINGLE, "inputs")
        (upper,) = replaced([output], {first_layer: add(self._sum, biases[0]) if biases else self._sum})
        self._scores: Node = matmul(upper, constant(directions, SINGLE))
        self.directions = directions

    def embeddings(self, shares: Any, columns: int) -> Array:
        """Of shape (columns, rows, width)."""
        embeddings: Array = (shares @ self.table).reshape(columns, -1, self.width)
        return embeddings

    def scores(self, sums: Array) -> Array:
        """For sums of embeddings of shape (..., width), an array of shape (..., outputs)."""
        scores: Array = self._forward(sums.reshape(-1, self.width), 1)
        return scores.reshape(*sums.shape[:-1], -1)

    def gradients(self, sums: Array, output: int) -> Array:
        """Those of one score, in the shape of `sums`."""
        flat = sums.reshape(-1, self.width)
        seeds = np.zeros((len(flat), self._scores.width), SINGLE)
        seeds[:, output] = 1
        return self._backward.run(Data(flat, seeds), 1)[0].reshape(sums.shape)

    @cached_property
    def _forward(self) -> CompiledGraph:
        return CompiledGraph(self._sum, [self._scores])

    @cached_property
    def _backward(self) -> CompiledGraph:
        seed = Input((), self._scores.width, SINGLE, "targets")
        return CompiledGraph(self._sum, [reverse({self._scores: seed}, [self._sum])[self._sum]])

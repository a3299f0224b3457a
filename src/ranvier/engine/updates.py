"""The second half of a training step: gradients from a circuit's deltas, and the rule that applies them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ranvier.engine.blueprint import Kind
from ranvier.engine.buffers import LINE, Array, cell, zeros
from ranvier.engine.circuit import Circuit, Link
from ranvier.engine.program import Pass, Phase, Stage, Transposed, Whole, serial
from ranvier.engine.stages.apply import Apply
from ranvier.engine.stages.products import AddUp, Product
from ranvier.engine.stages.sparse import SparseGradient
from ranvier.engine.stages.transfer import Total
from ranvier.formulas import ops
from ranvier.formulas.expr import Expr, Operand, variable
from ranvier.formulas.graph import Graph

#: A gradient that is not stored is made in panels of about this size, each used while it is in the cache.
_PANEL_BYTES = 1 << 14


class Recipe(NamedTuple):
    """What the update of any parameter involves."""

    #: Over the fields of `optimizers.Parameter`; and over the cells of `Updates.cells`, in place of `step`.
    rule: Graph
    has_l2: bool
    is_clipped: bool
    is_averaged: bool
    #: Whether to keep the old values and to test the new ones, so that the update can be undone.
    is_guarded: bool


class _Group(NamedTuple):
    """What sets the update of one group of parameters apart."""

    #: Where the gradient summed over the batch comes from: `summed`, or `source` times `delta`.
    is_outer_product: bool = False
    #: Whether `summed` was added up in storage, which must be zero again for the next batch.
    is_stored: bool = False
    is_penalised: bool = False
    is_masked: bool = False
    is_scaled: bool = False


class Updates:
    """Builds the phases that take `circuit`'s deltas to new values of `arrays`.

    `arrays` are the parameters, each slot of the rule's state, and the average if there is one. `cells` holds
    the numbers that change with each step: `mean`, `l2`, `step_rate`, `clip`, `share` and the rule's own.

    With `pieces`, each piece of a block's rows makes its own share of the gradient. Threads then exchange
    those shares, which for a small network are far smaller than its activations and deltas.
    """

    def __init__(
        self, circuit: Circuit, recipe: Recipe, arrays: Sequence[Array], cells: dict[str, Array],
        rows: Array, threads: int, *, spans_blocks: bool, pieces: int = 0,
    ) -> None:  # fmt: skip
        blueprint = circuit.blueprint
        self._circuit, self._recipe, self._arrays, self.cells = circuit, recipe, arrays, cells
        self._rows, self._threads = rows, threads
        self._stores_all = spans_blocks or recipe.is_clipped
        self._layers = [index for index, layer in enumerate(blueprint.layers) if not layer.frozen]
        self._links = [link for index in self._layers for link in circuit.links[index]]
        self._biased = [index for index in self._layers if blueprint.layers[index].bias]
        is_needed = self._stores_all or any(map(self._is_stored, self._links))
        self.stored = zeros((blueprint.size if is_needed else 0,), blueprint.dtype)
        self._shares = zeros((pieces, blueprint.size), blueprint.dtype)
        self.undo = zeros((len(arrays) if recipe.is_guarded else 0, blueprint.size), blueprint.dtype)
        # Sums over the parameters are made row by row and totalled in order, whichever thread made them.
        height = sum(region.rows for regions in blueprint.regions for region in regions.values())
        self._columns = {name: zeros((height, 1), blueprint.dtype) for name in ("squares", "norms", "checks")}
        self._filled = dict.fromkeys(self._columns, 0)
        self._scale_gradient = zeros(
            (blueprint.regions[0]["weights"].rows if blueprint.layers[0].scaled else 0, 1), blueprint.dtype
        )

    def share(self) -> Iterator[Stage]:
        """Stages over a piece's rows that make its share of each dense gradient."""
        circuit = self._circuit
        ones = np.ones((*circuit.shape, 1), circuit.zero.dtype)
        dense = [
            (link.layer, "weights", link.rows, circuit.levels[link.level][:, : link.fan_in])
            for link in self._links
            if not link.is_sparse
        ]
        for index, kind, rows, sources in dense + [
            (index, "biases", slice(None), ones) for index in self._biased
        ]:
            out, units = (
                circuit.blueprint.regions[index][kind].of(self._shares)[:, rows],
                circuit.blueprint.widths[index + 1],
            )
            yield Product(
                Transposed(sources),
                circuit.deltas[index + 1],
                circuit.zero,
                Whole(out),
                circuit.zero,
                0,
                self._rows,
                units,
                sources.shape[1],
            )

    def accumulate(self) -> Phase:
        """Add a block's share to the gradients that are stored."""
        passes = []
        for link in filter(self._is_stored, self._links):
            out = self._stored(link.layer, "weights")[link.rows]
            passes.append(self._circuit.over(link, [self._weight_gradient(link, out, out)]))
        if self._stores_all:
            outs = {index: self._stored(index, "biases") for index in self._biased}
            passes.append(Pass([self._bias_gradient(index, out, out) for index, out in outs.items()]))
        return Phase(passes)

    def apply(self, clip_norm: float | None, *, derive: bool) -> list[Phase]:
        """Update every parameter. With `derive`, also bring the circuit's copies of the weights up to date."""
        circuit, phases = self._circuit, []
        if 0 in self._layers and any(circuit.blueprint.layers[0].ordered):
            phases.append(circuit.cumulate(self._stored(0, "weights"), -1))
        if clip_norm is not None:
            phases += self._clip(clip_norm)
        passes = []
        for link in self._links:
            grain = self._grain(link)
            stages = [*self._update_link(link, grain), *(circuit.derive(link) if derive else ())]
            passes.append(circuit.over(link, stages, grain))
        phases.append(
            Phase([*passes, Pass([stage for index in self._biased for stage in self._update_biases(index)])])
        )
        if derive and 0 in self._layers:
            phases.append(circuit.cumulate(circuit.weights[0], 1))
        return phases

    def total(self, name: str, factor: Array, out: Array) -> Stage:
        """Add up one of the sums that the updates make: "squares" of penalised weights, or a guard's "checks"."""
        return Total(Whole(self._columns[name]), cell(self._filled[name]), factor, out)

    def _update_link(self, link: Link, grain: int) -> Iterator[Stage]:
        circuit, group = self._circuit, self._weight_group(link)
        if group.is_stored:
            inputs = self._stored_inputs(link)
            if group.is_scaled and not self._recipe.is_clipped:
                yield self._chain_to_scales(link)
        elif group.is_outer_product:
            inputs = {
                "source": circuit.levels[link.level].T[: link.fan_in],
                "delta": circuit.deltas[link.layer + 1][0],
            }
        else:
            inputs = {
                "summed": zeros(
                    (self._threads, grain, circuit.weights[link.layer].shape[1]), circuit.zero.dtype
                )
            }
            yield self._weight_gradient(link, circuit.zero, inputs["summed"])
        if group.is_masked:
            inputs["mask"] = circuit.masks[link.layer][link.rows]
        yield self._update(link.layer, "weights", link.rows, group, inputs)
        if group.is_scaled:
            yield self._update(
                link.layer, "scales", link.rows, _Group(), {"summed": self._scale_gradient[link.rows]}
            )

    def _update_biases(self, index: int) -> Iterator[Stage]:
        summed = self._circuit.deltas[index + 1]
        if self._stores_all:
            summed = self._stored(index, "biases")
        elif len(summed) > 1:
            summed = zeros((1, summed.shape[1]), summed.dtype)
            yield self._bias_gradient(index, self._circuit.zero, summed)
        yield self._update(
            index, "biases", slice(None), _Group(is_stored=self._stores_all), {"summed": summed}
        )

    def _update(self, index: int, kind: Kind, rows: slice, group: _Group, inputs: dict[str, Array]) -> Stage:
        layer, region = self._circuit.blueprint.layers[index], self._circuit.blueprint.regions[index][kind]
        values = [region.of(array)[rows] for array in self._arrays]
        outputs = [*values, *(region.of(array)[rows] for array in self.undo)]
        if group.is_stored:
            outputs.append(inputs["summed"])
        if group.is_penalised:
            outputs.append(self._claim("squares", len(values[0])))
        if self._recipe.is_guarded:
            outputs.append(self._claim("checks", len(values[0])))
        factors = {"rate_factor": cell(getattr(layer.rate, kind)), "decay": cell(getattr(layer.decay, kind))}
        inputs = inputs | self.cells | factors | dict(zip(_names(self._recipe), values, strict=True))
        return Apply(
            _update_graph(self._recipe, group), inputs, outputs, 1 if kind == "scales" else layer.units
        )

    def _clip(self, limit: float) -> list[Phase]:
        """Measure the whole gradient, and set the factor that shortens it to `limit`."""

        def measure(group: _Group, inputs: dict[str, Array], width: int) -> Stage:
            slope = _mean_gradient(group)
            norms = self._claim("norms", len(inputs["summed"]))
            return Apply(Graph.of(ops.row_sum(slope * slope)), inputs | self.cells, [norms], width)

        widths, passes = self._circuit.blueprint.widths, []
        for link in self._links:
            group, inputs = self._weight_group(link), self._stored_inputs(link)
            if group.is_masked:
                inputs["mask"] = self._circuit.masks[link.layer][link.rows]
            stages = [measure(group, inputs, widths[link.layer + 1])]
            if group.is_scaled:
                stages += [
                    self._chain_to_scales(link),
                    measure(_Group(), {"summed": self._scale_gradient[link.rows]}, 1),
                ]
            passes.append(self._circuit.over(link, stages))
        passes.append(
            Pass(
                [
                    measure(_Group(), {"summed": self._stored(i, "biases")}, widths[i + 1])
                    for i in self._biased
                ]
            )
        )
        square = cell(0.0)
        shorten = Graph.of(ops.minimum(limit / ops.sqrt(variable("square")), 1), 0)
        decide = Apply(shorten, {"square": square}, [self.cells["clip"], square])
        return [Phase(passes), serial(self.total("norms", cell(1.0), square), decide)]

    def _weight_gradient(self, link: Link, start: Array, out: Array) -> Stage:
        circuit = self._circuit
        deltas, units = Whole(circuit.deltas[link.layer + 1]), circuit.blueprint.widths[link.layer + 1]
        if link.is_sparse:
            bounds, indices, values = circuit.pairs
            return SparseGradient(Whole(bounds), indices, values, deltas, self._rows, Whole(out), units)
        if len(self._shares):
            return self._add_shares(link.layer, "weights", link.rows, start, out)
        return Product(
            circuit.levels[link.level].T[: link.fan_in], deltas, start, out, out, 0, self._rows, units
        )

    def _bias_gradient(self, index: int, start: Array, out: Array) -> Stage:
        if len(self._shares):
            return self._add_shares(index, "biases", slice(None), start, out)
        deltas = self._circuit.deltas[index + 1]
        ones = np.ones((1, len(deltas)), deltas.dtype)
        return Product(
            ones, Whole(deltas), start, out, out, 0, self._rows, self._circuit.blueprint.widths[index + 1]
        )

    def _add_shares(self, index: int, kind: Kind, rows: slice, start: Array, out: Array) -> Stage:
        shares = self._circuit.blueprint.regions[index][kind].of(self._shares)[:, rows]
        return AddUp(
            shares[0], shares.strides[0], len(shares), start, out, self._circuit.blueprint.widths[index + 1]
        )

    def _chain_to_scales(self, link: Link) -> Stage:
        graph = Graph.of(ops.row_sum(variable("summed") * variable("value")))
        return Apply(
            graph,
            self._stored_inputs(link),
            [self._scale_gradient[link.rows]],
            self._circuit.blueprint.widths[1],
        )

    def _weight_group(self, link: Link) -> _Group:
        layer, is_stored = self._circuit.blueprint.layers[link.layer], self._is_stored(link)
        is_outer_product = not is_stored and self._circuit.shape == (1,)
        return _Group(is_outer_product, is_stored, self._recipe.has_l2, layer.mask is not None, layer.scaled)

    def _is_stored(self, link: Link) -> bool:
        return self._stores_all or link.is_sparse or self._circuit.blueprint.layers[link.layer].scaled

    def _stored(self, index: int, kind: Kind) -> Array:
        return self._circuit.blueprint.regions[index][kind].of(self.stored)

    def _stored_inputs(self, link: Link) -> dict[str, Array]:
        regions = self._circuit.blueprint.regions[link.layer]
        inputs = {
            "summed": regions["weights"].of(self.stored),
            "value": regions["weights"].of(self._arrays[0]),
        }
        if "scales" in regions:
            inputs["scales"] = regions["scales"].of(self._arrays[0])
        return {name: array[link.rows] for name, array in inputs.items()}

    def _grain(self, link: Link) -> int:
        weights = self._circuit.weights[link.layer]
        line = LINE // weights.itemsize
        return line * max(2, _PANEL_BYTES // (line * weights.strides[0]))

    def _claim(self, name: str, rows: int) -> Array:
        self._filled[name] += rows
        return self._columns[name][self._filled[name] - rows : self._filled[name]]


def _names(recipe: Recipe) -> list[str]:
    """The variable for each of the arrays that an update changes."""
    state = [f"state{slot}" for slot in range(len(recipe.rule.results) - 1)]
    return ["value", *state, *(["average"] if recipe.is_averaged else [])]


def _mean_gradient(group: _Group) -> Expr:
    factor = variable("mean") * (variable("scales") if group.is_scaled else 1)
    slope = (
        variable("source") * variable("delta") * factor
        if group.is_outer_product
        else variable("summed") * factor
    )
    if group.is_penalised:
        slope += variable("l2") * variable("value")
    return _masked(slope, group)


def _masked(value: Expr, group: _Group) -> Expr:
    return ops.where(variable("mask") > 0, value, 0) if group.is_masked else value


@lru_cache(256)
def _update_graph(recipe: Recipe, group: _Group) -> Graph:
    """The results come in the order of the outputs in `Updates._update`."""
    old = [variable(name) for name in _names(recipe)]
    slope = _mean_gradient(group) * (variable("clip") if recipe.is_clipped else 1)
    new = recipe.rule.substitute(gradient=slope, rate=variable("step_rate") * variable("rate_factor"))
    new[0] = _masked(new[0], group)
    if recipe.is_averaged:
        new.append(old[-1] + variable("share") * (new[0] - old[-1]))
    results: list[Operand] = [*new, *(old if recipe.is_guarded else ())]
    if group.is_stored:
        results.append(0)
    if group.is_penalised:
        results.append(ops.row_sum(_masked(old[0] * old[0], group)))
    if recipe.is_guarded:
        # A weight whose square overflows would ruin the next step, even though it is finite itself.
        results.append(ops.row_sum(sum(new[1:], new[0] * new[0])))
    return Graph.of(*results)

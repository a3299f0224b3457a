"""A network: its layers and the values of their parameters."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ranvier.arguments import check_count, check_number
from ranvier.arrays import Array, as_numbers, as_rows
from ranvier.backends.inference import CompiledGraph
from ranvier.compiler.data import Data, as_inputs
from ranvier.ir import building
from ranvier.ir.graph import DOUBLE, SINGLE, Node, Param
from ranvier.nn import input_derivatives
from ranvier.nn.activations import Softmax
from ranvier.nn.architecture import Architecture
from ranvier.nn.layers.base import Layer, as_layers
from ranvier.pickling import Storable


class LayerArrays(Sequence[Array]):
    """One writable array for each layer. Assigning to an entry copies the values in."""

    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays)

    def __getitem__(self, index: Any) -> Any:
        return self._arrays[index]

    def __setitem__(self, index: int, values: ArrayLike) -> None:
        array, own = as_numbers(values, "A layer's parameters"), self._arrays[index]
        if array.shape != own.shape:
            raise ValueError(f"These parameters of layer {index} have shape {own.shape}, not {array.shape}.")
        if own.flags.writeable or array.any():
            own[...] = array

    def __repr__(self) -> str:
        return repr(self._arrays)


class Network(Storable):
    """A feed-forward network: layers, one after another, and their parameters.

    Each method that takes `X` accepts a dense or sparse matrix of shape (rows, inputs), or a vector as one row, and
    `n_threads`, the most threads to use. Results always have a row axis.

    Parameters
    ----------
    n_inputs : int
    layers : list of Layer
    seed : int, optional
        Decides the starting weights. By default they are new each time.
    dtype : {"float32", "float64"}, default="float32"
        Of the parameters and all arithmetic.
    parameters : array-like of shape (n_parameters,), optional
        Starting values in place of random ones, as `flat_parameters` gives them.

    Attributes
    ----------
    weights : sequence of ndarray of shape (fan_in, fan_out)
        Writable, for each `Dense` or `Lookup` layer in turn, nested ones included.
    biases : sequence of ndarray of shape (fan_out,)
        Likewise. A layer without biases has read-only zeros.
    scales : sequence of ndarray of shape (fan_in,)
        Likewise, for each scaled `Lookup` layer.
    layers, n_inputs, n_outputs, n_parameters, dtype
        Its shape.

    Examples
    --------
    >>> net = rv.Network(2, [rv.Dense(4, "tanh"), rv.Dense(1)], seed=0)
    >>> net.predict([[0, 1], [1, 0]]).shape
    (2, 1)
    >>> twin = net.copy()
    >>> twin.set_flat_parameters(2 * net.flat_parameters())
    """

    def __init__(
        self,
        n_inputs: int,
        layers: Sequence[Layer],
        *,
        seed: int | None = None,
        dtype: DTypeLike = "float32",
        parameters: ArrayLike | None = None,
    ) -> None:
        if dtype not in (SINGLE, DOUBLE):
            raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}.')
        layers = as_layers(layers)
        architecture = Architecture.shared(check_count("n_inputs", n_inputs), layers, np.dtype(dtype))
        self._adopt(architecture, architecture.layout.allocate(), layers)
        if parameters is not None:
            self.set_flat_parameters(parameters)
            return
        random = np.random.default_rng(seed)
        for leaf in architecture.model.leaves:
            leaf.layer.initialize(random, architecture.arrays(leaf, self.storage), leaf.input.width)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self._layers

    @property
    def n_inputs(self) -> int:
        return self._n_inputs

    @property
    def n_outputs(self) -> int:
        return self._n_outputs

    @property
    def n_parameters(self) -> int:
        return self.architecture.n_parameters

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.architecture.dtype

    @property
    def weights(self) -> LayerArrays:
        return LayerArrays([arrays["weights"] for arrays in self._affine_arrays()])

    @property
    def biases(self) -> LayerArrays:
        zero = self.dtype.type(0)
        layers = self._affine_arrays()
        return LayerArrays(
            [x["biases"] if "biases" in x else np.broadcast_to(zero, x["weights"].shape[1]) for x in layers]
        )

    @property
    def scales(self) -> LayerArrays:
        return LayerArrays([arrays["scales"] for arrays in self._affine_arrays() if "scales" in arrays])

    def named_parameters(self) -> dict[str, Array]:
        """Every parameter as a writable array, named by its layer's position in each list that it is nested in.

        Examples
        --------
        >>> list(rv.Network(2, [rv.Residual([rv.LayerNorm(), rv.Dense(2)])]).named_parameters())
        ['0.0.gain', '0.0.bias', '0.1.weights', '0.1.biases']
        """
        return {
            f"{leaf.path}.{name}": array
            for leaf in self.architecture.model.leaves
            for name, array in self.architecture.arrays(leaf, self.storage).items()
        }

    def predict(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The outputs, of shape (rows, outputs)."""
        return self._predict(X, n_threads)  # type: ignore[no-any-return]

    def classify(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The position of each row's largest output: `predict(X).argmax(axis=1)`, without storing the outputs.

        Examples
        --------
        >>> rv.Network(1, [rv.Dense(2, "softmax")], parameters=[-1, 1, 0, 0]).classify([[-2], [2]])
        array([0, 1])
        """
        graph = self._graphs.get("classify") or self.compiled("classify", _largest)
        positions: Array = graph.__call__(X, n_threads)  # quicker than graph(...)
        return positions.ravel().astype(np.intp)

    def activations(self, X: Any, layer: int = -2, *, n_threads: int | None = None) -> Array:
        """The outputs of the `layer` with that number, of shape (rows, units); by default, of the last hidden one.

        Examples
        --------
        >>> rv.Network(2, [rv.Dense(4, "tanh"), rv.Dense(1)]).activations([[0, 1]]).shape
        (1, 4)
        """
        index = self._position(layer)
        outputs: Array = self.compiled(index, lambda net: [net.model.activations[index]])(X, n_threads)
        return outputs

    def vjp(self, X: Any, output_gradient: ArrayLike, *, n_threads: int | None = None) -> Array:
        """Pass an error back to the inputs: the vector-Jacobian product, in one backward pass.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
        output_gradient : array-like of shape (rows, outputs)
            The derivative of some loss by each output.

        Returns
        -------
        ndarray of shape (rows, inputs)
            The derivative of that loss by each input.

        Examples
        --------
        >>> net = rv.Network(2, [rv.Dense(1)], parameters=[3, 4, 0])
        >>> net.vjp([[1, 1]], [[10]])
        array([[30., 40.]], dtype=float32)
        """
        inputs = as_inputs(X, self.n_inputs, self.dtype)
        seeds = as_rows(output_gradient, "output_gradient", len(Data(inputs)), self.n_outputs)
        try:
            return self.compiled("vjp", input_derivatives.vjp).run(Data(inputs, seeds), n_threads)[0]
        except ValueError as error:
            raise ValueError(str(error).replace("targets", "output_gradient", 1)) from None

    def jacobian(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The derivative of each output by each input, of shape (rows, outputs, inputs).

        Examples
        --------
        >>> rv.Network(2, [rv.Dense(1)], parameters=[3, 4, 0]).jacobian([1, 1])
        array([[[3., 4.]]], dtype=float32)
        """
        graph = self.compiled("jacobian", input_derivatives.jacobian, input_derivatives.jacobian_directions)
        return input_derivatives.as_jacobians(self.architecture, graph(X, n_threads))

    def predict_with_jacobian(self, X: Any, *, n_threads: int | None = None) -> tuple[Array, Array]:
        """`predict(X)` and `jacobian(X)`; for one row, from a single pass.

        Examples
        --------
        >>> net = rv.Network(2, [rv.Dense(1)], parameters=[3, 4, 0])
        >>> net.predict_with_jacobian([1, 1])
        (array([[7.]], dtype=float32), array([[[3., 4.]]], dtype=float32))
        """
        if type(X) is not np.ndarray or X.size != self._n_inputs:
            return self.predict(X, n_threads=n_threads), self.jacobian(X, n_threads=n_threads)
        outputs, derivatives = self._predict_with_jacobian(X, n_threads)
        if len(derivatives) == self._n_outputs:  # a row for each output, from reverse mode
            return outputs if self._n_outputs == 1 else outputs[:1], derivatives[None]
        return outputs[:1], input_derivatives.as_jacobians(self.architecture, derivatives)

    def hessian(self, X: Any, *, n_threads: int | None = None) -> Array:
        """The second derivative of each output by each pair of inputs, of shape (rows, outputs, inputs, inputs).

        Examples
        --------
        >>> net = rv.Network(2, [rv.Dense(1, lambda z: z * z)], parameters=[1, 2, 0])
        >>> net.hessian([0, 0])[0, 0]
        array([[2., 4.],
               [4., 8.]], dtype=float32)
        """
        graph = self.compiled("hessian", input_derivatives.hessian, input_derivatives.hessian_directions)
        derivatives: Array = graph(X, n_threads)
        return derivatives.reshape(-1, self.n_outputs, self.n_inputs, self.n_inputs)

    def copy(self) -> Self:
        """An independent network with the same layers and parameters."""
        twin = self.holding(self.architecture)
        twin.storage[...] = self.storage
        return twin

    def blend(self, other: "Network", share: float = 1.0) -> None:
        """Move each parameter `share` of the way to `other`'s, as a target network follows the one that learns.

        Examples
        --------
        >>> net = rv.Network(2, [rv.Dense(1)], parameters=[3, 4, 0])
        >>> target = net.copy()
        >>> net.set_flat_parameters([5, 6, 2])
        >>> target.blend(net, 0.5)
        >>> target.flat_parameters()
        array([4., 5., 1.], dtype=float32)
        """
        check_number("share", share, at_least=0, at_most=1)
        if other.architecture is not self.architecture and other._signature() != self._signature():
            raise ValueError(f"Only networks of one shape and dtype can blend: {self!r} and {other!r} differ.")
        if share == 1:
            self.storage[...] = other.storage
        else:
            self.storage += share * (other.storage - self.storage)

    def freeze(self, *layers: int, frozen: bool = True) -> None:
        """Keep training from changing the layers with these numbers; or let it again, with `frozen=False`.

        Examples
        --------
        >>> net = rv.Network(2, [rv.Dense(4, "tanh"), rv.Dense(1)])
        >>> net.freeze(0)
        >>> [layer.frozen for layer in net.layers]
        [True, False]
        """
        changed = list(self.layers)
        for index in map(self._position, layers):
            changed[index] = changed[index].with_frozen(frozen)
        architecture = Architecture.shared(self.n_inputs, changed, self.dtype)
        if list(architecture.layout.placements.values()) != list(self.architecture.layout.placements.values()):
            raise ValueError("A layer of this network has been changed since the network was made.")
        self._adopt(architecture, self.storage, changed)

    def flat_parameters(self) -> Array:
        """A copy of all parameters as one vector: layer by layer, the weights, the biases and any scales."""
        return self.architecture.layout.pack(self.storage)

    def set_flat_parameters(self, values: ArrayLike) -> None:
        """The reverse of `flat_parameters`."""
        vector = as_numbers(values, "The parameters")
        if vector.shape != (self.n_parameters,):
            raise ValueError(
                f"The network has {self.n_parameters} parameters, but the values have shape {vector.shape}."
            )
        self.architecture.layout.unpack(vector, self.storage)

    # For the rest of the package

    @classmethod
    def holding(cls, architecture: Architecture, parameters: ArrayLike | None = None) -> Self:
        """A network of an architecture that is already built. By default its parameters are zero."""
        network = object.__new__(cls)
        network._adopt(architecture, architecture.layout.allocate(), architecture.layers)
        if parameters is not None:
            network.set_flat_parameters(parameters)
        return network

    def as_graph(self, x: Node) -> Node:
        """The network's outputs for `x`, in its dtype, with the present parameters as constants."""
        architecture = self.architecture

        def value(parameter: Param) -> Node:
            return building.constant(
                architecture.layout.view(self.storage, architecture.parameters[parameter.name]), x.dtype
            )

        if x.width != self.n_inputs:
            raise ValueError("The model's weights do not fit its inputs.")
        return architecture.build(x, declare=value).output

    def compiled(
        self, key: Hashable, outputs: Callable[[Architecture], Sequence[Node]],
        directions: Callable[[Architecture], Array] | None = None,
    ) -> CompiledGraph:  # fmt: skip
        """Some function of the inputs and the parameters, which is made on the first call with this `key`."""
        if key not in self._graphs:
            net = self.architecture
            self._graphs[key] = CompiledGraph(
                net.inputs, outputs(net), net.layout, self.storage, directions=directions and directions(net)
            )
        return self._graphs[key]

    def __copy__(self) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that make this network again."""
        return {
            "n_inputs": self.n_inputs,
            "layers": self.architecture.portable_layers,
            "dtype": self.dtype.name,
            "parameters": self.flat_parameters(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Network.__init__(self, **state)

    def __repr__(self) -> str:
        return f"Network({self.n_inputs}, {list(self.layers)}, dtype={self.dtype.name!r})"

    def _adopt(self, architecture: Architecture, storage: Array, layers: Sequence[Layer]) -> None:
        self.architecture, self._layers = architecture, tuple(layers)
        self._n_inputs, self._n_outputs = architecture.inputs.width, architecture.model.output.width
        #: All parameters, padded as the architecture's layout says.
        self.storage = storage
        self._graphs: dict[Hashable, CompiledGraph] = {}
        self._predict = self.compiled("predict", lambda net: [net.model.output]).__call__

    @cached_property
    def _predict_with_jacobian(self) -> Callable[..., Any]:
        """A bound method, which is quicker to call than the graph itself. Freezing layers leaves it valid."""
        return self.compiled(
            "both", input_derivatives.outputs_and_jacobian, input_derivatives.jacobian_directions
        ).__call__

    def _position(self, layer: int) -> int:
        if not (isinstance(layer, int | np.integer) and -len(self.layers) <= layer < len(self.layers)):
            raise ValueError(f"There is no layer {layer!r}: the network has {len(self.layers)}, numbered from 0.")
        return int(layer) % len(self.layers)

    def _affine_arrays(self) -> list[dict[str, Array]]:
        leaves = self.architecture.model.leaves
        return [self.architecture.arrays(leaf, self.storage) for leaf in leaves if leaf.pre_activation]

    def _signature(self) -> object:
        placements = self.architecture.layout.placements
        return self.dtype, [(node.name, node.rows, node.width, place) for node, place in placements.items()]


def _largest(net: Architecture) -> list[Node]:
    (z, activation), *others = net.model.heads
    return [building.argmax(z if isinstance(activation, Softmax) and not others else net.model.output)]

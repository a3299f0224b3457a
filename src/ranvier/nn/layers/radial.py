"""Radial-basis units."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import final

from ranvier.arguments import check_count, look_up
from ranvier.ir import ops
from ranvier.ir.expr import Expr
from ranvier.nn.layers.base import Layer, Weights


def _gaussian(squared_distance: Expr) -> Expr:
    return ops.exp(-0.5 * squared_distance)


def _matern(squared_distance: Expr) -> Expr:
    # The square root has no derivative at a centre, though the unit has two, so those are declared.
    r = ops.sqrt(5 * ops.maximum(ops.stop_gradient(squared_distance), 0))
    decay = ops.exp(-r)
    slope = ops.with_slope(-5 / 6 * (1 + r) * decay, squared_distance, 25 / 12 * decay)
    return ops.with_slope((1 + r + r * r / 3) * decay, squared_distance, slope)


_KERNELS = {"gaussian": _gaussian, "matern": _matern}


@final
@dataclass(frozen=True)
class RadialBasis(Layer):
    """Units that respond to the input's distance from their centres: 1 at the centre, and 0 far from it.

    The parameters are `centers`, of shape (inputs, units), and `scales`, of shape (inputs,). The distance d is the
    length of `(x - center) * scales`, so each scale is the inverse of a length scale. Centres start evenly at random
    between -1 and 1, and scales at 1.

    Distances come from a matrix product, which loses digits where inputs are far from zero. Centre the inputs, and use
    float64 if large weights follow the layer.

    Parameters
    ----------
    units : int
    kernel : {"gaussian", "matern"}, default="gaussian"
        exp(-d² / 2); or Matérn 5/2, (1 + r + r² / 3) exp(-r) with r = √5 d, which suits rougher functions. Matérn
        units have exact first and second derivatives, and no higher ones.
    frozen : bool, default=False
        Whether training leaves the centres and the scales as they are.

    References
    ----------
    Broomhead and Lowe, "Multivariable Functional Interpolation and Adaptive Networks", 1988.

    Examples
    --------
    >>> net = rv.Network(1, [rv.RadialBasis(2)])
    >>> net.named_parameters()["0.centers"][:] = [[0, 1]]
    >>> net.predict([0]).round(2)
    array([[1.  , 0.61]], dtype=float32)
    """

    units: int
    kernel: str = "gaussian"
    _: KW_ONLY
    frozen: bool = False

    def __post_init__(self) -> None:
        vars(self)["units"] = check_count("units", self.units)
        look_up("kernel", self.kernel, _KERNELS)
        vars(self)["kernel"] = self.kernel.lower()

    def parameters(self, n_inputs: int) -> Mapping[str, Weights]:
        centers = Weights((n_inputs, self.units), lambda random, shape: random.uniform(-1, 1, shape), regularized=False)
        return {"centers": centers, "scales": Weights((n_inputs,), 1.0)}

    def formula(self, x: Expr, centers: Expr, scales: Expr) -> Expr:
        precisions = scales * scales
        to_centers = (-2 * precisions * x) @ centers + precisions @ (centers * centers)
        return _KERNELS[self.kernel](ops.row_sum(precisions * x * x) + to_centers)

"""Losses. Each is one formula of an output and its target; a row's loss is the sum over its outputs."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, ClassVar, TypeAlias, final

import numpy as np

from ranvier.arguments import check_number, look_up, name_of, refuse_class
from ranvier.arrays import Array
from ranvier.ir import ops
from ranvier.ir.calculus import gradient
from ranvier.ir.expr import Expr, lift, variable
from ranvier.ir.formula import Formula, traced_once
from ranvier.nn.activations import Activation, Exp, Sigmoid, Softmax

LossLike: TypeAlias = "str | Loss | Callable[..., Any] | Sequence[LossLike]"


@dataclass(frozen=True)
class Loss(ABC):
    """The base of all losses. For one of your own, subclass it and write `formula`.

    A row's loss is the sum over its outputs, and a batch's loss is the mean over its rows.

    Examples
    --------
    >>> class Quartic(rv.losses.Loss):
    ...     def formula(self, output, target):
    ...         return (output - target) ** 4
    >>> rv.Trainer(rv.Network(1, [rv.Dense(1)], parameters=[0, 0]), Quartic()).evaluate([[0.0]], [2.0])
    16.0
    """

    #: The last layer's activation, for a loss that is fused with it. `formula` then gets the raw scores.
    link: ClassVar[type[Activation] | None] = None
    #: The smallest and the largest valid target.
    targets: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    @abstractmethod
    def formula(self, output: Expr, target: Expr) -> Expr:
        """The loss of each output in one row. Add a third argument to read the row's inputs too."""

    @property
    @traced_once
    def as_formula(self) -> Formula:
        """The formula as plain data, over `output`, `target` and, if it takes them, `inputs`."""
        return _trace(self.formula)

    @traced_once
    def of_scores(self, activation: Activation) -> Formula:
        """The formula composed with the last layer's activation, over that layer's pre-activation `z`."""
        z = variable("z")
        if self.link is None:
            return Formula.of(*self.as_formula.substitute(output=activation.formula(z)))
        if not isinstance(activation, self.link):
            raise ValueError(
                f"{self!r} needs a last layer with the activation {self.link.__name__.lower()!r}, "
                f"but this network ends in {activation!r}. Change the activation or the loss."
            )
        return Formula.of(
            *self.as_formula.substitute(output=activation.slope * z if isinstance(activation, Sigmoid) else z)
        )

    def of_arrays(self, output: Array, target: Array) -> Array:
        """`formula` for each value of two arrays, in float64."""
        with np.errstate(all="ignore"):  # the branch that `where` leaves may take the logarithm of zero
            return np.asarray(self.formula(*(np.asarray(each, float) for each in (output, target))))  # type: ignore[arg-type]

    def target_width(self, outputs: int) -> int | None:
        """The columns of targets for that many outputs; or None for any number, where the formula picks its own."""
        formula = self.as_formula
        return outputs if formula.is_elementwise and "target" in formula.variables else None


@final
class SquaredError(Loss):
    """`(output - target)² / 2`, whose derivative is plain `output - target`. Named "squared_error".

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1)], parameters=[0, 0])
    >>> rv.Trainer(net, rv.losses.SquaredError()).evaluate([[0.0]], [3.0])
    4.5
    """

    def formula(self, output: Expr, target: Expr) -> Expr:
        error = output - target
        return ops.with_slope(0.5 * error * error, error, error)


@final
class AbsoluteError(Loss):
    """`|output - target|`, which the median minimises. Named "absolute_error".

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1)], parameters=[0, 0])
    >>> rv.Trainer(net, rv.losses.AbsoluteError()).evaluate([[0.0]], [3.0])
    3.0
    """

    def formula(self, output: Expr, target: Expr) -> Expr:
        return abs(output - target)


@final
@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error near the target, and linear further out. Named "huber".

    Parameters
    ----------
    delta : float, default=1
        The size of the error at which one turns into the other.

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1)], parameters=[0, 0])
    >>> rv.Trainer(net, rv.losses.Huber(1)).evaluate([[0.0]], [3.0])
    2.5
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        check_number("Huber's delta", self.delta, above=0)

    def formula(self, output: Expr, target: Expr) -> Expr:
        size = abs(output - target)
        return ops.where(size < self.delta, 0.5 * size * size, self.delta * (size - 0.5 * self.delta))


@final
@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which a quantile of the target minimises. Named "quantile".

    Parameters
    ----------
    quantile : float or sequence of float, default=0.5
        Between 0 and 1: one level for all outputs, or one for each.

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1)], parameters=[0, 0])
    >>> rv.Trainer(net, rv.losses.Quantile(0.75)).evaluate([[0.0]], [2.0])
    1.5
    """

    quantile: float | tuple[float, ...] = 0.5

    def __post_init__(self) -> None:
        levels = [check_number("A quantile", q, above=0, below=1) for q in np.ravel(self.quantile).tolist()]
        if not levels:
            raise ValueError("quantile is empty. Give one level for all outputs, or one for each.")
        object.__setattr__(self, "quantile", tuple(levels) if np.ndim(self.quantile) else levels[0])

    def formula(self, output: Expr, target: Expr) -> Expr:
        level, miss = lift(self.quantile), target - output
        return miss * ops.where(miss > 0, level, level - 1)


@final
class Poisson(Loss):
    """Half the Poisson deviance, for counts. The last activation must be "exp". Named "poisson".

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1, "exp")], parameters=[0, 0])
    >>> round(rv.Trainer(net, rv.losses.Poisson()).evaluate([[0.0]], [2.0]), 4)
    0.3863
    """

    link = Exp
    targets = (0, np.inf)

    def formula(self, output: Expr, target: Expr) -> Expr:
        return ops.exp(output) - target + ops.where(target > 0, target * (ops.log(target) - output), 0)


@final
class Gamma(Loss):
    """Half the gamma deviance, for positive amounts whose spread is in proportion to their mean. Named "gamma".

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1, "exp")], parameters=[0, 0])
    >>> round(rv.Trainer(net, "gamma").evaluate([[0.0]], [2.0]), 4)
    0.3069
    """

    link = Exp
    targets = (float(np.finfo(np.float32).tiny), np.inf)

    def formula(self, output: Expr, target: Expr) -> Expr:
        log_ratio = ops.log(target) - output
        return ops.expm1(log_ratio) - log_ratio


@final
@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the Tweedie deviance, for amounts that are often exactly zero, as insurance claims are. Named "tweedie".

    Parameters
    ----------
    power : float, default=1.5
        The variance grows as the mean to this power. It lies between Poisson's 1 and gamma's 2.

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1, "exp")], parameters=[0, 0])
    >>> round(rv.Trainer(net, rv.losses.Tweedie(1.5)).evaluate([[0.0]], [4.0]), 4)
    2.0
    """

    link = Exp
    targets = (0, np.inf)
    power: float = 1.5

    def __post_init__(self) -> None:
        check_number("Tweedie's power", self.power, above=1, below=2)

    def formula(self, output: Expr, target: Expr) -> Expr:
        a, b = 1 - self.power, 2 - self.power
        perfect = ops.where(target > 0, ops.exp(b * ops.log(target)) / (a * b), 0)
        return ops.exp(b * output) / b - target * ops.exp(a * output) / a + perfect


@final
class BinaryLogLoss(Loss):
    """Cross-entropy with each output as a yes-or-no question. Named "binary_log_loss", or "log_loss".

    The last activation must be "sigmoid". The two are computed together, so the loss cannot overflow.

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(1, "sigmoid")], parameters=[0, 0])
    >>> round(rv.Trainer(net, rv.losses.BinaryLogLoss()).evaluate([[0.0]], [1]), 4)
    0.6931
    """

    link = Sigmoid
    targets = (0, 1)

    def formula(self, output: Expr, target: Expr) -> Expr:
        # softplus(output) - target * output, ordered so that the large terms cancel first.
        loss = ops.maximum(output, 0) - target * output + ops.log1p(ops.exp(-abs(output)))
        return ops.with_slope(loss, output, ops.sigmoid(output) - target)


@final
class MulticlassLogLoss(Loss):
    """Cross-entropy over exclusive classes. Named "multiclass_log_loss", or "log_loss".

    The last activation must be "softmax". Targets are class numbers of shape (rows,), or probabilities of shape
    (rows, classes).

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(3, "softmax")], parameters=np.zeros(6))
    >>> round(rv.Trainer(net, rv.losses.MulticlassLogLoss()).evaluate([[0.0]], [2]), 4)
    1.0986
    """

    link = Softmax
    targets = (0, 1)

    def formula(self, output: Expr, target: Expr) -> Expr:
        return -target * ops.log_softmax(output)


@final
class GaussianLikelihood(Loss):
    """The negative log-likelihood of a normal distribution whose spread the network learns too. Named "gaussian".

    The network has two outputs for each target, side by side: the mean, and the logarithm of the standard deviation.

    Examples
    --------
    >>> net = rv.Network(1, [rv.Dense(2)], parameters=[0, 0, 0, 0])
    >>> round(rv.Trainer(net, "gaussian").evaluate([[0.0]], [1.0]), 4)
    1.4189
    """

    def formula(self, output: Expr, target: Expr) -> Expr:
        mean, log_std = output[0::2], output[1::2]
        standardised = (target - mean) * ops.exp(-log_std)
        return 0.5 * standardised * standardised + log_std + 0.5 * math.log(2 * math.pi)

    def target_width(self, outputs: int) -> int:
        if outputs % 2:
            raise ValueError(f"The Gaussian likelihood needs two outputs for each target, but there are {outputs}.")
        return outputs // 2


@final
@dataclass(frozen=True)
class PerHead(Loss):
    """A loss for each head: each branch of a network's last `Parallel` layer. A plain list means the same.

    `Y` has the heads' targets side by side, or is a tuple with an array for each head, in which a vector of integers
    gives a softmax head's classes.

    Parameters
    ----------
    losses : list of str, Loss or callable
    weights : list of float, optional
        What each head's loss is multiplied by. By default 1.

    Examples
    --------
    >>> net = rv.Network(2, [rv.Parallel([rv.Dense(3, "softmax"), rv.Dense(1)])], seed=0)
    >>> trainer = rv.Trainer(net, rv.losses.PerHead(["log_loss", "huber"], weights=[1, 0.5]))
    >>> history = trainer.fit([[0, 1], [1, 0]], ([2, 0], [0.5, -0.5]), epochs=3)
    """

    losses: tuple[Any, ...]
    weights: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        weights = tuple(check_number("A head's weight", weight, at_least=0) for weight in self.weights)
        if not isinstance(self.losses, list | tuple) or len(weights) not in (0, len(self.losses)):
            raise ValueError("PerHead takes a list of losses, and as many weights or none.")
        vars(self).update(losses=tuple(self.losses), weights=weights or (1.0,) * len(self.losses))

    def formula(self, output: Expr, target: Expr) -> Expr:
        raise TypeError("PerHead has a formula for each head, so it cannot be one head's loss.")


@final
@dataclass(frozen=True)
class Custom(Loss):
    """The user's own function of `(output, target)` or `(output, target, inputs)`, traced into data."""

    traced: Formula = field(repr=False)
    name: str = "custom"

    @property
    def as_formula(self) -> Formula:
        return self.traced

    def formula(self, output: Expr, target: Expr) -> Expr:
        return self.traced.substitute(output=output, target=target)[0]

    @property
    def is_flat(self) -> bool:
        output = variable("output")
        return self.traced.is_elementwise and gradient(self.formula(output, variable("target")), output).is_constant(0)


NAMED: dict[str, Loss] = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "quantile": Quantile(),
    "poisson": Poisson(),
    "gamma": Gamma(),
    "tweedie": Tweedie(),
    "binary_log_loss": BinaryLogLoss(),
    "multiclass_log_loss": MulticlassLogLoss(),
}


def get(loss: LossLike, activations: Sequence[Activation] = (), others: Mapping[str, Loss] = {}) -> Loss:
    """The loss for a name, an instance, your own formula, or a list with one of these for each head.

    Parameters
    ----------
    loss : str, Loss, callable or list of these
    activations : list of Activation, optional
        Each head's last activation. "log_loss" and "cross_entropy" are binary after a sigmoid, or else multiclass.
    others : dict, optional
        Further losses, by name.

    Examples
    --------
    >>> rv.losses.get("log_loss", [rv.activations.sigmoid])
    BinaryLogLoss()
    """
    if isinstance(loss, list | tuple):
        loss = PerHead(tuple(loss))
    if isinstance(loss, PerHead):
        pairs = zip_longest(loss.losses, activations[: len(loss.losses)], fillvalue=Softmax())
        return PerHead(tuple(get(each, [activation]) for each, activation in pairs), loss.weights)
    refuse_class(loss)
    if callable(loss):
        return Custom(_trace(loss), name_of(loss))
    log_loss = BinaryLogLoss() if activations and isinstance(activations[0], Sigmoid) else MulticlassLogLoss()
    named = {**NAMED, "gaussian": GaussianLikelihood(), **others, "log_loss": log_loss, "cross_entropy": log_loss}
    found = loss if isinstance(loss, Loss) else look_up("loss", loss, named)
    # A loss with a link is fused with one activation, so each head needs its own.
    return get([loss] * len(activations), activations) if found.link and len(activations) > 1 else found


def _trace(function: Callable[..., Any]) -> Formula:
    names = ["output", "target"]
    with suppress(TypeError, ValueError):  # not every callable has a signature
        third = list(inspect.signature(function).parameters.values())[2:3]
        names += ["inputs" for each in third if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD]
    return Formula.checked(function(*map(variable, names)))

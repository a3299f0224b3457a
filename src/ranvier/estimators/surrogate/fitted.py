"""A fitted surrogate: one immutable value."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ranvier.arrays import Floats
from ranvier.data.reading import Reading
from ranvier.estimators.immutable import Immutable
from ranvier.estimators.surrogate.layered import LastLayer
from ranvier.estimators.surrogate.mixture import Mixture
from ranvier.nn.network import Network
from ranvier.training.history import History


@dataclass(frozen=True, eq=False)
class FittedSurrogate(Immutable):
    reading: Reading
    target_names: tuple[str, ...]
    is_vector: bool
    #: From inputs to outputs, each less its centre. The centres stay outside, so that an offset of 1e9 cannot drown a
    #: signal of 1.
    network: Network
    input_center: Floats
    output_center: Floats
    input_min: Floats
    input_max: Floats
    solver: Literal["evidence", "lm", "lbfgs"]
    history: History
    training_error: Floats
    validation_error: Floats
    relative_error: Floats
    #: Files of format version 1 have none.
    uncertainty: Mixture | LastLayer | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs = {each.shape for each in (self.input_center, self.input_min, self.input_max)}
        outputs = self.output_center.shape
        if (inputs | {(len(self.reading.used),)}, outputs) != ({(self.network.n_inputs,)}, (self.network.n_outputs,)):
            raise ValueError("The network does not fit the inputs or the outputs.")

    def known_uncertainty(self) -> Mixture | LastLayer:
        if self.uncertainty is None:
            raise ValueError("This model was saved by a release without error bars. Fit it again to get them.")
        return self.uncertainty

    def survives_float32(self) -> bool:
        """Whether rounding would stay well below the model's own error. Dense layers have no weights that cancel."""
        if not isinstance(self.uncertainty, Mixture):
            return True
        inputs, network = self.uncertainty.sampled_inputs(), self.network
        with np.errstate(all="ignore"):
            single = Network(network.n_inputs, network.layers, parameters=network.flat_parameters())
            rounding = (single.predict(inputs) - network.predict(inputs)).std(axis=0)
        return bool((rounding <= np.maximum(self.validation_error / 3, 1e-5 * self.uncertainty.output_spread)).all())

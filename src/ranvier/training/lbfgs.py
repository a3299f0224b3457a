"""L-BFGS: SciPy's L-BFGS-B on the engine's loss and gradient."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, final

import numpy as np

from ranvier.engine.buffers import Array
from ranvier.engine.data import Data
from ranvier.formulas.arguments import check_count, check_number
from ranvier.training.divergence import UNDEFINED, data_advice, is_sound
from ranvier.training.objective import Objective, Solver
from ranvier.training.run import Run

if TYPE_CHECKING:
    from ranvier.training.trainer import Trainer


@final
@dataclass(frozen=True)
class LBFGS(Solver):
    """A quasi-Newton method, which suits small sets and smooth activations. Each `fit` learns the curvature anew.

    Besides the usual reasons, `history.stopped_by` can be "max_evaluations", or "line_search" when no step
    lowers the loss any more.

    Args:
        tolerance: It has converged when no entry of the gradient is larger than this,
        min_change: or when an iteration lowers the loss by less than this, relative to the loss if that is above 1.
        memory: The number of past iterations that the curvature is estimated from.
        max_evaluations: Stop after the iteration that takes the passes over the data beyond this number.
    """

    tolerance: float = 1e-5
    min_change: float = 1e7 * math.ulp(1)
    memory: int = 10
    max_evaluations: int = 15_000

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance, at_least=0)
        check_number("min_change", self.min_change, at_least=0)
        check_count("memory", self.memory)
        check_count("max_evaluations", self.max_evaluations)

    def minimize(self, trainer: "Trainer", data: Data, run: Run) -> None:
        import scipy.optimize  # slow, and only solvers need it

        from ranvier.training.blas import one_thread

        if any(layer.dropout for layer in trainer.network.layers):
            raise ValueError("L-BFGS needs the same loss at every pass, so it cannot train with dropout.")
        if run.is_over:
            return
        search = _Search(trainer, data, run)
        options = {
            "gtol": self.tolerance, "ftol": self.min_change, "maxcor": self.memory,
            "maxfun": self.max_evaluations, "maxiter": math.inf,
        }  # fmt: skip
        try:
            with one_thread():
                result = scipy.optimize.minimize(
                    search.evaluate, search.accepted, method="L-BFGS-B", jac=True,
                    callback=search.accept, options=options,
                )  # fmt: skip
        finally:
            trainer.network.set_flat_parameters(search.accepted)
        if not run.is_outdated:
            run.stop({0: "converged", 1: "max_evaluations"}.get(result.status, "line_search"))


class _Search:
    """The two functions that SciPy calls."""

    def __init__(self, trainer: "Trainer", data: Data, run: Run) -> None:
        self._trainer, self._data, self._run = trainer, data, run
        method = trainer.method()._replace(clip_norm=None)
        self._objective = Objective(trainer.network, method, data, trainer.n_threads)
        self._last: tuple[float, float, Array] | None = None
        #: Where the last iteration ended. In a line search, the network holds a trial point.
        self.accepted = trainer.network.flat_parameters().astype(np.float64)

    def evaluate(self, point: Array) -> tuple[float, Array]:
        network = self._trainer.network
        with np.errstate(over="ignore"):
            network.set_flat_parameters(point)
        loss, penalty, gradient = self._objective.evaluate()
        gradient = network.pack(gradient).astype(np.float64, copy=False)
        if math.isfinite(loss + penalty) and is_sound(gradient, []):
            self._last = loss, penalty, gradient
            return loss + penalty, gradient
        if self._last is None:
            advice = data_advice(self._data) or UNDEFINED
            raise ValueError(f"L-BFGS cannot start, as the loss or its gradient is not finite: {advice}.")
        # SciPy cannot step back from infinity. A higher loss on a rising slope makes it try a shorter step.
        loss, penalty, gradient = self._last
        return 2 * abs(loss + penalty) + 1, -gradient

    def accept(self, intermediate_result: Any) -> None:
        assert self._last is not None
        trainer = self._trainer
        self.accepted = intermediate_result.x.copy()
        trainer.state.progress["step"] += 1
        trainer.model.storage[...] = trainer.network.storage
        self._run.record(np.array([self._last[:2]]))
        reached = trainer.network.storage.copy()
        self._run.call_back()
        if not np.array_equal(reached, trainer.network.storage):  # SciPy must start again from a callback's edit
            self.accepted = trainer.network.flat_parameters()
            trainer.revision += 1
        if self._run.is_over:
            raise StopIteration

"""Divergence, in scikit-learn's words and then in the names of its parameters."""

from ranvier.training.divergence import DivergenceError


class MLPDivergenceError(DivergenceError):
    def __str__(self) -> str:
        where = "in this batch" if self.epoch is None else f"by epoch {self.epoch}"
        return (
            "Solver produced non-finite parameter weights. The input data may contain large values and need to "
            f"be preprocessed.\nTraining diverged {where}: the weights grow without bound.\n"
            f"Lower learning_rate_init (now {self.learning_rate:g}) or {self.data_advice or 'scale the data'}."
        )

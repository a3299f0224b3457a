"""Divergence, in scikit-learn's words and then in the names of its parameters."""

from ranvier.estimators.mlp.validation import Examples
from ranvier.training.divergence import DivergenceError, data_advice
from ranvier.training.trainer import Trainer

#: Gradient steps reach weights of this many times the targets' size only by feeding on their own growth.
_RUNAWAY = 1e12


class MLPDivergenceError(DivergenceError):
    def __str__(self) -> str:
        where = "in this batch" if self.epoch is None else f"by epoch {self.epoch}"
        return (
            "Solver produced non-finite parameter weights. The input data may contain large values and need to "
            f"be preprocessed.\nTraining diverged {where}: the weights grow without bound.\n"
            f"Lower learning_rate_init (now {self.learning_rate:g}) or {self.data_advice or 'scale the data'}."
        )


def refuse_runaway(trainer: Trainer, examples: Examples) -> None:
    """The no-improvement rule can end a diverging fit before anything overflows. That is no model either."""
    storage, targets = trainer.network.storage, examples.targets
    size = max(float(storage.max()), -float(storage.min()))
    if size > _RUNAWAY and size > _RUNAWAY * max(float(targets.max()), -float(targets.min())):
        advice = data_advice(trainer.examples(examples.X, targets))
        raise DivergenceError(len(trainer.history), trainer.learning_rate, advice)

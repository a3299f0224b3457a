"""A trainer as the plain data from which the C back end prints one step."""

from typing import Any

from ranvier.backends.c.learning import PlainTrainer
from ranvier.compiler.data import Form
from ranvier.ir.graph import DType
from ranvier.nn.architecture import Architecture
from ranvier.nn.layers.dense import Lookup
from ranvier.nn.network import Network
from ranvier.nn.optimizers import SGD, Optimizer
from ranvier.training.settings import check_trainable
from ranvier.training.trainer import Trainer


def plain_trainer(model: Any, dtype: DType) -> PlainTrainer:
    """A bare network learns by the squared error and plain gradient descent."""
    if not isinstance(model, Network | Trainer):
        raise ValueError(
            f"learn=True takes a Network or a Trainer, not a {type(model).__name__}. "
            "For an MLP, pass rv.Trainer(model.network_, loss, optimizer), and scale its inputs yourself."
        )
    trainer = model if isinstance(model, Trainer) else Trainer(model, optimizer=SGD(), seed=0)
    network, objective, state = trainer.network, trainer.setup.objective, trainer.state.optimizer
    own = network.architecture
    refusals = {
        f"{type(trainer.optimizer).__name__}, which needs the whole set at once": (
            not isinstance(trainer.optimizer, Optimizer) or trainer.optimizer.needs_whole_set
        ),
        "a ranking loss, which needs a whole query": objective.is_ranking,
        "a loss that indexes its targets, whose number is then unknown": objective.target_width is None,
        "dropout": own.has_dropout,
        "Lookup(sparse=True)": any(isinstance(x.layer, Lookup) and x.layer.sparse for x in own.model.leaves),
    }
    for what in filter(refusals.get, refusals):
        raise ValueError(f"learn=True cannot export {what}.")
    check_trainable(network, trainer.setup.settings)
    architecture, width = Architecture(network.n_inputs, own.portable_layers, dtype), objective.target_width or 1
    form = Form((("inputs", dtype, network.n_inputs), ("targets", dtype, width)))
    step = objective.step(architecture, form, is_guarded=True)
    arrays = {
        parameter: [own.layout.view(flat, own.parameters[name]) for flat in (network.storage, *state.slots)]
        for name, parameter in architecture.parameters.items()
    }
    return PlainTrainer(
        architecture.inputs, architecture.model.output, step.loss, width, step.gradients, arrays, trainer.setup.method,
        trainer.learning_rate, trainer.steps, int(state.progress["epoch"][0]),
        f"the loss {type(trainer.loss).__name__} and the rule {type(trainer.optimizer).__name__}",
    )  # fmt: skip

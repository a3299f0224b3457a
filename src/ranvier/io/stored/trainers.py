"""Trainers in a model file."""

from typing import Any

from ranvier.io.stored import hints
from ranvier.io.stored.networks import check_vectors
from ranvier.nn.network import Network
from ranvier.training.early_stopping import Best
from ranvier.training.history import History
from ranvier.training.state import TrainingState
from ranvier.training.trainer import Trainer


def rebuild(**state: Any) -> Trainer:
    network, settings, best = state["network"], state["settings"], state["best"]
    if not isinstance(network, Network):
        raise ValueError("A trainer needs a network.")
    if len(state["slots"]) != len(getattr(settings["optimizer"], "initial_state", ())):
        raise ValueError("The optimizer's state does not fit the optimizer.")
    vectors = [*state["slots"], *(state["shown_and_last"] or ()), *([best["network"]] if best else [])]
    vectors += [] if settings["average"] is None else [state["average"]]
    check_vectors(vectors, network.n_parameters, network.dtype)
    hints.check_fields(History, state["history"])
    hints.check_fields(Best, {name: value for name, value in (best or {}).items() if name != "network"})
    trainer = Trainer.__new__(Trainer)
    trainer.__setstate__(state)
    return trainer


def check_attributes(trainer: Trainer) -> None:
    hints.check_fields(TrainingState, {"schedule_memory": trainer.schedule_memory})

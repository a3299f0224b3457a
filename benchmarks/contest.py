"""Runs every contestant on one workload."""

from importlib import import_module

from benchmarks.timing import on_cores
from ranvier.engine.machine import cpu_allowance

PEERS = {"scikit-learn": "scikit_learn", "PyTorch": "pytorch", "JAX": "jax_scan", "FANN": "fann"}
PREDICTING_PEERS = {"ONNX Runtime": "onnx_runtime"}


def contest(workload, seconds, time_prediction=False, peers=PEERS, more_turns=0):
    """Each contestant's best `Result`. A peer gets the better of one core and all; Ranvier gets its defaults.

    Ranvier and the fastest peers take `more_turns` in alternation, so that a shared machine's bad spell cannot decide.
    """
    from benchmarks import ours

    cores, results = cpu_allowance(), {}

    def take_turn(name, cores, function, *first):
        if result := on_cores(cores, function, *first, workload, seconds, time_prediction):
            results[name] = result.best_with(results.get(name, result))

    for _ in range(1 + more_turns):
        take_turn("Trainer", cores, ours.run_trainer)
        take_turn("estimator", cores, ours.run_estimator)
        for name in peers:
            for count in sorted({1, cores}):
                take_turn(name, count, _run_peer, (PEERS | PREDICTING_PEERS)[name])
        peers = {
            fastest(results, speed) for speed in ("rows_per_second", "predicted_per_second")[: 1 + time_prediction]
        }
    return results


def fastest(results, speed="rows_per_second"):
    """The name of the fastest peer."""
    return max(results.keys() & (PEERS | PREDICTING_PEERS), key=lambda name: getattr(results[name], speed))


def _run_peer(module, *arguments):
    return import_module(f"benchmarks.peers.{module}").run(*arguments)

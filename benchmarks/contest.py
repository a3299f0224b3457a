"""Runs every contestant on one workload."""

from importlib import import_module

from benchmarks.timing import on_cores
from ranvier.engine.machine import cpu_allowance

PEERS = {"scikit-learn": "scikit_learn", "PyTorch": "pytorch", "JAX": "jax_scan", "FANN": "fann"}


def contest(workload, seconds, time_prediction=False, peers=PEERS):
    """Each contestant's `Result`. A peer gets the better of one core and all; Ranvier gets its defaults."""
    from benchmarks import ours

    cores, arguments = cpu_allowance(), (workload, seconds, time_prediction)
    results = {"Trainer": on_cores(cores, ours.run_trainer, *arguments)}
    results["estimator"] = on_cores(cores, ours.run_estimator, *arguments)
    for name in peers:
        tries = [on_cores(count, _run_peer, PEERS[name], *arguments) for count in sorted({1, cores})]
        if tries[0] is not None:
            predicted = max(each.predicted_per_second for each in tries) if time_prediction else None
            results[name] = max(tries)._replace(predicted_per_second=predicted)
    return {name: result for name, result in results.items() if result is not None}


def _run_peer(module, *arguments):
    return import_module(f"benchmarks.peers.{module}").run(*arguments)

"""Training and prediction on randomly drawn cases, worst ratio first. Arguments: a seed, and how many cases."""

import sys

import numpy as np

from benchmarks.contest import PEERS, contest
from benchmarks.timing import describe_machine, geometric_mean, print_table
from benchmarks.workloads import Workload

ACTIVATIONS = ["identity", "relu", "leaky_relu", "sigmoid", "tanh", "elu", "selu", "gelu", "silu", "mish", "softplus"]
LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "binary_log_loss", "multiclass_log_loss"]
OPTIMIZERS = ["adam", "sgd", "momentum", "rmsprop"]
#: A case is drawn again if one epoch would keep the slower peers for long, or a whole batch fill memory.
MAX_FLOPS, MAX_STEPS, MAX_VALUES = 2e10, 1_500, 1e8
SECONDS = 0.15


def draw(random):
    def between(low, high):
        return round(np.exp(random.uniform(np.log(low), np.log(high))))

    # The network's size is drawn first and kept, so that the limits above do not weed out wide and deep ones.
    widest, hidden_layers = between(3, 2048), random.integers(8)
    for _ in range(200):
        rows = between(100, 5e6)
        loss, is_sparse = str(random.choice(LOSSES)), random.random() < 0.1
        hidden = [between(max(3, widest / 4), widest) for _ in range(hidden_layers)]
        inputs = between(1_000, 20_000) if is_sparse else between(3, widest)
        outputs = between(3, 50) if loss == "multiclass_log_loss" or random.random() < 0.3 else 1
        workload = Workload(
            (inputs, *hidden, outputs),
            batch_size=rows if random.random() < 0.15 else between(1, min(rows, 4096)),
            rows=rows,
            activation=str(random.choice(ACTIVATIONS)),
            optimizer=str(random.choice(OPTIMIZERS)),
            dtype=str(random.choice(["float32", "float64"])),
            loss_name=loss,
            dropout=0.1 if hidden and random.random() < 0.25 else 0.0,
            sparse_values=between(5, 50) if is_sparse else None,
        )
        steps = rows / workload.batch_size
        flops = rows * workload.flops_per_row + steps * 100 * np.dot(workload.widths[:-1], workload.widths[1:])
        values = rows * (sum(workload.widths[1:]) + (workload.sparse_values or inputs))
        if flops <= MAX_FLOPS and steps <= MAX_STEPS and values <= MAX_VALUES:
            return workload
    return draw(random)


def describe(workload):
    extras = ["dropout"] * bool(workload.dropout) + ["sparse"] * bool(workload.sparse_values)
    return ", ".join([workload.activation, workload.loss, workload.optimizer, workload.dtype, *extras])


def main(seed, count):
    print(f"{describe_machine()}. {count} cases from seed {seed}. Ratios to the fastest peer.\n")
    random, rows = np.random.default_rng(seed), []
    for _ in range(count):
        workload = draw(random)
        results = contest(workload, SECONDS, time_prediction=True, peers=[peer for peer in PEERS if peer != "FANN"])
        ours, estimator = results.pop("Trainer"), results.pop("estimator", None)
        if not ours.error_after < ours.error_before:
            print(f"Ranvier's error did not fall on {workload}", file=sys.stderr)
        trainer = max(results, key=lambda name: results[name].rows_per_second)
        fit, predict = (results[trainer].rows_per_second, max(each.predicted_per_second for each in results.values()))
        ratios = [ours.rows_per_second / fit, ours.predicted_per_second / predict]
        ratios += (
            [estimator.rows_per_second / fit, estimator.predicted_per_second / predict] if estimator else [None] * 2
        )
        rows.append([workload.name, workload.batch_size, workload.rows, describe(workload), trainer, *ratios])
        print(*rows[-1], file=sys.stderr, flush=True)
    rows.sort(key=lambda row: row[5])
    columns = [[ratio for ratio in column if ratio] or [np.nan] for column in list(zip(*rows, strict=True))[5:]]
    rows += [
        [name, *[None] * 4, *map(summary, columns)]
        for name, summary in (("geometric mean", geometric_mean), ("worst", min))
    ]
    print_table(
        ["Layers", "Batch", "Rows", "Settings", "Fastest peer", "Trainer", "Network.predict", "MLP fit", "MLP predict"],
        rows,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or (2, 30)))

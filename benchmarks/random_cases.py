"""Training and prediction on randomly drawn networks."""

from functools import partial

import numpy as np

from benchmarks.contest import Contest, Runner, ours_on, peers_on, training_for
from benchmarks.data import between
from benchmarks.peers import scikit_learn
from benchmarks.timing import run_parts, summary
from benchmarks.workloads import Workload

ACTIVATIONS = [*scikit_learn.ACTIVATIONS, "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus"]
LOSSES = [*scikit_learn.LOSSES, "absolute_error", "huber", "quantile"]
OPTIMIZERS = [*scikit_learn.OPTIMIZERS, "rmsprop"]
LAYERS = ("LayerNorm", "Residual", "Parallel", "Lookup")
#: Cases take these in rotation. scikit-learn can express an "MLP", and a layer's case has that layer.
KINDS = ("MLP", "LayerNorm", "any", "Residual", "MLP", "Parallel", "any", "Lookup")
#: A case is drawn again if one epoch would keep the slower peers for long, or a whole batch fill memory.
MAX_FLOPS, MAX_STEPS, MAX_VALUES = 2e10, 1_500, 1e8
SECONDS, COLUMNS = 0.08, ("Trainer", "MLP fit", "Network.predict", "MLP predict")


def draw(random, kind):
    def size(low, high):
        return between(low, high, random.random())

    # The network's size is drawn first and kept, so that the limits above do not weed out wide and deep ones.
    widest, depth, is_mlp = size(3, 2048), int(random.integers(2 * (kind in LAYERS), 8)), kind == "MLP"
    norm, residual, parallel, lookup = (
        layer == kind or bool(not is_mlp and depth > 1 and random.random() < 0.15) for layer in LAYERS
    )
    for _ in range(200):
        rows, is_sparse = size(100, 5e6), not lookup and random.random() < 0.1
        loss = str(random.choice(scikit_learn.LOSSES if is_mlp else LOSSES))
        hidden = [size(max(3, widest / 4), widest) for _ in range(depth)]
        inputs = size(1_000, 20_000) if is_sparse else size(3, widest)
        outputs = size(3, 50) if loss == "multiclass_log_loss" or random.random() < 0.3 else 1
        workload = Workload(
            (inputs, *(hidden[:1] * depth if residual else hidden), outputs),
            batch_size=rows if random.random() < 0.15 else size(1, min(rows, 4096)),
            rows=rows,
            activation=str(random.choice(scikit_learn.ACTIVATIONS if is_mlp else ACTIVATIONS)),
            optimizer=str(random.choice(scikit_learn.OPTIMIZERS if is_mlp else OPTIMIZERS)),
            dtype=str(random.choice(["float32", "float64"])),
            loss_name=loss,
            dropout=0.1 if hidden and not is_mlp and random.random() < 0.25 else 0.0,
            sparse_values=size(5, 50) if is_sparse else None,
            norm=norm,
            residual=residual,
            parallel=parallel,
            tables=lookup * size(1, min(inputs - 1, 20)),
            levels=lookup * size(2, min(rows, 2_000)),
        )
        steps, widths = rows / workload.batch_size, workload.widths
        weights = np.dot(widths[:-1], widths[1:]) + workload.tables * workload.levels * widths[1]
        values = rows * (sum(widths[1:]) + (workload.sparse_values or inputs) + workload.tables * widths[1])
        flops = rows * workload.flops_per_row + steps * 100 * weights
        if flops <= MAX_FLOPS and steps <= MAX_STEPS and values <= MAX_VALUES:
            return workload
    return draw(random, kind)


def describe(workload):
    extras = {
        "dropout": workload.dropout, "sparse": workload.sparse_values, "LayerNorm": workload.norm,
        "Residual": workload.residual, "Parallel": workload.parallel,
        f"Lookup of {workload.tables} × {workload.levels}": workload.tables,
    }  # fmt: skip
    settings = workload.activation, workload.loss, workload.optimizer, workload.dtype, *filter(extras.get, extras)
    row = {"Layers": workload.name, "Batch": workload.batch_size, "Rows": workload.rows}
    return row | {"Settings": ", ".join(settings)}


def compare(workload, turns):
    ours = {"Trainer": ours_on(workload), "MLP": ours_on(workload, as_estimator=True)}
    contest = Contest(ours, peers_on(workload, "ONNX Runtime", "JAX", "PyTorch", "scikit-learn"))
    contest.run(training_for(SECONDS), turns, times_every_peer=False)
    # A quantile lies off the targets by design, so its squared error may rise.
    has_learned = workload.loss == "quantile" or contest.ask(Runner.error_left)["Trainer"] < 1
    remark = "" if has_learned else "; Ranvier's error did not fall"
    ratios, fastest = [*map(contest.ratio, ours)], contest.fastest
    contest.run(partial(Runner.seconds_to_predict, seconds=SECONDS / 2), turns, times_every_peer=False)
    row = describe(workload) | {"Fastest peers": f"{fastest}, {contest.fastest}{remark}"}
    return row | dict(zip(COLUMNS, [*ratios, *map(contest.ratio, ours)], strict=True))


def random_cases(seed=1, count=16, first=0, turns=5):
    """Median ratios to the fastest peer, with their quartiles."""
    rows = []
    for number in range(first, first + count):
        rows.append(compare(draw(np.random.default_rng([seed, number]), KINDS[number % len(KINDS)]), turns))
        yield rows[-1]
    yield from (summary(rows, COLUMNS), summary(rows, COLUMNS, "worst", min))


if __name__ == "__main__":
    run_parts(random_cases)

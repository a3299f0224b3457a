"""`precision="bfloat16"`: its speed beside float32 and the fastest peer, and its test error beside float32's."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from benchmarks.contest import Contest, ours_on, peers_on, training_for
from benchmarks.data import as_matrices, plain_tables, tabular
from benchmarks.timing import ratio, run_parts
from benchmarks.workloads import WORKLOADS
from ranvier.backends.cpu.vector.builder import Builder, Target
from ranvier.backends.dispatch import backend

PRECISIONS = {"float32": None, "bfloat16": "bfloat16"}
#: Wide enough that the products between hidden layers are in bfloat16, however few columns a table has.
MODEL = {"hidden_layer_sizes": (128, 128, 128), "batch_size": 256, "early_stopping": True, "scoring": "loss"}


def speed():
    """Thousands of rows a second, and bfloat16's ratios."""
    if not backend().target.has_bfloat16:
        yield "Not measured: this processor lacks AVX-512 BF16."
        return
    for workload in map(WORKLOADS.get, ("medium", "mnist")):
        ours = {name: ours_on(workload, precision=each) for name, each in PRECISIONS.items()}
        contest = Contest(ours, peers_on(workload, "PyTorch", "JAX"))
        times = contest.run(training_for(0.3), turns=5)
        contest.require_learning()
        row = {"Layers": workload.name} | {name: workload.rows / times[name] / 1e3 for name in sorted(times)}
        yield row | {"To float32": ratio(times["float32"], times["bfloat16"]), "To peer": contest.ratio("bfloat16")}


def errors_on(has_classes, split, seeds):
    """The test error under each seed: a row for float32, and a row for bfloat16."""
    X, y, X_test, y_test = split
    X, X_test = (
        each.astype(np.float32) for each in as_matrices(X, X_test, make_pipeline(SimpleImputer(), StandardScaler()))
    )
    if not has_classes:
        y, y_test = ((part - y.mean()) / y.std() for part in (y, y_test))

    def error(precision, seed):
        model = (rv.MLPClassifier if has_classes else rv.MLPRegressor)(**MODEL, precision=precision, random_state=seed)
        return tabular().error(model.fit(X, y), X_test, y_test, has_classes)

    return np.array([[error(precision, seed) for seed in range(seeds)] for precision in PRECISIONS.values()])


def accuracy(seeds=10):
    """Test error as a geometric mean over seeds, which both precisions share. The change has its standard error."""
    if not backend().target.has_bfloat16:
        from tests.backends.test_bfloat16 import emulated  # which needs the `dev` extra

        Builder.multiply_add_pairs, Target.has_bfloat16 = emulated, True
        yield "This processor lacks AVX-512 BF16. That one instruction is emulated, on operands that round alike."
    logs = {name: np.log(errors_on(has_classes, split, seeds)) for name, has_classes, split in plain_tables()}
    logs["geometric mean"] = np.mean(list(logs.values()), axis=0)
    for name, (single, half) in logs.items():
        change = f"{np.expm1(np.mean(half - single)):+.2%} ± {np.std(half - single, ddof=1) / seeds**0.5:.2%}"
        yield {"Table": name, "float32": np.exp(single.mean()), "bfloat16": np.exp(half.mean()), "Change": change}


if __name__ == "__main__":
    run_parts(speed, accuracy)

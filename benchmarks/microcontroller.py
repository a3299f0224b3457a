"""Exported C on Cortex-M, beside emlearn; what the integer types cost on 13 public tables; and learning in C.

`cortex` needs arm-none-eabi-gcc with newlib, Unicorn and emlearn.
"""

from contextlib import chdir

import numpy as np
from sklearn import neural_network
from sklearn.datasets import make_classification
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ranvier as rv
from benchmarks.data import as_matrices, plain_tables, scratch
from benchmarks.timing import run_parts
from tests.io.export import test_learning
from tests.io.export.cortex import CORES, PREDICT, build, emulate
from tests.io.export.runners import run_integers
from tests.io.export.test_integers import UNDEFINED, extremes

EMLEARN = """#include "m.h"
int32_t entry(const float *x, float *y) { (void)y; return m_predict(x, 12); }"""


def cortex():
    """One 12-16-4 ReLU classifier. emlearn's network is given rows that are scaled already.

    The integer code must give the host's bits, also for extreme inputs, at which the host runs it under a sanitizer.
    """
    import emlearn

    X, y = make_classification(3000, 12, n_informative=8, n_classes=4, random_state=0)
    X = X * np.geomspace(0.1, 300, 12) + np.linspace(-50, 1000, 12)
    scaler = StandardScaler().fit(X[:2000])
    theirs = neural_network.MLPClassifier((16,), max_iter=300, random_state=0).fit(scaler.transform(X[:2000]), y[:2000])
    model, train, test, folder = make_pipeline(scaler, rv.from_sklearn(theirs)), X[:2000], X[2000:], scratch()
    for name in "int8", "int16", "float32", "emlearn":
        source, flags, x = PREDICT, [], test.astype(np.float32)
        if name == "emlearn":
            with chdir(folder):  # emlearn leaves its builds in the current folder
                emlearn.convert(theirs, method="loadable").save(file=str(folder / "m.h"), name="m")
            source, flags, x = EMLEARN, [f"-I{emlearn.includedir}"], scaler.transform(test).astype(np.float32)
        elif name == "float32":
            rv.export_c(model, folder / "m.h", dtype=name)
        else:
            x = rv.export_c(model, folder / "m.h", dtype=name, calibration=train).test_vectors(test)[0]
        row = {"Code": name}
        for core in CORES:
            image = build(folder, source, core, flags)
            classes, _, instructions, stack = emulate(image, core, x, 4)
            if x.dtype == np.int32:
                wild = np.vstack([x, extremes(x)]).astype(np.int32)
                on_host = run_integers(folder, wild, True, UNDEFINED)
                assert np.array_equal(np.column_stack(emulate(image, core, wild, 4)[:2]), np.column_stack(on_host))
            row[f"{core}: flash; instructions; stack"] = (
                f"{len(image.flash):,}; {np.median(instructions):,.0f}; {stack}"
            )
        yield row | {"Links soft float": image.has_float_routines, "Accuracy": f"{np.mean(classes == y[2000:]):.1%}"}


def tables():
    """The compiled code's score on the test rows, beside the model's. It is calibrated on the training rows."""
    for name, has_classes, (train, y_train, test, y_test) in plain_tables():
        kind = "Classifier" if has_classes else "Regressor"
        tabular = getattr(rv, f"Tabular{kind}")(hidden_layer_sizes=(32, 32), random_state=0, n_jobs=1)
        mlp = getattr(rv, f"MLP{kind}")(hidden_layer_sizes=(32,), max_iter=60, learning_rate_init=0.01, random_state=0)
        matrices = as_matrices(train, test, SimpleImputer(strategy="median"), text_first=True)
        cases = {"Tabular": (tabular, train, test), "MLP": (make_pipeline(StandardScaler(), mlp), *matrices)}
        row = {"Table": name, "Cost in": "points" if has_classes else "% of RMSE"}
        for label, (model, seen, unseen) in cases.items():
            exact = model.fit(seen, y_train).predict(unseen)
            for dtype in "int8", "int16":
                report = rv.export_c(model, scratch("m.h"), dtype=dtype, calibration=seen)
                classes, outputs = run_integers(scratch(), report.test_vectors(unseen)[0], has_classes, ["-O1"])
                if has_classes:
                    cost = np.mean(exact == y_test) - np.mean(model.classes_[classes] == y_test)
                else:
                    found = outputs[:, 0] / report.output_scale + report.output_offset
                    cost = np.linalg.norm(found - y_test) / np.linalg.norm(exact - y_test) - 1
                row[f"{label}, {dtype}"] = f"{100 * cost:+.3f}"
        yield row


def learn():
    """The largest difference from `Trainer.step` in any loss or output over 1,000 steps, and in the first weights."""
    data = test_learning.X, test_learning.Y
    for name, make in test_learning.TRAINERS.items():
        in_c, in_python = (
            test_learning.in_c(trainer := make(), *data, scratch()),
            test_learning.in_python(trainer, *data),
        )
        outputs, weights = (abs(ours - theirs).max() for ours, theirs in zip(in_c, in_python, strict=True))
        yield {"Trainer": name, "Type": trainer.network.dtype, "Losses and outputs": outputs, "Weights": weights}


if __name__ == "__main__":
    run_parts(cortex, tables, learn)

"""Whole jobs with one import changed."""

import json
from functools import partial
from time import sleep

from joblib import Parallel, delayed
from sklearn import datasets, neural_network
from sklearn.model_selection import GridSearchCV

import ranvier as rv
from benchmarks.data import scratch
from benchmarks.timing import python, ratio, run_parts, side_by_side, timed
from benchmarks.workloads import Workload

LIBRARIES = {"scikit-learn": neural_network, "Ranvier": rv}
ARCHITECTURES = [(width,) * depth for depth in (1, 2, 3) for width in (16, 32, 64, 128)]
TEXT = Workload((50_000, 100, 10), 200, 20_000, dtype="float64", sparse_values=50)


def compare(name, X, y, kind="MLPClassifier", turns=5, **options):
    models = {key: getattr(library, kind)(random_state=0, **options) for key, library in LIBRARIES.items()}
    # They do not take turns call by call: after scikit-learn's turn, its BLAS threads spin on every core for a while.
    ours, theirs = (side_by_side({key: partial(models[key].fit, X, y)}, turns)[key] for key in reversed(LIBRARIES))
    sleep(0.3)
    return {"Job": name, "scikit-learn": 1e3 * theirs, "Ranvier": 1e3 * ours, "Ratio": ratio(theirs, ours)} | {
        "Iterations": " / ".join(str(model.n_iter_) for model in models.values()),
        "Final loss": " / ".join(f"{model.loss_:.4g}" for model in models.values()),
    }


def fits(turns=5):
    """Milliseconds for a whole fit in float64, with default settings but for those named."""
    fit, digits = partial(compare, turns=turns), datasets.load_digits(return_X_y=True)
    yield fit("iris", *datasets.load_iris(return_X_y=True))
    yield fit("digits", *digits)
    yield fit("diabetes", *datasets.load_diabetes(return_X_y=True), "MLPRegressor")
    yield fit("digits, early stopping", *digits, early_stopping=True)
    yield fit("digits, sgd", *digits, solver="sgd")
    yield fit("digits, lbfgs", *digits, solver="lbfgs")


def sparse():
    """Milliseconds for a one-epoch fit on 20,000 sparse rows of 50,000 columns, with 50 values a row."""
    yield compare("text", *TEXT.data(), turns=1, max_iter=1)


def search_once(library, n_jobs):
    """The seconds that joblib's workers take to start, those of the search, and its best score."""
    X, y = datasets.load_digits(return_X_y=True)
    model = LIBRARIES[library].MLPClassifier(random_state=0)
    start = timed(Parallel(n_jobs), [delayed(exec)("import sklearn.model_selection")] * n_jobs)
    grid = GridSearchCV(model, {"hidden_layer_sizes": ARCHITECTURES}, cv=3, n_jobs=n_jobs)
    return json.dumps([start, timed(grid.fit, X, y), grid.best_score_])


def search(jobs=("1", "2", "4")):
    """Seconds for a 3-fold search over 12 architectures on digits, in a new process with an empty code cache."""
    for n_jobs in jobs:
        code = "from benchmarks.scikit_learn import search_once; print(search_once({!r}, {}))"
        afresh = partial(python, "-c", RANVIER_CACHE=str(scratch(n_jobs)), PYTHONWARNINGS="ignore")
        runs = [json.loads(afresh(code.format(library, n_jobs))) for library in LIBRARIES]
        starts, (theirs, ours), scores = zip(*runs, strict=True)
        yield {"n_jobs": n_jobs, "scikit-learn": theirs, "Ranvier": ours, "Ratio": theirs / ours} | {
            "Workers' start": starts[1],
            "Ratio with the start": (starts[0] + theirs) / (starts[1] + ours),
            "Best score": " / ".join(f"{score:.4f}" for score in scores),
        }


if __name__ == "__main__":
    run_parts(fits, sparse, search)

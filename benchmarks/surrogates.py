"""SurrogateRegressor against scikit-learn's Gaussian process.

An error is the root mean square on 2,000 new points, as a share of the output's standard deviation. A ratio is that of
the medians over three seeds. Means of ratios are geometric, and count each as at least 0.1. The peer's errors are kept
in the temporary folder, since they cost most of the time. "gradients" needs SMT.
"""

import warnings
from pathlib import Path
from tempfile import gettempdir

import numpy as np
from joblib import Memory
from scipy.optimize import minimize as descend
from scipy.stats import gmean, norm, qmc
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import ranvier as rv
from benchmarks.surrogate_functions import FIELDS, FUNCTIONS, OTHERS, STANDARD
from benchmarks.timing import run_parts, summarised, timed

SEEDS, FEW, TEST_POINTS = range(3), (30, 60, 120), 2000
#: The functions, the numbers of samples, the noise and the seeds of each comparison.
GROUPS = {
    "few": [(STANDARD, FEW)],
    "others": [(OTHERS, FEW)],
    "noise": [(STANDARD, FEW, 0.01), (STANDARD, FEW, 0.1)],
    "many": [(STANDARD, [300]), (["piston", "rosenbrock", "reaction rate"], [2000], 0.0, [0])],
    "field": [(FIELDS, [300], 0.0, [0])],
}
cached = Memory(Path(gettempdir(), "ranvier-surrogates"), verbose=0).cache


def sample(name, rows, seed, noise=0.0):
    """A Latin hypercube. The noise is a share of each output's standard deviation."""
    function, box = FUNCTIONS[name]
    X = qmc.scale(qmc.LatinHypercube(len(box), rng=seed).random(rows), *box.T)
    y = function(*X.T)
    return X, y + noise * y.std(axis=0) * np.random.default_rng(seed).normal(size=y.shape)


def error(predict, name):
    X, y = sample(name, TEST_POINTS, 100)
    return np.sqrt(np.mean((predict(X).reshape(y.shape) - y) ** 2) / y.var(axis=0).mean())


def ours(X, y, **arguments):
    return rv.SurrogateRegressor(random_state=0).fit(X, y, **arguments)


def peer(X, y):
    """With a length scale for each input, and fitted noise. The best of three starts, since one often fails."""

    def start(length):
        kernel = ConstantKernel(1, (1e-2, 1e5)) * RBF([length] * X.shape[1], (1e-2, 1e3)) + WhiteKernel(1e-3, (1e-9, 1))
        return make_pipeline(MinMaxScaler(), GaussianProcessRegressor(kernel, normalize_y=True)).fit(X, y)

    with warnings.catch_warnings(action="ignore"):
        return max(map(start, (0.3, 1, 3)), key=lambda model: model[-1].log_marginal_likelihood_value_)


@cached
def peer_error(name, rows, seed, noise):
    return error(peer(*sample(name, rows, seed, noise)).predict, name)


def compare(names, sizes, noise=0.0, seeds=SEEDS):
    """Bands and reported errors are judged on new samples, which have the noise too."""
    ratios, covered, reported = [], [], []
    yield f"With {noise:.0%} noise and {len(seeds)} seed(s):"
    for name in names:
        (X, y), row = sample(name, TEST_POINTS, 100, noise), {"Function": name}
        for rows in sizes:
            models = [ours(*sample(name, rows, seed, noise)) for seed in seeds]
            theirs = np.median([peer_error(name, rows, seed, noise) for seed in seeds])
            ratios.append(np.median([error(model.predict, name) for model in models]) / theirs)
            row[f"{rows} samples"] = ratios[-1]
            for model in models:
                mean, std = model.predict(X, return_std=True)
                covered.append(np.mean(abs(mean - y) < 1.96 * std))
                reported.append(np.sqrt(np.mean(model.validation_error_**2) / np.mean((mean - y) ** 2)))
        yield row
    yield {
        "Mean": gmean(np.maximum(ratios, 0.1)),
        "Worst": max(ratios),
        "95% bands cover": f"{np.mean(covered):.1%}",
    } | {"`validation_error_` within 3x of the true error": f"{np.mean(abs(np.log(reported)) < np.log(3)):.0%}"}


def errors(groups=tuple(GROUPS)):
    """Error over the Gaussian process's."""
    for group in groups:
        for arguments in GROUPS[group]:
            yield from compare(*arguments)


def time():
    """Seconds for a whole fit, timed once on each standard function."""
    ours(*sample("piston", 30, 0))  # compiles
    for rows in (*FEW, 300):
        own, theirs = np.transpose([[timed(fit, *sample(name, rows, 0)) for fit in (ours, peer)] for name in STANDARD])
        row = {"Samples": rows, "Median seconds": np.median(own), "The peer's": np.median(theirs)}
        yield row | {"Median ratio": np.median(own / theirs), "Worst": max(own / theirs)}


def with_gradients(name, seed):
    """By the complex step, which is exact."""
    X, y = sample(name, 30, seed)
    return X, y, np.column_stack([FUNCTIONS[name][0](*(X + 1e-20j * e).T).imag * 1e20 for e in np.eye(X.shape[1])])


@cached
def genn_error(name, seed):
    from smt.surrogate_models import GENN

    # These did best of five settings that were tried, the defaults among them.
    model = GENN(print_global=False, lambd=1e-3, alpha=0.01, num_iterations=5000, seed=seed)
    model.load_data(*with_gradients(name, seed))
    model.train()
    return error(model.predict_values, name)


def gradients():
    """Errors at 30 samples."""
    for name in ("borehole", "wing weight", "piston"):
        data = [with_gradients(name, seed) for seed in SEEDS]
        found = [[error(ours(X, y, jacobian=given).predict, name) for given in (None, J)] for X, y, J in data]
        (alone, both), theirs = np.median(found, axis=0), np.median([genn_error(name, seed) for seed in SEEDS])
        yield {"Function": name, "Values alone": alone, "With gradients": both, "GENN, with gradients": theirs}


@summarised("Ratio of errors")
def explore(seeds=5):
    """20 samples and one batch of 30 suggestions, over 50 of a Latin hypercube."""
    for name in STANDARD:
        (function, box), found = FUNCTIONS[name], []
        for seed in range(seeds):
            X, y = sample(name, 20, seed)
            X = np.vstack([X, ours(X, y).suggest(30, box)])
            found.append([error(ours(*data).predict, name) for data in ((X, function(*X.T)), sample(name, 50, seed))])
        yield {"Function": name, "Ratio of errors": np.divide(*np.median(found, axis=0))}


def peer_suggestion(X, y, random):
    """Expected improvement: the best of 5,000 random points, polished by L-BFGS-B."""
    model = peer(X, y)

    def loss(points):
        mean, std = model.predict(np.atleast_2d(points), return_std=True)
        z = (y.min() - mean) / std
        return -std * (z * norm.cdf(z) + norm.pdf(z))

    pool = random.random((5000, X.shape[1]))
    return descend(lambda x: loss(x)[0], pool[loss(pool).argmin()], bounds=[(0, 1)] * X.shape[1]).x


def least_found(suggest, seed):
    (function, _), (X, y), random = FUNCTIONS["hartmann"], sample("hartmann", 20, seed), np.random.default_rng(seed)
    for _ in range(30):
        X = np.vstack([X, suggest(X, y, random)])
        y = function(*X.T)
    return y.min()


@cached
def peer_least_found(seed):
    return least_found(peer_suggestion, seed)


def minimize(seeds=10):
    """Hartmann-6, whose least value is -3.322: the least of 20 samples and 30 suggestions, one by one."""

    def suggest(X, y, random):
        return rv.SurrogateRegressor(random_state=random).fit(X, y).suggest(1, FUNCTIONS["hartmann"][1], "minimize")

    own, theirs = np.transpose([[least_found(suggest, seed), peer_least_found(seed)] for seed in range(seeds)])
    for statistic in (np.median, np.mean):
        yield {"Of the seeds": statistic.__name__, "Ranvier": statistic(own), "Gaussian process": statistic(theirs)}


if __name__ == "__main__":
    run_parts(errors, time, gradients, explore, minimize)

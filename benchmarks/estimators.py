"""The tabular, surrogate, ranking and preference estimators on randomly drawn cases, from few rows to many.

Ranvier's time is that of the whole call, with its defaults and all cores. Compiling is left out for everyone. The peers
do the same work or less: docs/benchmarks.md has the method.
"""

import math
from functools import partial
from itertools import islice
from time import perf_counter

import numpy as np
import pandas as pd
import polars as pl

import ranvier as rv
from benchmarks.data import level_names, scratch
from benchmarks.estimator_cases import LOSSES, draw, most_bins
from benchmarks.peers import boosting, jax_scan, numpy_bradley_terry, numpy_lm, tabular_jax
from benchmarks.peers.onnx_runtime import session_for
from benchmarks.timing import in_turns, on_cores, ratio, run_parts, seconds_per_call, side_by_side, summary, timed
from benchmarks.workloads import plain_network
from ranvier.machine import cpu_allowance

CALLS = ("fit", "predict one", "predict many", "explain")
PREDICTED_ROWS, ONNX_ROWS, EXPLAINED_ROWS = 20_000, 1024, 1000
#: CatBoost grows this many of its default 1,000 trees, on up to this many rows.
TREES, TREE_ROWS = 50, 3000


def reader(case):
    """A function from a table to its numbers as a matrix, and a list of its other columns."""
    count = case.X.shape[1] - len(case.levels)
    if not case.levels:
        return lambda X: (X if isinstance(X, np.ndarray) else X.to_numpy(), [])
    if isinstance(case.X, pl.DataFrame):
        return lambda X: (X[:, :count].to_numpy(), X.get_columns()[count:])
    names = list(case.X)[count:]
    return lambda X: (X.iloc[:, :count].to_numpy(), [X[name] for name in names])


def jax_reader(case):
    """A function from a table to the numbers and codes of `tabular_jax`."""
    read, known = reader(case), [(pd.Index(texts), pl.Enum(texts)) for texts in map(level_names, case.levels)]

    def codes_of(column, index, enum):
        if isinstance(column, pl.Series):
            return column.cast(enum).to_physical().to_numpy()
        return column.array.codes if column.dtype == "category" else index.get_indexer(column)

    def both(X):
        numbers, others = read(X)
        codes = [codes_of(column, *each) for column, each in zip(others, known, strict=True)]
        return numbers.astype(np.float32), np.array(codes, np.int32).reshape(-1, len(X)).T

    return both


def time_jax(plan, case, cores):
    """From three rounds of one member, after one that compiles, with perfect scaling over the cores."""

    def start():
        return tabular_jax.Ensemble(plan, *jax_reader(case)(case.X), case.y, case.queries)

    ends, losses = zip(*((perf_counter(), loss) for _, loss in islice(start().rounds(0), 4)), strict=True)
    assert np.isfinite(losses).all()
    return timed(start) + np.median(np.diff(ends)) * plan["rounds"] * math.ceil(plan["members"] / cores)


def time_lm(widths, X, y, iterations):
    layers, done = numpy_lm.layers_of(plain_network(widths, "tanh", dtype="float64")), []
    seconds = seconds_per_call(lambda: done.append(len([*islice(numpy_lm.iterate_bayesian(layers, X, y), iterations)])))
    return seconds * iterations / done[0]


def fitting_peers(case, plan):
    """Timers for the work of a fitted model."""
    model, parts = case.model, []
    if isinstance(model, rv.SurrogateRegressor):
        rows = slice(round(model.validation_fraction * len(case.y)), None)
        widths = [model.network_.n_inputs, *(layer.units for layer in model.network_.layers)]
        work = widths, np.asarray(case.X)[rows], case.y[rows], model.n_iter_
        return {("NumPy", cores): partial(on_cores, cores, time_lm, *work) for cores in {1, cpu_allowance()}}
    if plan:
        parts.append(partial(time_jax, plan, case._replace(model=None), cpu_allowance()))
    if isinstance(model, rv.PreferenceModel):
        parts.append(
            partial(seconds_per_call, partial(numpy_bradley_terry.fit, *case.additive_features(), model.pairs_))
        )
    return {("JAX" if plan else "NumPy", 1): lambda: sum(on_cores(1, part) for part in parts)}


def onnx_predictor(case, content, threads):
    session, read = session_for(content, threads), reader(case)
    names, output = {each.name for each in session.get_inputs()}, [session.get_outputs()[-1].name]
    places = {} if names == {"X"} else {name: at for at, name in enumerate(case.X.columns) if name in names}

    def predict(X):
        numbers, others = read(X)
        columns = [*numbers.T, *(column.to_numpy() for column in others)] if places else None
        feed = {name: columns[at][:, None] for name, at in places.items()} or {"X": numbers}
        if len(X) <= ONNX_ROWS:
            return session.run(output, feed)[0]
        pieces = ({k: v[at : at + ONNX_ROWS] for k, v in feed.items()} for at in range(0, len(X), ONNX_ROWS))
        return np.concatenate([session.run(output, piece)[0] for piece in pieces])

    return predict


def jax_predictor(case, plan):
    model = case.model
    if isinstance(model, rv.SurrogateRegressor):
        (parameters, forward), read = jax_scan.copy_of(model.network_), reader(case)
        jitted = jax_scan.jax.jit(lambda x: forward(parameters, x - model.input_center_) + model.output_center_)
        return lambda X: np.asarray(jitted(read(X)[0]))
    # A utility's additive part is left out if it has networks, and is a network without hidden layers if not.
    members, read = sum(len(network.layers) > 1 for network in model.networks_), jax_reader(case)
    if not members:
        plan = {"loss": "listwise", "outputs": 1, "hidden": (), "bins": most_bins(model.fitted_.encoding)}
    peer = tabular_jax.Ensemble(plan, *read(case.X), case.y, case.queries)
    peer.members = [peer.first_weights(np.random.default_rng(seed)) for seed in range(members or 1)]
    predict = peer.predictor()
    return lambda X: predict(*read(X))


def predictors(case, plan):
    rv.export_onnx(case.model, path := scratch("model.onnx"))
    calls = {("ONNX Runtime", n): onnx_predictor(case, path.read_bytes(), n) for n in {1, cpu_allowance()}}
    ours = getattr(case.model, "predict_proba" if isinstance(case.model, rv.TabularClassifier) else "predict")
    np.testing.assert_allclose(calls["ONNX Runtime", 1](case.X[:9]).ravel(), ours(case.X[:9]).ravel(), atol=1e-3)
    return {"ours": ours, ("JAX", 0): jax_predictor(case, plan)} | calls


def shap_timer(case):
    """CatBoost's time for its default 1,000 trees, on the line through its times for one and for `TREES`."""
    numbers, others = reader(case)(case.X[:TREE_ROWS])
    X = pd.DataFrame(numbers).rename(columns=str).assign(**{each.name: each.to_list() for each in others})
    many = boosting.model_for(X, isinstance(case.model, rv.TabularClassifier), iterations=TREES)
    (one := many.fit(X, case.y.ravel()[:TREE_ROWS]).copy()).shrink(1)

    def seconds():
        least, most = (timed(boosting.shap_values, model, X[:EXPLAINED_ROWS]) for model in (one, many))
        return least + (most - least) * 999 / (TREES - 1)

    return seconds


def compare(case, turns):
    """For each call, the times of "ours" and of the peers, which are given by name and cores."""
    plan = case.fit_and_plan()
    yield "fit", in_turns({"ours": partial(seconds_per_call, case.fit)} | fitting_peers(case, plan), turns)
    calls = predictors(case, plan)
    for name, X in (("predict one", case.X[:1]), ("predict many", case.X[:PREDICTED_ROWS])):
        yield name, side_by_side({key: partial(call, X) for key, call in calls.items()}, turns, 0.02)
    if hasattr(case.model, "explain"):
        case.model.explain(case.X[:1])
        ours = partial(seconds_per_call, partial(case.model.explain, case.X[:EXPLAINED_ROWS]))
        yield "explain", in_turns({"ours": ours, ("CatBoost", 0): shap_timer(case)}, turns)


def estimators(seed=1, count=3, turns=3, names=tuple(LOSSES)):
    """Median ratios to the fastest peer, with their quartiles. A table is rows × numeric + categorical columns."""
    rows = []
    for name in names:
        for index in range(count):
            random = np.random.default_rng([seed, list(LOSSES).index(name), index])
            case, ratios, ours, peers = draw(name, random, (index + random.random()) / count), {}, [], []
            for call, times in compare(case, turns):
                ours.append(times.pop("ours"))
                peers.append(min(times, key=times.get)[0])
                ratios[call] = ratio(min(times.values()), ours[-1])
            rows.append({"Estimator": name, "Case": case.description} | dict.fromkeys(CALLS) | ratios)
            yield rows[-1] | {"Fastest peers": peers, "Ranvier, ms": [1e3 * each for each in ours]}
    yield "Geometric means, with the worst ratio in brackets."
    for name in (*names, "all"):
        chosen = [row for row in rows if name in (row["Estimator"], "all")]
        means, worst = summary(chosen, CALLS), summary(chosen, CALLS, statistic=min)
        yield {"Estimator": name} | {c: f"{means[c]:.2f} ({worst[c]:.2f})" if c in means else None for c in CALLS}


if __name__ == "__main__":
    run_parts(estimators)

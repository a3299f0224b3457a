"""The classic rules, precise fits and Jacobians against their peers."""

from functools import partial
from statistics import median
from time import perf_counter

import numpy as np

import ranvier as rv
from benchmarks.data import public
from benchmarks.peers import fann, numpy_lm
from benchmarks.timing import Median, on_cores, ratio, run_parts, side_by_side, timed
from benchmarks.workloads import plain_network
from ranvier.machine import cpu_allowance

ONLINE_ROWS, ONLINE_EPOCHS = 2000, 10


def with_best_peers(function):
    """Seconds for each contestant: Ranvier's with all cores, and each peer's better of one core and all."""
    one, every = (on_cores(cores, function) for cores in (1, cpu_allowance()))
    return {name: time if name.startswith("rv.") else min(time, one[name]) for name, time in every.items()}


def rmse(outputs, targets):
    return float(np.sqrt(np.mean((np.reshape(outputs, targets.shape) - targets) ** 2)))


def time_online(widths=(64, 32, 10), rate=0.5):
    from benchmarks.peers.jax_scan import copy_of, jax, optax, scanner

    random, net = np.random.default_rng(0), plain_network(widths, "sigmoid", "sigmoid")
    X = random.standard_normal((ONLINE_ROWS, 64), np.float32)
    Y = np.eye(10, dtype=np.float32)[(X @ random.standard_normal((64, 10))).argmax(axis=1)]
    trainer = rv.Trainer(net, optimizer=rv.SGD(rate), batch_size=1, shuffle=False)
    theirs, (start, forward) = fann.create(widths, fann.INCREMENTAL, rate), copy_of(net)
    scan, state = scanner(
        lambda weights, row: optax.l2_loss(forward(weights, row[0]), row[1]).sum(), start, optax.sgd(rate)
    )
    epoch, rows = jax.jit(lambda state, rows: scan(state, rows)[0]), jax.device_put((X, Y))

    def train_jax():
        nonlocal state
        for _ in range(ONLINE_EPOCHS):
            state = jax.block_until_ready(epoch(state, rows))

    train_fann = partial(fann.train, theirs, fann.training_data(X, Y), ONLINE_EPOCHS)
    times = side_by_side({"FANN": train_fann, "JAX": train_jax, "rv.Trainer": lambda: trainer.fit(X, Y, ONLINE_EPOCHS)})
    for outputs in (fann.predict(theirs, X), forward(state[0], X), net.predict(X)):
        assert rmse(outputs, Y) < 0.15, "a contestant did not learn"
    return times


def online():
    """Online backpropagation on 64-32-10, sigmoids, squared error, float32."""
    for name, seconds in (times := with_best_peers(time_online)).items():
        speed = {"Thousands of rows a second": ONLINE_ROWS * ONLINE_EPOCHS / seconds / 1e3}
        yield {"Contestant": name} | speed | {"Time over Ranvier's": ratio(seconds, times["rv.Trainer"])}


def rprop(epochs=300, seeds=5):
    """Batch Rprop with sigmoids, on FANN's sets and shapes, from weights within 0.1. Errors are means over seeds."""
    for name, hidden in (("thyroid", (16, 8)), ("mushroom", (32,))):
        train, test = (rv.read_fann_data(public("classic", "fann", f"{name}.{part}.gz")) for part in ("train", "test"))
        (X, Y), (X_test, Y_test) = (part.astype(np.float32) for part in train), test
        widths, data, runs = (X.shape[1], *hidden, Y.shape[1]), fann.training_data(X, Y), {"FANN": [], "Ranvier": []}
        for seed in range(seeds):
            fann.seed_weights(theirs := fann.create(widths, fann.RPROP), seed)
            net = plain_network(widths, "sigmoid", "sigmoid", seed, init=rv.initializers.Uniform(-0.1, 0.1))
            rv.Trainer(net.copy(), optimizer=rv.Rprop()).fit(X, Y, 1)  # compiles
            runs["FANN"].append((timed(fann.train, theirs, data, epochs), fann.predict(theirs, X_test)))
            seconds = timed(lambda net=net, X=X, Y=Y: rv.Trainer(net, optimizer=rv.Rprop()).fit(X, Y, epochs))
            runs["Ranvier"].append((seconds, net.predict(X_test)))
        times = {contestant: Median([seconds for seconds, _ in each]) for contestant, each in runs.items()}
        for contestant, each in runs.items():
            outputs = np.array([outputs for _, outputs in each])
            yield {"Set": name, "Layers": "-".join(map(str, widths)), "Contestant": contestant} | {
                "ms an epoch": 1e3 * times[contestant] / epochs,
                "Time over Ranvier's": ratio(times[contestant], times["Ranvier"]),
                "Test MSE": np.mean((outputs - Y_test) ** 2),
                "% misclassified": 100 * np.mean(outputs.argmax(axis=-1) != Y_test.argmax(axis=-1)),
            }


def time_precise_fit(seed, goal=1e-3, most_iterations=600):
    """From the same start, each contestant's seconds and iterations to the goal. Testing is not timed."""
    X, X_test = np.random.default_rng(seed).uniform(-1, 1, (2, 2000, 4))
    y, y_test = (np.sin(np.pi * x[0] * x[1]) + x[2] ** 2 * np.exp(x[3]) / 2 for x in (X.T, X_test.T))
    start = plain_network((4, 20, 20, 1), "tanh", seed=seed, dtype="float64")
    rv.Trainer(start.copy(), optimizer="lm").fit(X, y, 1)  # compiles

    def to_goal(train):
        """`train` calls back with a function that predicts, after each iteration, until that returns True."""
        errors, pauses = [], []

        def is_done(predict):
            paused = perf_counter()
            errors.append(rmse(predict(X_test), y_test))
            pauses.append(perf_counter() - paused)
            return errors[-1] <= goal or len(errors) == most_iterations

        return timed(train, is_done) - sum(pauses), len(errors), errors[-1] <= goal

    def peer(*damping):
        steps = numpy_lm.iterate(numpy_lm.layers_of(start), X, y, *damping)
        return lambda is_done: any(is_done(lambda X, now=now: numpy_lm.forward(now, X)[1]) for now in steps)

    def ours(is_done):
        trainer = rv.Trainer(start.copy(), optimizer="lm")
        trainer.fit(X, y, most_iterations, callbacks=lambda _: is_done(trainer.network.predict))

    peers = {"NumPy, MATLAB's damping": peer(), "NumPy, Ranvier's damping": peer(1e-3 * len(X), 1 / 3, 3)}
    return {name: to_goal(train) for name, train in (peers | {"Ranvier": ours}).items()}


def precise(seeds=3):
    """Levenberg-Marquardt to a test RMSE of 0.001, with 2,000 rows and 4-20-20-1 tanh, on one core."""
    runs = [on_cores(1, time_precise_fit, seed) for seed in range(seeds)]
    for name in runs[0]:
        seconds, iterations, reached = zip(*(run[name] for run in runs), strict=True)
        yield {"Contestant": name, "Seconds": median(seconds), "Iterations": median(iterations)} | {
            "Reached": f"{sum(reached)} of {seeds}",
            "Time over Ranvier's": ratio(Median(seconds), Median([run["Ranvier"][0] for run in runs])),
        }


def bayesian(seeds=10):
    """Test RMSE on a sine, from 40 rows with noise 0.1 and 1-40-1 tanh."""
    grid = np.linspace(-1, 1, 500)[:, None]
    for name in ("plain", "Bayesian"):
        errors = []
        for seed in range(seeds):
            random, net = (
                np.random.default_rng(100 + seed),
                plain_network((1, 40, 1), "tanh", seed=seed, dtype="float64"),
            )
            X = random.uniform(-1, 1, (40, 1))
            y = np.sin(np.pi * X) + 0.1 * random.normal(size=X.shape)
            rv.Trainer(net, optimizer=rv.LevenbergMarquardt(bayesian=name == "Bayesian")).fit(X, y, 200)
            errors.append(rmse(net.predict(grid), np.sin(np.pi * grid)))
        yield {"Levenberg-Marquardt": name, "Best": min(errors), "Median": median(errors), "Worst": max(errors)}


def time_jacobian():
    from benchmarks.peers.jax_scan import copy_of, jax

    X = np.random.default_rng(0).uniform(-1, 1, (40, 16))
    model = rv.SurrogateRegressor((64, 64), max_iter=1, random_state=0).fit(X, X.sum(axis=1))
    net, row, (parameters, forward) = model.network_, X[0], copy_of(model.network_)
    both, on_device = jax.jit(jax.value_and_grad(lambda row: forward(parameters, row)[0])), jax.device_put(row)
    np.testing.assert_allclose(both(row)[1], net.jacobian(row)[0, 0], atol=1e-12)
    calls = {
        "JAX, from and to NumPy": lambda: [np.asarray(part) for part in both(row)],
        "JAX, on its own arrays": lambda: both(on_device)[1].block_until_ready(),
        "rv.Network": lambda: net.predict_with_jacobian(row),
        "rv.SurrogateRegressor": lambda: model.value_and_jacobian(row),
    }
    return side_by_side(calls)


def jacobian():
    """One row's value and Jacobian on 16-64-64-1 tanh, float64. JAX is jitted."""
    for name, seconds in (times := with_best_peers(time_jacobian)).items():
        ratios = {f"Time over {each}'s": ratio(seconds, times[each]) for each in times if each.startswith("rv.")}
        yield {"Contestant": name, "µs": 1e6 * seconds} | ratios


if __name__ == "__main__":
    run_parts(online, rprop, precise, bayesian, jacobian)

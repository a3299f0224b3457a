"""Lang and Witbrock's two spirals, learned with Rprop by a network with shortcuts. Needs the plot extra."""

import numpy as np
from matplotlib import pyplot

import ranvier as rv


def spirals():
    """97 points on each of two spirals that wind three times around each other."""
    steps = np.arange(97)
    angles, radii = steps * np.pi / 16, 3 * (104 - steps) / 104
    points = np.column_stack([radii * np.sin(angles), radii * np.cos(angles)])
    return np.vstack([points, -points]), np.repeat([1, 0], 97)


def main():
    X, y = spirals()
    hidden = [rv.Dense(20, "tanh", shortcut=True, init="uniform") for _ in range(2)]
    net = rv.Network(2, [*hidden, rv.Dense(1, "sigmoid", shortcut=True)], seed=0)
    # All points are right long before the end. The rest of the run lets the penalty smooth the boundary.
    history = rv.Trainer(net, "log_loss", rv.Rprop(), l2=1e-4).fit(X, y, epochs=10_000)
    hits = (net.predict(X)[:, 0].round() == y).sum()
    print(f"{hits} of {len(y)} points are right after {len(history)} epochs and {history.seconds:.2f} s.")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
    rv.plot.learning_curves(history, ax=left)
    rv.plot.decision_surface(net, X, y, ax=right)
    figure.savefig("spirals.png")
    print("The picture is in spirals.png.")


if __name__ == "__main__":
    main()

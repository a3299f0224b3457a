"""XOR by backpropagation: one backward pass, number by number, and then the whole training."""

import numpy as np

import ranvier as rv

X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
Y = np.array([[0], [1], [1], [0]])


def new_trainer(seed):
    # Two hidden units can express XOR, but from many starts they settle in a local minimum. Four seldom do.
    net = rv.Network(2, [rv.Dense(4, "tanh"), rv.Dense(1, "sigmoid")], seed=seed, dtype="float64")
    return rv.Trainer(net, "squared_error", rv.SGD(0.2, momentum=0.9), batch_size=1, seed=seed)


def train(trainer):
    """Go on until no output is 0.1 or more from its target."""
    return trainer.fit(X, Y, epochs=2000, callbacks=rv.stopping.BitFail(X, Y, limit=0.1))


def main():
    trainer = new_trainer(seed=0)
    print(f"What the row {X[2]}, with the target {Y[2]}, would change:\n")
    print(trainer.inspect(X[2], Y[2]))

    history = train(trainer)
    print(f"\nAfter {len(history)} epochs:")
    for row, output in zip(X, trainer.network.predict(X), strict=True):
        print(f"  {row} -> {output[0]:.3f}")


if __name__ == "__main__":
    main()

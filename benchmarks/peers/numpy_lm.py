"""Levenberg-Marquardt as it is usually written in NumPy, for tanh layers and one output."""

import numpy as np
from scipy import linalg


def layers_of(network):
    return [(weights.copy(), biases.copy()) for weights, biases in zip(network.weights, network.biases, strict=True)]


def forward(layers, X):
    """The inputs of each layer, and the output."""
    activations = [X]
    for weights, biases in layers[:-1]:
        activations.append(np.tanh(activations[-1] @ weights + biases))
    return activations, (activations[-1] @ layers[-1][0] + layers[-1][1])[:, 0]


def jacobian(layers, activations):
    deltas, columns = np.ones((len(activations[0]), 1)), []
    for (weights, _), inputs in zip(layers[::-1], activations[::-1], strict=True):
        columns = [(inputs[:, :, None] * deltas[:, None, :]).reshape(len(inputs), -1), deltas, *columns]
        deltas = deltas @ weights.T * (1 - inputs**2)
    return np.hstack(columns)


def moved(layers, step):
    arrays = [array for layer in layers for array in layer]
    parts = np.split(step, np.cumsum([array.size for array in arrays])[:-1])
    arrays = [array + part.reshape(array.shape) for array, part in zip(arrays, parts, strict=True)]
    return list(zip(arrays[::2], arrays[1::2], strict=True))


def iterate(layers, X, y, damping=1e-3, decrease=0.1, increase=10):
    """Yield the layers, each a pair of weights and biases, after every successful step, with MATLAB's damping."""
    activations, output = forward(layers, X)
    while damping <= 1e10:
        J, errors = jacobian(layers, activations), output - y
        curvature, gradient = J.T @ J, J.T @ errors
        while damping <= 1e10:
            trial = moved(layers, -np.linalg.solve(curvature + damping * np.eye(len(gradient)), gradient))
            activations, output = forward(trial, X)
            if np.sum((output - y) ** 2) < errors @ errors:
                layers, damping = trial, damping * decrease
                yield layers
                break
            damping *= increase


def iterate_bayesian(layers, X, y):
    """The same with MacKay's penalty, Cholesky's factors and Ranvier's damping, but without its corrected steps."""
    (activations, output), damping, penalty = forward(layers, X), 1e-3 * len(X), 1e-6 * len(X)
    point = np.concatenate([array for layer in layers for array in layer], axis=None)
    identity = np.eye(len(point))
    while damping <= 1e10:
        J, errors = jacobian(layers, activations), output - y
        curvature = J.T @ J
        root = linalg.lapack.dtrtri(linalg.cholesky(curvature + penalty * identity, check_finite=False))[0]
        used = len(point) - penalty * np.vdot(root.T, root.T)
        penalty = np.clip(errors @ errors / max(len(X) - used, 1) * used / (point @ point), 1e-7, 1.2 * penalty)
        gradient, before = J.T @ errors + penalty * point, errors @ errors + penalty * point @ point
        while damping <= 1e10:
            factor = linalg.cho_factor(curvature + (penalty + damping) * identity, check_finite=False)
            step = -linalg.cho_solve(factor, gradient, check_finite=False)
            activations, output = forward(trial := moved(layers, step), X)
            if np.sum((output - y) ** 2) + penalty * np.sum((point + step) ** 2) < before:
                layers, point, damping = trial, point + step, damping / 3
                yield layers
                break
            damping *= 3

"""What only a graph can express: residual networks and a differential equation beside JAX, and `vjp` beside PyTorch."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

import ranvier as rv
from benchmarks.contest import Contest, ours_on, peers_on, training_for
from benchmarks.timing import run_parts, seconds_per_call
from benchmarks.workloads import Workload, plain_network

#: Inputs, the width of a block, its hidden units, the number of blocks, and the batch size.
RESIDUAL = [(16, 32, 64, 2, 64), (54, 64, 128, 4, 128), (54, 128, 256, 3, 256)]
SECONDS, EPOCHS, ODE_STEPS = 0.2, 3, 4000


@dataclass(frozen=True)
class Blocks(Workload):
    count: int = 1

    def hidden_layers(self):
        block = rv.Residual([rv.LayerNorm(), rv.Dense(self.widths[2], "relu"), rv.Dense(self.widths[1])])
        return [rv.Dense(self.widths[1]), *[block] * self.count, rv.LayerNorm()]


def decoder(rows):
    random, net = np.random.default_rng(0), plain_network((16, 256, 784), "relu", "sigmoid")
    return net, *(random.standard_normal((rows, width), np.float32) for width in (16, 784))


def our_vjp(rows):
    net, X, errors = decoder(rows)
    return lambda: float(net.vjp(X, errors)[0, 0])


def torch_vjp(rows):
    import torch

    net, X, errors = decoder(rows)
    (w0, w1), (b0, b1) = ([torch.tensor(each) for each in arrays] for arrays in (net.weights, net.biases))

    def vjp():
        x = torch.from_numpy(X).requires_grad_()
        outputs = torch.addmm(b1, torch.addmm(b0, x, w0).relu(), w1).sigmoid()
        return float(torch.autograd.grad(outputs, x, torch.from_numpy(errors))[0].numpy()[0, 0])

    return vjp


def oscillator():
    """u'' = -u on [0, 3], with u = t + t² × network, so that u(0) = 0 and u'(0) = 1. The solution is sin(t)."""
    return plain_network((1, 32, 32, 1), "tanh"), np.linspace(0, 3, 128, dtype=np.float32)[:, None]


def our_ode():
    def residual(output, target, t):
        u = t + t * t * output
        return (rv.ops.derivative(rv.ops.derivative(u, t), t) + u) ** 2

    def solve():
        net, t = oscillator()
        rv.Trainer(net, residual, batch_size=None).fit(t, None, ODE_STEPS)
        return float(abs(t + t * t * net.predict(t) - np.sin(t)).max())

    return solve


def jax_ode():
    from benchmarks.peers.jax_scan import copy_of, jax, optax, scanner

    net, t = oscillator()
    (parameters, forward), ones = copy_of(net), (np.ones_like(t),)

    def u(parameters, t):
        return t + t * t * forward(parameters, t)

    def loss(parameters, _, t):
        (value, _), (_, second) = jax.jvp(lambda t: jax.jvp(partial(u, parameters), (t,), ones), (t,), ones)
        return ((second + value) ** 2).mean()

    scan, start = scanner(loss, parameters, optax.adam(1e-3))
    return lambda: float(abs(u(scan(start, np.arange(ODE_STEPS), t)[0][0], t) - np.sin(t)).max())


def row_of(name, contest, unit=1e3):
    times = {"Ranvier, ms": unit * contest.times["ours"], "Peer, ms": unit * contest.times[contest.fastest]}
    return {"Job and peer": f"{name}, {contest.fastest}"} | times | {"Ratio": contest.ratio("ours")}


def residual(turns=7):
    """Three epochs of a residual network, given as its inputs, width, hidden units, blocks and batch size."""
    for *widths, count, batch_size in RESIDUAL:
        workload = Blocks((*widths, 10), batch_size, 20_480, count=count)
        contest = Contest({"ours": ours_on(workload, EPOCHS)}, peers_on(workload, "JAX"))
        contest.run(training_for(SECONDS), turns)
        contest.require_learning()
        yield row_of(f"Residual {(*widths, count, batch_size)}", contest, 1e3 * EPOCHS)


def derivatives(turns=7):
    """`vjp` on a 16-256-784 decoder, and a differential equation. Results are one derivative, and the worst error."""
    jobs = {f"vjp, batch of {n:,}": (partial(our_vjp, n), {"PyTorch": partial(torch_vjp, n)}) for n in (1, 64, 1000)}
    for name, (ours, peers) in (jobs | {"Differential equation": (our_ode, {"JAX": jax_ode})}).items():
        results = (contest := Contest({"ours": ours}, peers)).ask(operator.call)  # which also compiles
        contest.run(partial(seconds_per_call, at_least=SECONDS), turns)
        yield row_of(name, contest) | {"Our result": results["ours"], "Peer's result": results[contest.fastest]}


if __name__ == "__main__":
    run_parts(residual, derivatives)

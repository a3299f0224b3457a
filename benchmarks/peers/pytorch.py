"""PyTorch, with its fused optimizers where it has them."""

import torch
from torch import nn
from torch.nn import functional

import ranvier as rv
from benchmarks.workloads import Contestant, activation_name

_ACTIVATIONS = {
    "identity": nn.Identity, "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh,
    "elu": nn.ELU, "selu": nn.SELU, "gelu": nn.GELU, "silu": nn.SiLU, "mish": nn.Mish, "softplus": nn.Softplus,
    "softmax": lambda: nn.Softmax(-1), "exp": lambda: torch.exp,
}  # fmt: skip
_LOSSES = {
    "squared_error": functional.mse_loss,
    "absolute_error": functional.l1_loss,
    "huber": functional.huber_loss,
    "quantile": lambda z, y: torch.maximum(0.8 * (y - z), 0.2 * (z - y)).mean(),
    "poisson": functional.poisson_nll_loss,
    "binary_log_loss": functional.binary_cross_entropy_with_logits,
    "multiclass_log_loss": functional.cross_entropy,
    "ranknet": lambda z, y: (functional.softplus(z.mT - z) * (y > y.mT)).sum() / len(y),
}


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Parallel(nn.Sequential):
    def forward(self, x):
        return torch.hstack([branch(x) for branch in self])


class Lookup(nn.Module):
    def __init__(self, inputs, units, sizes):
        super().__init__()
        self.plain, self.starts = inputs - sum(sizes), torch.tensor([0, *sizes[:-1]]).cumsum(0)
        self.linear, self.table = nn.Linear(self.plain, units), nn.EmbeddingBag(sum(sizes), units, mode="sum")
        nn.init.normal_(self.table.weight, std=inputs**-0.5)

    def forward(self, x):
        return self.linear(x[:, : self.plain]) + self.table(x[:, self.plain :].long() + self.starts)


def prepare(workload):
    torch.manual_seed(0)
    (X, y), network = workload.data(), workload.network()
    layers = *network.layers[:-1], rv.Dense(network.n_outputs)  # the losses take raw scores
    model = nn.Sequential(*_modules(layers, network.named_parameters()))[:-1].to(getattr(torch, workload.dtype))
    last, rate = _ACTIVATIONS[activation_name(network.layers[-1])](), workload.learning_rate
    if workload.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    elif workload.optimizer == "rmsprop":
        optimizer = torch.optim.RMSprop(model.parameters(), rate, alpha=0.9, foreach=True)
    else:
        optimizer = torch.optim.SGD(model.parameters(), rate, 0.9 * (workload.optimizer == "momentum"), fused=True)

    def tensor(rows):
        if not workload.sparse_values:
            return torch.as_tensor(rows)
        return torch.sparse_csr_tensor(rows.indptr, rows.indices, rows.data, rows.shape, check_invariants=False)

    inputs, targets = tensor(X), torch.tensor(y)

    def train(epochs):
        model.train()
        for _ in range(epochs):
            for batch in torch.randperm(workload.rows).split(workload.batch_size):
                optimizer.zero_grad()
                rows = tensor(X[batch.numpy()]) if workload.sparse_values else inputs[batch]
                _LOSSES[workload.loss](model(rows), targets[batch]).backward()
                optimizer.step()

    return Contestant(train, torch.inference_mode()(lambda rows: last(model.eval()(tensor(rows))).numpy()))


def _modules(layers, parameters, prefix=""):
    """Of the same shapes, with PyTorch's own starting weights."""
    for index, layer in enumerate(layers):
        path = f"{prefix}{index}."
        if isinstance(layer, rv.LayerNorm):
            yield nn.LayerNorm(len(parameters[path + "gain"]))
        elif isinstance(layer, rv.Residual):
            yield Residual(*_modules(layer.layers, parameters, path))
        elif isinstance(layer, rv.Parallel):
            branches = (_modules(each, parameters, f"{path}{i}.") for i, each in enumerate(layer.branches))
            yield Parallel(*(nn.Sequential(*each) for each in branches))
        else:
            shape = parameters[path + "weights"].shape
            yield Lookup(*shape, layer.sizes) if isinstance(layer, rv.Lookup) else nn.Linear(*shape)
            yield _ACTIVATIONS[activation_name(layer)]()
            yield from [nn.Dropout(layer.dropout)] if layer.dropout else []

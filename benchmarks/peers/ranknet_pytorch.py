"""RankNet in PyTorch, on a whole batch's matrices of pairs at once."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def prepare(X, labels, widths, batch_size, rate):
    """`X` has shape (queries, items, features). Returns functions that train an epoch and that score rows."""
    torch.manual_seed(0)
    X, labels = torch.as_tensor(X), torch.as_tensor(labels)
    model = nn.Sequential(*[each for shape in pairwise(widths) for each in (nn.Linear(*shape), nn.ReLU())][:-1])
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)

    def train():
        for batch in torch.randperm(len(X)).split(batch_size):
            optimizer.zero_grad()
            scores, grades = model(X[batch]), labels[batch]
            is_better = grades[:, :, None] > grades[:, None, :]
            loss = (functional.softplus(scores.transpose(1, 2) - scores) * is_better).sum() / len(batch)
            loss.backward()
            optimizer.step()

    return train, torch.inference_mode()(lambda rows: model(torch.as_tensor(rows)).numpy())

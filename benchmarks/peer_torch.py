"""Eager PyTorch with `Adam(fused=True)`, and tensors indexed directly: no DataLoader."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from fastmlp.bench.calls import Call, repeated
from fastmlp.bench.measure import added_memory
from fastmlp.bench.workload import Workload
from fastmlp.interop.torch import ACTIVATION_MODULES


def _gaussian(z: Any, y: Any) -> Any:
    mean, raw = z.chunk(2, dim=1)
    return F.gaussian_nll_loss(mean, y, F.softplus(raw) + 1e-6)


LOSSES = {
    "cross_entropy": F.cross_entropy,
    "mse": F.mse_loss,
    "error_energy": lambda z, y: F.mse_loss(z, y, reduction="sum") / (2 * len(z)),
    "mae": F.l1_loss,
    "huber": F.huber_loss,
    "quantile": lambda z, y: F.l1_loss(z, y) / 2,  # the median's pinball loss
    "poisson": F.poisson_nll_loss,
    "binary_cross_entropy": F.binary_cross_entropy_with_logits,
    "gaussian_nll": _gaussian,
}


class SparseLinear(nn.EmbeddingBag):
    def __init__(self, fan_in: int, fan_out: int) -> None:
        super().__init__(fan_in, fan_out, mode="sum")
        self.bias = nn.Parameter(torch.zeros(fan_out))
        nn.init.normal_(self.weight, std=fan_in**-0.5)

    def forward(self, x: Any) -> Any:
        return super().forward(x[1], per_sample_weights=x[0]) + self.bias


def sequential(workload: Workload) -> nn.Module:
    modules: list[nn.Module] = []
    for shape in pairwise(workload.widths):
        linear = SparseLinear if workload.entries and not modules else nn.Linear
        modules += [linear(*shape), ACTIVATION_MODULES[workload.activation]()]
    return nn.Sequential(*modules[:-1]).to(getattr(torch, workload.dtype))


def stepper(workload: Workload, model: nn.Module, autocast: bool = False) -> Any:
    torch.set_flush_denormal(True)
    optimizer, loss = torch.optim.Adam(model.parameters(), fused=True), LOSSES[workload.loss]
    forward = torch.autocast("cpu", torch.bfloat16)(model) if autocast else model

    def update(*batch: Any) -> Any:
        optimizer.zero_grad()
        z = forward(batch[:2] if workload.entries else batch[0])
        value = loss(z.float() if autocast else z, batch[-1])
        value.backward()
        optimizer.step()
        return value

    return update


def tensors(workload: Workload, rows: int) -> list[Any]:
    X, y = workload.data(rows)
    arrays = (X.data.reshape(rows, -1), X.indices.reshape(rows, -1)) if workload.entries else (X,)
    return [torch.from_numpy(array) for array in (*arrays, y)]


def epoch(update: Any, data: list[Any], batch: int) -> None:
    if batch >= len(data[0]):
        update(*data)
        return
    for rows in torch.randperm(len(data[0])).split(batch):
        update(*(tensor.index_select(0, rows) for tensor in data))


def fit(workload: Workload, autocast: bool = False) -> Call:
    update, data = (
        stepper(workload, sequential(workload), autocast),
        tensors(workload, workload.rows),
    )
    epochs = max(1, workload.epochs // 4)  # it has no cost for each fit, so a shorter one is fair
    steps = epochs * workload.rows // workload.batch
    return lambda: [epoch(update, data, workload.batch) for _ in range(epochs)], steps


def step(workload: Workload) -> Call:
    update, data = stepper(workload, sequential(workload)), tensors(workload, workload.batch)
    return repeated(lambda: update(*data).item(), workload)


def fit_memory(workload: Workload) -> int:
    data, small = tensors(workload, 2 * workload.batch), Workload("4-8-2", 8)
    stepper(small, sequential(small))(*tensors(small, 8))  # loads the library's code
    return added_memory(
        lambda: epoch(stepper(workload, sequential(workload)), data, workload.batch)
    )

"""Eager PyTorch and `torch.func` in the jobs of own_loop.py."""

from functools import partial
from typing import Any

import torch
from torch import func

from fastmlp.bench.calls import Call, repeated
from fastmlp.bench.workload import Workload

from .loop_data import SIMULATED_STEPS, TRAINED_STEPS, policy_batch, trajectories
from .peer_torch import sequential, tensors


def _descend(optimizer: Any, loss: Any) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def policy_gradient(workload: Workload) -> Call:
    model, (X, advantages) = sequential(workload), map(torch.from_numpy, policy_batch(workload))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def call() -> None:
        _descend(optimizer, -(model(X).log_softmax(1) * advantages).sum() / len(X))

    return repeated(call, workload)


def input_jacobian(workload: Workload) -> Call:
    model, (X, _) = sequential(workload).requires_grad_(False), tensors(workload, workload.batch)
    jacobian = func.vmap(func.jacrev(model))
    return lambda: [jacobian(X).shape for _ in range(10)], 10


def parameter_jacobian(workload: Workload) -> Call:
    model, (X, _) = sequential(workload).requires_grad_(False), tensors(workload, workload.batch)
    jacobian = func.vmap(func.jacrev(partial(func.functional_call, model)), (None, 0))

    def call() -> Any:
        parts = jacobian(dict(model.named_parameters()), X).values()
        return torch.cat([part.flatten(2) for part in parts], dim=2).shape

    return lambda: [call() for _ in range(10)], 10


def simulation(workload: Workload) -> Call:
    model, (X, _) = sequential(workload), tensors(workload, 1)

    @torch.inference_mode()
    def call() -> None:
        x = X[0].clone()
        nudged = x[: workload.widths[-1]]
        for _ in range(SIMULATED_STEPS):
            nudged.add_(model(x), alpha=0.001)

    return call, SIMULATED_STEPS


def _states(model: Any, state: Any, inputs: Any) -> Any:
    states = []
    for external in inputs:
        state = model(torch.cat([state, external], dim=1))
        states.append(state)
    return torch.stack(states)


def rollout(workload: Workload) -> Call:
    start, _, inputs = map(torch.from_numpy, trajectories(workload, SIMULATED_STEPS))
    call = partial(torch.inference_mode()(_states), sequential(workload), start, inputs)
    return call, SIMULATED_STEPS


def fit_rollout(workload: Workload) -> Call:
    torch.set_flush_denormal(True)
    start, states, inputs = map(torch.from_numpy, trajectories(workload, TRAINED_STEPS))
    model = sequential(workload)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    return lambda: _descend(optimizer, (_states(model, start, inputs) - states).square().mean()), 1

"""PyTorch as the oracle for formulas, optimizers and schedules."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.optim import lr_scheduler

import fastmlp
from fastmlp import MLP, SGD, Adam, AdamW, losses
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.interop.torch import to_sequential

from .helpers import assert_close, blobs, targets_for

LOSSES = {
    "mse": (losses.mse, F.mse_loss),
    "mae": (losses.mae, F.l1_loss),
    "huber": (losses.huber(delta=0.7), lambda z, y: F.huber_loss(z, y, delta=0.7)),
    "poisson": (losses.poisson, F.poisson_nll_loss),
    "cross_entropy": (
        losses.cross_entropy(label_smoothing=0.2),
        lambda z, y: F.cross_entropy(z, y, label_smoothing=0.2),
    ),
    "binary_cross_entropy": (losses.binary_cross_entropy, F.binary_cross_entropy_with_logits),
    "gaussian_nll": (
        losses.gaussian_nll,
        lambda z, y: F.gaussian_nll_loss(z[:, :2], y, F.softplus(z[:, 2:]) + 1e-6),
    ),
}
OPTIMIZERS = [
    (SGD, {"lr": 0.05, "weight_decay": 0.01}),
    (SGD, {"lr": 0.02, "momentum": 0.9}),
    (SGD, {"lr": 0.02, "momentum": 0.8, "nesterov": True}),
    (Adam, {}),
    (Adam, {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    (AdamW, {"lr": 0.01}),
]


def flat(model):
    linears = [module for module in model if isinstance(module, torch.nn.Linear)]
    arrays = [each.weight.T for each in linears] + [each.bias for each in linears]
    return torch.cat([array.detach().ravel() for array in arrays]).numpy()


def torch_step(model, optimizer, value, clip=None):
    optimizer.zero_grad()
    value.backward()
    if clip:
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
    optimizer.step()
    return value.item()


def assert_same_sgd_step(net, X, y, loss, **options):
    model = to_sequential(net, logits=True)
    expected = torch_step(
        model,
        torch.optim.SGD(model.parameters(), 0.1),
        loss(model(torch.tensor(X)), torch.tensor(y)),
    )
    assert net.step(X, y, **options) == pytest.approx(expected, rel=1e-12)
    assert_close(net.get_parameters(), flat(model), 1e-12)


def small_net(backend, activation="relu", loss="cross_entropy", **options):
    return MLP("6-19-5-4", activation, loss, SGD(0.1), dtype="float64", backend=backend, **options)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_one_sgd_step(backend, activation, loss):
    X, y = blobs(23)[0] / 3, targets_for(loss, 23, 4, np.random.default_rng(0))
    ours, theirs = LOSSES[loss]
    assert_same_sgd_step(
        small_net(backend, activation, ours), X, y if y.ndim == 1 else y.astype(float), theirs
    )


def test_probability_targets_and_a_chosen_output(backend):
    X, y = blobs(23)[0], np.random.default_rng(0).dirichlet(np.ones(4), 23)
    assert_same_sgd_step(small_net(backend), X, y, F.cross_entropy)
    assert_same_sgd_step(
        small_net(backend, loss="mse", output="logistic"),
        X,
        y,
        lambda z, y: F.mse_loss(z.sigmoid(), y),
    )


def test_class_weights(backend):
    (X, y), table = blobs(23, classes=4), [1.0, 5.0, 0.0, 0.5]
    net, weighted = small_net(backend), small_net(backend)
    assert_same_sgd_step(
        net,
        X,
        y,
        lambda z, y: F.cross_entropy(z, y, torch.tensor(table).double()),
        sample_weight=np.take(table, y),
    )
    weighted.fit(X, y, 1, class_weight={1: 5, 2: 0, 3: 0.5})
    assert_close(weighted.get_parameters(), net.get_parameters(), 1e-14)


@pytest.mark.parametrize("batch_size", [1, 7, 23])
def test_weights_scale_each_rows_loss_alike_in_every_batch(backend, batch_size):
    (X, y), table = blobs(23, classes=4), np.array([1.0, 5.0, 0.1, 0.5])
    weights = np.random.default_rng(0).uniform(1, 30, 23)
    net = small_net(backend)
    model = to_sequential(net, logits=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    factors = weights * table[y] / np.mean(weights * table[y])
    batches = (torch.tensor(array).split(batch_size) for array in (X, y, factors))
    for inputs, labels, factor in zip(*batches, strict=True):
        by_row = F.cross_entropy(model(inputs), labels, reduction="none")
        torch_step(model, optimizer, (factor * by_row).mean())
    net.fit(X, y, 1, batch_size, sample_weight=weights, class_weight=table, shuffle=False)
    assert_close(net.get_parameters(), flat(model), 1e-12)


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS)
@pytest.mark.parametrize(
    ("dtype", "clip", "l2"), [("float32", None, 0), ("float64", 0.5, 0), ("float64", None, 0.02)]
)
def test_loss_trajectory(backend, kind, options, dtype, clip, l2):
    X, y = blobs(100)
    net = MLP(
        "6-20-17-3",
        "tanh",
        optimizer=kind(**options),
        dtype=dtype,
        clip_norm=clip,
        l2=l2,
        backend=backend,
    )
    model, expected = to_sequential(net, logits=True), []
    optimizer = getattr(torch.optim, kind.__name__)(model.parameters(), **options)
    batches = list(
        zip(torch.tensor(X.astype(dtype)).split(32), torch.tensor(y).split(32), strict=True)
    )
    for _ in range(15):
        total = 0
        for inputs, labels in batches:
            penalty = l2 / 2 * sum(p.square().sum() for p in model.parameters() if p.ndim == 2)
            total += len(labels) * torch_step(
                model, optimizer, F.cross_entropy(model(inputs), labels) + penalty, clip
            )
        expected.append(total / 100)
    tolerance = 1e-4 if dtype == "float32" else 1e-10
    assert_close(net.fit(X, y, 15, 32, shuffle=False).loss, expected, tolerance)
    assert_close(net.get_parameters(), flat(model), tolerance)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (fastmlp.StepDecay(3, 0.5), lambda o: lr_scheduler.StepLR(o, 3, 0.5)),
        (fastmlp.ExponentialDecay(0.9), lambda o: lr_scheduler.ExponentialLR(o, 0.9)),
        (
            fastmlp.CosineDecay(20, warmup=3, min_lr=0.01),
            lambda o: lr_scheduler.SequentialLR(
                o,
                [lr_scheduler.LinearLR(o, 0.25, 1, 3), lr_scheduler.CosineAnnealingLR(o, 17, 0.01)],
                [3],
            ),
        ),
        (
            fastmlp.ReduceOnPlateau(0.5, 1, 0.3),
            lambda o: lr_scheduler.ReduceLROnPlateau(o, "min", 0.5, 1, 0.3),
        ),
        (
            lambda epoch: 0.1 / (epoch + 1),
            lambda o: lr_scheduler.LambdaLR(o, lambda e: 1 / (e + 1)),
        ),
    ],
)
def test_schedules(ours, theirs):
    X, y = blobs()
    net = small_net("auto", schedule=ours)
    model = to_sequential(net, logits=True)
    optimizer, rates = torch.optim.SGD(model.parameters(), 0.1), []
    scheduler = theirs(optimizer)
    for _ in range(20):
        rates.append(optimizer.param_groups[0]["lr"])
        loss = torch_step(
            model, optimizer, F.cross_entropy(model(torch.tensor(X)), torch.tensor(y))
        )
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            scheduler.step(loss)
        else:
            scheduler.step()
    assert len(set(rates)) > 2
    assert_close(net.fit(X, y, 8, 200).lr + net.fit(X, y, 12, 200).lr, rates, 1e-12)
    assert_close(net.get_parameters(), flat(model), 1e-10)

"""What is timed. Each function sets up, and returns a call and the steps that it takes."""

from collections.abc import Callable
from typing import Any

from ..mlp import MLP
from .workload import Workload

Call = tuple[Callable[[], Any], int]


def network(workload: Workload, **options: Any) -> MLP:
    options = {"activation": workload.activation, "loss": workload.loss} | options
    return MLP(workload.layers, dtype=workload.dtype, **options)


def fit(workload: Workload, class_weight: Any = None, **options: Any) -> Call:
    net, (X, y) = network(workload, **options), workload.data()
    return lambda: net.fit(
        X, y, workload.epochs, workload.batch, class_weight=class_weight, progress=False
    ), workload.steps


def repeated(call: Callable[[], Any], workload: Workload) -> Call:
    count = min(workload.steps, 1000)

    def calls() -> None:
        for _ in range(count):
            call()

    return calls, count


def step(workload: Workload, **options: Any) -> Call:
    net, (X, y) = network(workload, **options), workload.data(workload.batch)
    return repeated(lambda: net.step(X, y), workload)


def predict(workload: Workload, **options: Any) -> Call:
    net, (X, _) = network(workload, **options), workload.data(workload.batch)
    return repeated(lambda: net.predict(X), workload)

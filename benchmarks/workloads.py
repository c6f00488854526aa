"""The eight standard workloads, and seeded random ones."""

import math
import random

from fastmlp.bench.workload import Workload
from fastmlp.formulas.activations import ACTIVATIONS

STANDARD = {
    "tiny": Workload("8-32-32-2", 32),
    "default": Workload("64-100-10", 200),
    "tabular": Workload("54-128-128-7", 128),
    "narrow": Workload("32-64-64-64-4", 4096),
    "image": Workload("784-256-128-10", 128),
    "small-batch": Workload("784-100-10", 16),
    "full-batch": Workload("4-32-16-4", 10_000, "tanh", "mse", full_batch=True),
    "wide": Workload("1024-1024-1024-10", 512),
}

LOSSES = ("cross_entropy", "mse", "error_energy", "mae", "huber", "quantile", "poisson")
LOSSES += ("binary_cross_entropy", "gaussian_nll")
DRAWN_ACTIVATIONS = [name for name in ACTIVATIONS if name != "sine"]  # PyTorch has no such layer
AWKWARD_WIDTHS = (1, 15, 16, 17, 63, 64, 65)
MAX_STEP_FLOPS = 5e10  # a draw whose step would take the peers seconds is drawn again


def draw(seed: int, count: int) -> list[Workload]:
    """Widths 1 to 2,048 and batches 1 to 65,536, log-uniform; 1 to 8 hidden layers."""
    dice, drawn = random.Random(seed), []

    def spread(low: int, high: int) -> int:
        return round(math.exp(dice.uniform(math.log(low), math.log(high))))

    def width() -> int:
        return dice.choice(AWKWARD_WIDTHS) if dice.random() < 0.25 else spread(2, 2048)

    while len(drawn) < count:
        hidden = [width() for _ in range(dice.randint(1, 8))]
        if dice.random() < 0.5:  # as people mostly build them
            hidden = hidden[:1] * len(hidden)
        loss, sparse = dice.choice(LOSSES), dice.random() < 0.12
        outputs = width() if dice.random() < 0.25 else spread(1, 20)
        outputs += (
            outputs % 2 if loss == "gaussian_nll" else outputs == 1 and loss == "cross_entropy"
        )
        widths = [spread(1000, 30_000) if sparse else width(), *hidden, outputs]
        workload = Workload(
            "-".join(map(str, widths)),
            spread(1, 65_536),
            dice.choice(DRAWN_ACTIVATIONS),
            loss,
            dice.choice(("float32", "float32", "float64")),
            spread(5, 100) if sparse else 0,
        )
        if workload.flops <= MAX_STEP_FLOPS and workload.batch * sum(widths[sparse:]) <= 5e7:
            drawn.append(workload)
    return drawn


def label(workload: Workload) -> str:
    sparse = f", {workload.entries} entries a row" if workload.entries else ""
    functions = f"{workload.activation}, {workload.loss}, {workload.dtype}"
    return f"{workload.layers} × {workload.batch}, {functions}{sparse}"

"""Writes a checkpoint sample with whichever fastmlp is imported: make_samples.py <its format>.

The run is cut short after 9 of its 16 epochs. The JSON file beside it holds its true ending.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fastmlp

ROWS = np.arange(150)[:, None]
X = pd.DataFrame(ROWS * [7, 11, 13] % [31, 37, 41] / 8, columns=["a", "b", "größe"])
Y = pd.DataFrame({"u": X.a * X.b + ROWS[:, 0] % 5, "v": X.a - X["größe"]})


def rate(epoch):
    return 0.02 * (1 + epoch % 6)


def network(**options):
    recipe = {"dropout": 0.1, "schedule": rate, "standardize": True, "dtype": "float64"}
    return fastmlp.MLP("3-12-2", "tanh", "mse", **recipe | options)


def fit(net, **options):
    call = {
        "X": X[:120],
        "y": Y[:120],
        "epochs": 16,
        "batch_size": 16,
        "patience": 20,
        "min_delta": 0.06,
    }
    return net.fit(**call | {"validation": (X[120:], Y[120:])} | options)


def cut_short(history):
    time.sleep(0.5)  # so that each epoch is saved
    if len(history) == 10:
        raise KeyboardInterrupt


if __name__ == "__main__":
    stem = Path(__file__).with_name(f"checkpoint-{sys.argv[1]}")
    with contextlib.suppress(KeyboardInterrupt):
        fit(network(), checkpoint=stem.with_suffix(".safetensors"), callback=cut_short)
    net = network()
    ending = {"val_loss": fit(net).val_loss, "predictions": net.predict(X[:4]).tolist()}
    stem.with_suffix(".json").write_text(json.dumps(ending) + "\n")

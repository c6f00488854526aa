import numpy as np
import pytest

from fastmlp import MLP
from fastmlp.data.dataset import Data
from fastmlp.training.feeds import Dice, held_out

from .helpers import assert_close


def test_standardize_uses_training_rows_and_returns_user_units(backend):
    random = np.random.default_rng(0)
    X = random.standard_normal((200, 3)) * [1e-3, 100, 0] + [5, 1.7e9, 0.1]
    y = 1e4 + 300 * random.standard_normal((200, 2))
    scaled, by_hand = (
        MLP("3-8-2", loss="mse", standardize=flag, backend=backend) for flag in (True, False)
    )
    learner = scaled._learner
    kept = ~held_out(Data(X, y), learner.architecture, 0.25, Dice(learner.engine, 0))
    deviations = np.where([True, True, False], X[kept].std(axis=0), 1)
    Xs, ys = (
        (X - X[kept].mean(axis=0)) / deviations,
        (y - y[kept].mean(axis=0)) / y[kept].std(axis=0),
    )
    assert_close(
        scaled.fit(X, y, 3, 32, 0.25).val_loss, by_hand.fit(Xs, ys, 3, 32, 0.25).val_loss, 1e-5
    )
    assert_close(
        scaled.predict(X), by_hand.predict(Xs) * y[kept].std(axis=0) + y[kept].mean(axis=0), 1e-6
    )
    assert scaled.evaluate(X, y)["rmse"] == pytest.approx(
        np.sqrt(np.mean((scaled.predict(X) - y) ** 2))
    )

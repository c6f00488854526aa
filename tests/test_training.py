import copy

import numpy as np
import pandas as pd
import pytest

from fastmlp import MLP, SGD, Adam, CosineDecay, DivergenceError, ReduceOnPlateau, StepDecay, losses
from fastmlp.training import progress_bar

from .helpers import assert_close, assert_same_bits, blobs, forced_split


def rows_trained_on(rows, **options):
    """Each row has an input of its own, whose weight moves only if the row trains."""
    net = MLP([rows, 2], optimizer=SGD(0.1))
    before = net.weights[0].copy()
    for _ in range(2):
        net.fit(np.eye(rows), np.arange(rows) % 5 == 0, 2, 7, **options)
    return (net.weights[0] != before).any(axis=1)


def test_it_learns(backend):
    net = MLP("6-32-3", optimizer=Adam(0.01), backend=backend)
    history = net.fit(*blobs(600), epochs=15, batch_size=32)
    assert len(history) == net.epochs == 15
    assert history.loss[-1] < history.loss[0] / 5
    X, y = blobs(300, seed=1)
    assert net.evaluate(X, y)["accuracy"] == (net.predict(X).argmax(axis=1) == y).mean() > 0.95
    assert (
        repr(net) == f"MLP(6-32-3, activation=relu, loss=cross_entropy, 323 parameters, "
        f"float32, backend={backend})"
    )


def test_every_row_trains_unless_held_out():
    assert rows_trained_on(100).all()
    trained = rows_trained_on(100, validation=0.2)
    assert trained.sum() == 80
    assert (~trained[::5]).sum() == 4  # stratified
    assert (trained <= rows_trained_on(100, validation=0.1)).all()


def test_a_second_fit_continues(backend):
    X, y = blobs()
    once, twice = (MLP("6-9-3", dropout=0.2, standardize=True, backend=backend) for _ in range(2))
    whole = once.fit(X, y, 6, 32, 0.2)
    assert (
        twice.fit(X, y, 2, 32, 0.2).val_loss + twice.fit(X, y, 4, 32, 0.2).val_loss
        == whole.val_loss
    )
    assert_same_bits(once, twice)


def test_a_large_batch_size_means_full_batch(backend):
    X, y = blobs()
    fitted, stepped = (MLP("6-9-3", backend=backend) for _ in range(2))
    assert fitted.fit(X, y, 3, 10**12).loss == [stepped.step(X, y) for _ in range(3)]


def test_early_stopping_restores_the_best_weights(backend):
    X, y = blobs(60)
    noisy, held = np.where(np.arange(60) % 3, y, 0), blobs(100, seed=1)
    net = MLP("6-64-3", optimizer=Adam(0.02), backend=backend)
    history = net.fit(X, noisy, 500, 16, held, patience=7)
    assert history.stopped_early
    assert len(history) == history.best_epoch + 8
    assert net.evaluate(*held)["loss"] == min(history.val_loss) < history.val_loss[-1]


def test_a_callback_sees_each_epoch_and_can_stop():
    X, y = blobs()
    watched, plain, seen = MLP("6-9-3"), MLP("6-9-3"), []
    watched.fit(X, y, 50, callback=lambda h: seen.append(watched.evaluate(X, y)) or len(h) == 4)
    plain.fit(X, y, 4)
    assert len(seen) == 4
    assert_same_bits(watched, plain)


@pytest.mark.parametrize(
    ("loss", "outputs", "expected"),
    [
        ("mae", 1, lambda y: [np.median(y)]),
        (losses.quantile(q=0.9), 1, lambda y: [np.quantile(y, 0.9)]),
        ("poisson", 1, lambda y: [y.mean()]),
        ("gaussian_nll", 2, lambda y: [y.mean(), y.var()]),
    ],
)
def test_losses_find_their_statistic(backend, loss, outputs, expected):
    y = np.random.default_rng(0).exponential(3, 500)
    net = MLP([1, outputs], loss=loss, optimizer=Adam(0.01), standardize=True, backend=backend)
    net.fit(np.zeros((500, 1)), y, 800, 500)
    np.testing.assert_allclose(net.predict([[0]])[0], expected(y), rtol=0.02)


def test_dropout_masks(backend):
    net = MLP("1-200-200", "identity", "mse", dropout=0.25, backend=backend)
    net.weights, X = [np.ones((1, 200)), np.eye(200)], np.ones((300, 1))
    first, second = (net.forward(X, dropout_step=step) for step in (0, 1))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.01)
    for a, b in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.02
    assert (net.predict(X) == 1).all()


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu", "logistic"])
def test_initial_weights_keep_the_signal(activation):
    X = np.random.default_rng(0).standard_normal((200, 256))
    assert 0.1 < np.mean(MLP([256] * 9, activation, "mse").predict(X) ** 2) < 10


def test_edits_take_effect_or_raise(backend):
    net = MLP("2-1", loss="mse", backend=backend)
    net.predict([[1, 1]])
    net.weights[0][...] = 1
    net.biases[0] += 3
    assert net.predict([[1, 1]]) == 5
    net.weights[0] = [[2], [3]]
    assert net.predict([[1, 1]]) == 8
    for edit in (
        lambda: net.weights.append(1),
        lambda: net.weights.__setitem__(0, np.ones(2)),
        lambda: setattr(net, "weights", []),
        lambda: setattr(net, "lr", 1),
        lambda: setattr(net.optimizer, "lr", 1),
        lambda: net.set_parameters([1, np.nan, 2]),
    ):
        with pytest.raises((TypeError, ValueError, AttributeError)):
            edit()
    assert net.get_parameters().tolist() == [2, 3, 3]


def test_arrays_taken_before_an_assignment_restore_the_model(backend):
    X, y = blobs()
    net, untouched = (MLP("6-9-3", backend=backend) for _ in range(2))
    for each in (net, untouched):
        each.fit(X, y, 2)
    weights, biases = net.weights, net.biases
    for limit in (9, 0.3):  # the second pruning starts from the same old arrays
        net.weights = [np.where(abs(w) > limit, w, 0) for w in weights]
        net.biases = [0 * b for b in biases]
        assert (net.predict(X).std() < 1e-6) == (limit == 9)
    with pytest.raises(ValueError, match="read-only"):
        weights[0][0] = 0  # it would no longer reach the model
    weights[0] = weights[0]
    net.weights, net.biases = weights, biases
    transposed = net.weights[1].T  # only a view of it is held
    net.weights[1] = np.zeros((9, 3))
    net.weights[1] = transposed.T
    assert net.fit(X, y, 2) == untouched.fit(X, y, 2)
    assert_same_bits(net, untouched)


def test_held_arrays_stay_live_while_others_are_assigned(backend):
    net = MLP("1-1-1", "identity", "mse", backend=backend)
    weights, first = net.weights, net.weights[0]
    net.biases = [[1], [0]]
    weights[1] = [[2]]
    weights[0] *= 0
    first += 3
    assert net.predict([[1]]) == 8
    weights[1][...] = 5
    assert net.predict([[1]]) == 20


def test_schedule_l2_and_dropout_can_be_assigned(backend):
    X, y = blobs()
    settings = {"schedule": StepDecay(2, 0.5), "l2": 0.1, "dropout": (0.3, 0.0)}
    made, assigned = MLP("6-9-9-3", backend=backend, **settings), MLP("6-9-9-3", backend=backend)
    assigned.optimizer = made.optimizer = SGD(0.0)
    for net in (made, assigned):
        net.step(X[:100], y[:100])  # so that there is a plan to go stale
        net.optimizer = SGD(0.1)
    for name, value in settings.items():
        setattr(assigned, name, value)
        with pytest.raises(ValueError, match=name):
            setattr(assigned, name, -1)
        assert getattr(assigned, name) == value
    assert assigned.fit(X, y, 3, 100) == made.fit(X, y, 3, 100)
    assert_same_bits(assigned, made)


def test_a_new_plateau_schedule_counts_afresh():
    net = MLP("6-3", optimizer=SGD(0.125), schedule=ReduceOnPlateau(0.5, 0, 0.99))
    assert net.fit(*blobs(), 4).lr == [0.125, 0.125, 0.0625, 0.03125]
    net.schedule = ReduceOnPlateau(0.1, 5)
    assert net.fit(*blobs(), 1).lr == [0.125]


def test_a_step_takes_its_rate_from_a_schedule_function():
    scheduled, plain = MLP("6-3", schedule=lambda epoch: 0.5), MLP("6-3", optimizer=Adam(0.5))
    for net in (scheduled, plain):
        net.step(*blobs())
    assert_same_bits(scheduled, plain)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": SGD(0)},
        {"schedule": lambda epoch: 0},
        {"schedule": lambda epoch: 1e-60},  # which is 0 in float32
        {"schedule": lambda epoch: max(0, epoch - 2)},
    ],
)
def test_a_fit_with_no_rate_is_refused(options):
    net = MLP("6-3", standardize=True, **options)
    with pytest.raises(ValueError, match="rate would be 0 throughout"):
        net.fit(*blobs(), 3)
    assert (net.epochs, net._learner.needs_scaling) == (0, True)


def test_a_rate_may_be_0_for_part_of_a_fit():
    assert MLP("6-3", schedule=lambda epoch: epoch / 8).fit(*blobs(), 2).lr == [0, 0.125]
    net = MLP("6-3", schedule=CosineDecay(2))
    assert net.fit(*blobs(), 3).lr[-1] == 0
    with pytest.raises(ValueError, match="CosineDecay"):
        net.fit(*blobs(), 3)
    net.schedule = None
    assert net.fit(*blobs(), 1).lr == [1e-3]


WITH_INPUTS = {
    "predict": lambda net, X, y: net.predict(X),
    "forward": lambda net, X, y: net.forward(X, logits=True),
    "hidden": lambda net, X, y: net.hidden(X),
    "rollout": lambda net, X, y: net.rollout(X.iloc[:3, :2], inputs=X.iloc[:5, 2:]),
}
WITH_BOTH = {
    "backward": MLP.backward,
    "step": MLP.step,
    "evaluate": MLP.evaluate,
    "loss_and_gradient": MLP.loss_and_gradient,
    "input_gradient": MLP.input_gradient,
}
FITS = {
    "fit": lambda net, X, y: net.fit(X, y, 1),
    "validation": lambda net, X, y: net.fit(X.values, y.values, 1, validation=(X, y)),
    "chunks": lambda net, X, y: net.fit([(X, y)], epochs=1),
}
TABLE = pd.DataFrame(blobs()[0], columns=list("abcdef"))
TARGETS = pd.DataFrame({"u": TABLE.a, "v": TABLE.b})


@pytest.mark.parametrize("method", WITH_INPUTS | WITH_BOTH)
def test_no_method_runs_unscaled_before_the_first_fit(method):
    net = MLP("6-9-2", loss="mse", standardize=True)
    with pytest.raises(ValueError, match="takes its scaling from fit"):
        (WITH_INPUTS | WITH_BOTH)[method](net, TABLE, TARGETS)


@pytest.mark.parametrize("method", WITH_INPUTS | WITH_BOTH | FITS)
@pytest.mark.parametrize("learnt_in", ["step", "fit", "chunks"])
def test_every_method_checks_column_names(method, learnt_in):
    calls, net = WITH_INPUTS | WITH_BOTH | FITS, MLP("6-9-2", loss="mse")
    calls[learnt_in](net, TABLE, TARGETS)
    calls[method](net, TABLE, TARGETS)
    for order in ("bacdef", "abcdfe"):
        with pytest.raises(ValueError, match="X's columns differ"):
            calls[method](net, TABLE[list(order)], TARGETS)
    if method not in WITH_INPUTS:
        with pytest.raises(ValueError, match="y's columns differ"):
            calls[method](net, TABLE, TARGETS[["v", "u"]])


def test_a_new_optimizer_takes_effect(backend):
    X, y = blobs()
    net = MLP("6-9-3", dtype="float64", backend=backend)
    net.fit(X, y, 2, 200)
    net.optimizer = SGD(0.5, momentum=0.9)
    expected = net.get_parameters() - 0.5 * net.loss_and_gradient(X, y)[1]
    net.step(X, y)
    assert_close(net.get_parameters(), expected, 1e-12)


@pytest.mark.parametrize("split", [(1, 1), (2, 1), (1, 2)], ids=str)
def test_divergence_keeps_the_trained_model(backend, split):
    X, _ = blobs()
    with forced_split(*split):
        net = MLP("6-40-6", "identity", "mse", SGD(0.01), backend=backend)
        net.fit(X, X, 5)
        trained, net.optimizer = copy.deepcopy(net), SGD(5.0)
        with pytest.raises(DivergenceError, match=r"diverged in epoch .* before this call"):
            net.fit(X, X, 50)
        assert_same_bits(net, trained)
        assert net.epochs == 5
        with pytest.raises(DivergenceError, match="holds the weights from"):
            for _ in range(200):
                net.step(X, X)
    assert np.isfinite(net.get_parameters()).all()


def test_late_divergence_keeps_recent_weights(backend):
    X, _ = blobs(9000)
    net, calm = (
        MLP(
            "6-6",
            loss="mse",
            schedule=lambda e: 1e-3 if e < 4 else 9,
            optimizer=SGD(),
            backend=backend,
        )
        for _ in range(2)
    )
    with pytest.raises(DivergenceError, match="from after epoch 4"):
        net.fit(X, X, 10)
    calm.fit(X, X, 4)
    assert_same_bits(net, calm)


def blowing_up(backend):
    return MLP(
        "6-6", loss="mse", optimizer=SGD(), schedule=lambda e: 0.01 if e < 9 else 9, backend=backend
    )


def test_divergence_on_few_rows_keeps_most_of_the_training(backend):
    X, _ = blobs(128)
    net, calm = blowing_up(backend), blowing_up(backend)
    with pytest.raises(DivergenceError, match="from after epoch 8"):
        net.fit(X, X, 50, 8)
    calm.fit(X, X, 8, 8)
    assert_same_bits(net, calm)


def test_divergence_keeps_the_best_weights(backend):
    X, _ = blobs(40)
    net, seen = blowing_up(backend), []
    with pytest.raises(DivergenceError, match="epoch 9, which had the best validation loss"):
        net.fit(X, X, 50, 8, (X, X), patience=50, callback=seen.append)
    assert (net.evaluate(X, X)["loss"], net.epochs) == (min(seen[0].val_loss), 9)


def test_an_overflow_in_validation_is_not_divergence(backend):
    X, _ = blobs()
    watched, plain = (MLP("6-6", loss="mse", backend=backend) for _ in range(2))
    history = watched.fit(X, X, 4, validation=(1e25 * X, X), patience=1)
    assert (history.val_loss, history.best_epoch) == ([np.inf] * 4, None)
    assert history.loss == plain.fit(X, X, 4).loss
    assert_same_bits(watched, plain)


@pytest.mark.parametrize(
    "failing", [lambda net: net.predict([[np.nan]]), lambda net: net.rollout([1], 200)]
)
def test_an_error_in_a_callback_undoes_nothing(failing):
    net = MLP("1-1", loss="mse")
    net.weights = [[[2]]]
    with pytest.raises((ValueError, DivergenceError), match=r"NaN|closed loop"):
        net.fit([[1]], [3], 5, callback=lambda history: failing(net))
    assert net.epochs == 1
    assert net.weights[0] > 2


def test_an_error_in_a_source_undoes_nothing():
    net = MLP("1-1", loss="mse")
    net.weights = [[[2]]]

    def source():
        yield [[1]], [3]
        net.rollout([1], 200)

    with pytest.raises(DivergenceError, match="closed loop"):
        net.fit(source(), epochs=1, batch_size=1)
    assert net.weights[0] > 2


def test_a_finite_loss_with_an_overflowing_gradient(backend):
    net = MLP("1-1", loss="mae", backend=backend)
    with pytest.raises(DivergenceError):
        net.step([[1e30]], [0])
    assert np.isfinite(net._learner.model.planes).all()


def test_the_progress_bar_shows_only_when_long_and_watched(capsys, monkeypatch):
    def shown(**options):
        MLP("6-3").fit(*blobs(), 3, **options)
        return "3/3" in capsys.readouterr().err

    assert shown(progress=True)
    monkeypatch.setattr(progress_bar, "DELAY_SECONDS", 0)
    assert not shown()
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert shown()
    monkeypatch.setattr(progress_bar, "DELAY_SECONDS", 1000)
    assert not shown()


def test_history_plot():
    history = MLP("6-3").fit(*blobs(), 4, validation=0.2)
    curves = [list(line.get_ydata()) for line in history.plot().lines]
    assert curves[:2] == [history.loss, history.val_loss]

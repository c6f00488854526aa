"""One test body for all backends. test_targets.py runs it again for other instruction sets."""

import itertools

import numpy as np
import pytest
import scipy.sparse

from fastmlp import MLP, SGD, Adam, AdamW, BackendError, losses
from fastmlp.engines import backends
from fastmlp.engines.kernels.records import CatchUp
from fastmlp.engines.plan import deferring, group, plan
from fastmlp.formulas.activations import ACTIVATIONS
from fastmlp.formulas.losses import LOSSES

from .helpers import assert_close, assert_same_bits, blobs, forced_split, targets_for

SPLITS = [(1, 1), (1, 1, 48), (2, 1), (1, 2), (3, 1, 48), (1, 3, 48), (2, 2)]
WIDTHS = [1, 2, 3, 7, 15, 16, 17, 33, 63, 64, 65, 81, 130]
SMOOTH_LOSSES = sorted(set(LOSSES) - {"rosenblatt"})


def central_differences(function, x, step=1e-6):
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in nudges], x.shape)


@pytest.mark.parametrize("loss", [*SMOOTH_LOSSES, "sum"])
def test_gradients_match_finite_differences(backend, loss):
    random = np.random.default_rng(1)
    X, weights = random.standard_normal((9, 3)), random.random(9)
    y = targets_for("cross_entropy" if loss == "sum" else loss, 9, 4, random)
    mixed = losses.cross_entropy(label_smoothing=0.1) + 0.3 * losses.unit_length + 2 * losses.mse
    net = MLP(
        "3-5-6-4",
        ["tanh", "gelu"],
        mixed if loss == "sum" else loss,
        l2=0.1,
        dtype="float64",
        backend=backend,
    )
    start = net.get_parameters()

    def mean_loss(flat):
        net.set_parameters(flat)
        return net.loss_and_gradient(X, y, weights)[0]

    by_inputs = central_differences(lambda x: 9 * net.evaluate(x, y)["loss"], X)
    assert_close(net.input_gradient(X, y), by_inputs, 1e-6)
    assert_close(
        net.loss_and_gradient(X, y, weights)[1], central_differences(mean_loss, start), 1e-6
    )


@pytest.mark.parametrize("loss", ["cross_entropy", "mse", "gaussian_nll"])
@pytest.mark.parametrize("logits", [False, True])
def test_backward_matches_finite_differences(backend, loss, logits):
    random = np.random.default_rng(2)
    X, upstream = 5 + 3 * random.standard_normal((7, 3)), random.standard_normal((7, 4))
    net = MLP(
        "3-9-4", "silu", loss, dropout=0.3, standardize=True, dtype="float64", backend=backend
    )
    net.fit(X, 3 * targets_for(loss, 7, 4, random) % 4, 1)
    options, start = {"logits": logits, "dropout_step": 11}, net.get_parameters()
    by_flat, by_inputs = net.backward(X, upstream, **options)

    def projected(x, flat):
        net.set_parameters(flat)
        return np.sum(net.forward(x, **options) * upstream)

    assert_close(by_inputs, central_differences(lambda x: projected(x, start), X), 1e-6)
    assert_close(by_flat, central_differences(lambda flat: projected(X, flat), start), 1e-6)


@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_shapes_agree_with_numpy(native, split, dtype):
    random = np.random.default_rng([*split, len(dtype)])
    for _ in range(6):
        layers = [*random.choice(WIDTHS, random.integers(1, 5)), 2 * random.integers(1, 12)]
        loss, rows = (
            random.choice(["cross_entropy", "mse", "gaussian_nll"]),
            random.integers(1, 300),
        )
        X, y = (
            random.standard_normal((rows, layers[0])),
            targets_for(loss, rows, layers[-1], random),
        )
        activations = random.choice(
            ["tanh", "gelu", "identity", "softplus"], len(layers) - 2
        ).tolist()
        options = {
            "dropout": random.choice([0, 0.2]),
            "clip_norm": random.choice([None, 0.5]),
            "l2": 0.01,
        }
        optimizer = random.choice([SGD(0.003, 0.9), Adam(eps=1e-3)])
        batch, results = random.choice([5, 16, 100, 1000]), []
        for name in (native, "numpy"):
            with forced_split(*split):
                net = MLP(
                    layers, activations, loss, optimizer, dtype=dtype, backend=name, **options
                )
                history = net.fit(X, y, 2, batch)
                results.append(
                    (history.loss, net.get_parameters(), net.predict(X), net.input_gradient(X, y))
                )
        for actual, expected in zip(*results, strict=True):
            assert_close(actual, expected, 1e-3 if dtype == "float32" else 1e-10)


@pytest.mark.parametrize("layers", ["2100-530-3", "40-1100-1100-600", "3-2"])
@pytest.mark.parametrize("batch", [1, 11, 70])
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_layers_that_are_cut_into_pieces(native, layers, batch, threads):
    ours, plain = (
        MLP(layers, "tanh", optimizer=SGD(0.1), backend=b, threads=threads)
        for b in (native, "numpy")
    )
    X, y = blobs(2 * batch, ours.layers[0], 2)
    assert_close(ours.fit(X, y, 1, batch).loss, plain.fit(X, y, 1, batch).loss, 1e-4)
    assert_close(ours.get_parameters(), plain.get_parameters(), 1e-4)
    assert_close(ours.predict(X[:batch]), plain.predict(X[:batch]), 1e-4)


@pytest.mark.parametrize("split", SPLITS, ids=str)
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_sparse_equals_dense(backend, split, form):
    X, y = blobs(150, 70)
    X[abs(X) < 3] = X[5] = 0
    with forced_split(*split):
        sparse, dense = (MLP("70-37-3", "tanh", dtype="float64", backend=backend) for _ in range(2))
        matrix = scipy.sparse.coo_array(X).asformat(form)
        assert_close(sparse.fit(matrix, y, 2, 110).loss, dense.fit(X, y, 2, 110).loss, 1e-12)
        assert_close(sparse.predict(matrix), dense.predict(X), 1e-9)


def test_sparse_and_dense_inputs_mix_under_standardize(backend):
    X, y = blobs()
    X[abs(X) < 2] = 0
    for training in (X, scipy.sparse.csr_array(X)):
        net = MLP("6-8-3", standardize=True, backend=backend)
        net.fit(training, y, 2)
        assert_close(net.predict(scipy.sparse.csr_array(X)), net.predict(X), 1e-5)


@pytest.mark.parametrize("split", [(1, 1), (2, 1), (1, 2)], ids=str)
def test_the_same_seed_gives_the_same_bits(backend, split):
    X, y = blobs(400, 40)
    nets = [MLP("40-50-3", dropout=0.1, seed=seed, backend=backend) for seed in (1, 1, 2)]
    with forced_split(*split):
        for net in nets:
            net.fit(X, y, 3, 20)
    assert_same_bits(nets[0], nets[1])
    assert not np.array_equal(nets[0].get_parameters(), nets[2].get_parameters())


def test_steps_too_long_for_one_call_give_the_same_result(native, monkeypatch):
    X, y = blobs(1000)
    whole, sliced = (
        MLP("6-20-3", dropout=0.2, l2=0.1, dtype="float64", backend=native) for _ in range(2)
    )
    expected = whole.fit(X, y, 3, 700).loss, whole.predict(X), whole.input_gradient(X, y)
    monkeypatch.setattr(plan, "CALL_NS", 1)
    actual = sliced.fit(X, y, 3, 700).loss, sliced.predict(X), sliced.input_gradient(X, y)
    for pair in zip(actual, expected, strict=True):
        assert_close(*pair, 1e-11)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("split", [(1, 1), (1, 2)], ids=str)
def test_hidden_outputs(backend, name, split):
    X, _ = blobs(50, 20)
    with forced_split(*split):
        net = MLP("20-40-2-3", name, dtype="float64", backend=backend)
        assert_close(net.hidden(X) @ net.weights[2], net.forward(X, logits=True), 1e-12)
        tail = MLP("40-2", loss="mse", output=name, dtype="float64", backend="numpy")
        tail.weights = net.weights[1:2]
        assert_close(tail.predict(net.hidden(X, 0)), net.hidden(X, 1), 1e-12)


@pytest.mark.parametrize("split", SPLITS, ids=str)
def test_bf16_rounds_only_the_factors(native, split):
    if not backends.native(native).target.bf16:
        pytest.skip("needs AVX512-BF16")
    X, y = blobs(333, 131)
    with forced_split(*split):
        half, full = (
            MLP("131-150-97-3", "tanh", optimizer=SGD(0.05), precision=p, backend=native)
            for p in ("bf16", "full")
        )
        rough, exact = (net.loss_and_gradient(X, y)[1] for net in (half, full))
        assert 1e-4 < abs(rough - exact).max() / abs(exact).max() < 2e-2
        assert_close(half.fit(X, y, 2, 101).loss, full.fit(X, y, 2, 101).loss, 1e-2)


def test_bf16_is_refused_where_it_cannot_run(backend):
    if backend != "numpy" and backends.native(backend).target.bf16:
        pytest.skip("it runs here")
    with pytest.raises(BackendError, match="AVX512-BF16"):
        MLP("2-2", precision="bf16", backend=backend)


@pytest.mark.parametrize("split", [(1, 1), (2, 1), (1, 2)], ids=str)
@pytest.mark.parametrize("kind", [SGD, AdamW])
def test_each_parameter_has_its_own_rate_and_decay(backend, split, kind):
    def step(rate, decay, **traits):
        net = MLP(
            "6-40-3", optimizer=kind(rate, weight_decay=decay), dtype="float64", backend=backend
        )
        table = net._learner.model.layout.parameters
        table["weight.1"] = table["weight.1"]._replace(**traits)
        with forced_split(*split):
            net.step(*blobs())
        return net.weights

    changed = step(0.1, 0.5, rate_factor=3.0)
    assert_close(changed[0], step(0.1, 0.5)[0], 1e-13)
    assert_close(changed[1], step(0.3, 0.5)[1], 1e-13)
    changed = step(0.1, 0.5, decays=False)
    assert_close(changed[0], step(0.1, 0.5)[0], 1e-13)
    assert_close(changed[1], step(0.1, 0.0)[1], 1e-13)


def test_a_row_of_no_weight_may_overflow(backend):
    net = MLP("1-1", loss="poisson", backend=backend)
    net.weights = [[[1]]]
    loss, gradient = net.loss_and_gradient([[0], [1000]], [3, 0], [1, 0])
    assert (loss, gradient.tolist()) == (1, [0, -2])


@pytest.mark.parametrize("split", [(1, 1), (1, 2), (1, 3, 48)], ids=str)
@pytest.mark.parametrize(
    "optimizer", [Adam(eps=1e-3), AdamW(0.01), SGD(0.1, 0.9, True, 0.01)], ids=repr
)
@pytest.mark.parametrize("batch", [2, 100])
def test_a_large_sparse_layer_catches_up_on_every_step(
    native, monkeypatch, split, optimizer, batch
):
    """Its rows are updated late; NumPy updates all of them in each step."""
    if batch > 2:  # it would not pay
        monkeypatch.setattr(deferring, "deferring_pays", lambda _, __, task: task.goal == "train")
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((300, 2100), density=0.004, format="csr", rng=random)
    y, weights = random.integers(3, size=300), np.arange(300) // 4 % 5
    nets = [
        MLP("2100-70-3", "tanh", optimizer=optimizer, l2=0.01, dtype="float64", backend=name)
        for name in (native, "numpy")
    ]
    with forced_split(*split):
        losses = [
            net.fit(X, y, 1, batch, sample_weight=weights, shuffle=False).loss for net in nets
        ]
        with pytest.raises(ValueError, match="out of range"):
            nets[0].step(X[:batch], y[:batch] + 3)
        for net in nets:
            net.step(X[:batch], y[:batch])
    plans = [plan for shelf in nets[0]._learner.engine._shelves.values() for plan in shelf]
    assert any(isinstance(op, CatchUp) for op in plans[0].programs[0].exit_ops)
    assert_close(*losses, 1e-12)
    assert_close(*(net.get_parameters() for net in nets), 1e-10)


@pytest.mark.parametrize("turned", list(itertools.product([False, True], repeat=3)), ids=str)
@pytest.mark.parametrize("rows", [5, 150, 700])
def test_any_layers_may_be_turned(native, monkeypatch, turned, rows):
    monkeypatch.setattr(group, "turned_blocks", lambda model, task, widths, work: [False, *turned])
    X, y = blobs(2 * rows, 7)
    results = []
    for name in (native, "numpy"):
        net = MLP("7-33-5-3", ["relu", "logistic"], dtype="float64", backend=name, threads=1)
        with pytest.raises(ValueError, match="NaN"):  # which stays behind in spare lanes
            net.fit(X * np.nan, y, 1, rows)
        loss = net.fit(X[3:], y[3:], 2, rows).loss
        results.append((loss, net.get_parameters(), net.predict(X), net.input_gradient(X, y)))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-9)


@pytest.mark.parametrize("rows", [1, 17, 700])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("first_layer", [False, True])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f8", "C"), ("f8", "F")])
def test_inputs_may_be_gathered_turned(
    native, monkeypatch, dtype, order, first_layer, standardize, rows
):
    turned = [True, first_layer, True]
    monkeypatch.setattr(group, "turned_blocks", lambda model, task, widths, work: turned)
    X, y = blobs(703, 37)
    X, results = np.asarray(X, dtype, order), []
    for name in (native, "numpy"):
        net = MLP(
            "37-5-3", "tanh", dtype="float64", standardize=standardize, backend=name, threads=1
        )
        loss = net.fit(X, y, 1, rows, shuffle=order == "C").loss
        results.append((loss, net.get_parameters(), net.predict(X[-rows:])))
        spoiled = X.copy(order)
        spoiled[-1, -1] = np.inf
        with pytest.raises(ValueError, match=rf"X\[{rows - 1}, 36\]"):
            net.predict(spoiled[-rows:])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-9)


@pytest.mark.parametrize("layers", ["200-3-3", "37-20-3", "64-100-3"])
def test_wide_integers_give_the_bits_of_floats(native, layers):
    nets = [MLP(layers, backend=native) for _ in range(2)]
    X = np.random.default_rng(0).integers(4, size=(500, nets[0].layers[0]))
    for net, dtype in zip(nets, ("u1", "f4"), strict=True):
        net.fit(X.astype(dtype), X[:, 0] % 3, 2)
    assert_same_bits(*nets)
    np.testing.assert_array_equal(nets[0].predict(X), nets[1].predict(X.astype("f8")))

"""The manual's code blocks and the examples run, and give what they claim."""

import gzip
import json
import re
import runpy
import sys
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest

import fastmlp
from examples import csv_to_predictions, fashion_mnist

from .helpers import ROOT, needs_mpi, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=needs_mpi if page.name == "scaling.md" else ())
        for page in PAGES
        if python_blocks(page)
    ],
)
def test_code_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(python_blocks(page)), "utf-8")
    run([sys.executable, "page.py"], cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = [*fastmlp.__all__, *(name for name in vars(fastmlp.MLP) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"[`.@]{name}\b", reference)] == []


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("xor", lambda e: not e.perceptron.converged and e.predicted == [0, 1, 1, 0]),
        ("overfitting", lambda e: e.chosen == "stopped early"),
        ("autoencoder", lambda e: e.error < 0.8 * e.pca_error),
        ("plant_model", lambda e: e.errors[1] < min(0.05, e.errors[0] / 2)),
        ("policy_gradient", lambda e: e.mean_steps > 180),
        ("surrogate", lambda e: e.error < min(1e-4, e.adam_error / 30)),
        ("simulation", lambda e: e.error < 0.05),
        ("custom_loss", lambda e: e.errors[1] < e.errors[0] / 10),
        ("digits", lambda e: e.accuracy > 0.95),
    ],
)
def test_examples(name, holds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert holds(SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py"))))


def test_from_a_csv_file_to_predictions(capsys):
    model = csv_to_predictions.fill_in(files("plotnine") / "data" / "penguins.csv", "sex")
    assert model.oof_score_ > 0.85
    assert capsys.readouterr().out.count("male") == 11  # so many are not known


def test_idx_files_are_read_plain_or_compressed(tmp_path):
    pixels = np.arange(2 * 28 * 28).astype("u1")
    images = bytes([0, 0, 8, 3]) + np.array([2, 28, 28], ">u4").tobytes() + pixels.tobytes()
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 7, 3]))
    for X, y in fashion_mnist.load(tmp_path):
        np.testing.assert_allclose(255 * X, pixels.reshape(2, 784), rtol=1e-6)
        assert y.tolist() == [7, 3]


@pytest.mark.skipif(not fashion_mnist.DEBIAN_FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_accuracy():
    output = run([sys.executable, "examples/fashion_mnist.py"])
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 88


def test_the_bench_command(tmp_path):
    command = [
        sys.executable,
        "-m",
        "fastmlp",
        "bench",
        "--layers",
        "20-30-4",
        "--batch-sizes",
        "1",
        "64",
    ]
    command += ["--backends", "numba", "--repeats", "1", "--json", "out.json", "--plot", "out.png"]
    assert "GFLOP/s" in run(command, cwd=tmp_path)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(each["batch"], each["backend"]) for each in results] == [
        (1, "numpy"),
        (1, "numba"),
        (64, "numpy"),
        (64, "numba"),
    ]
    for each in results:
        assert each["gflops"] * 1e9 == pytest.approx(
            each["rows_per_second"] * (4 * 20 * 30 + 6 * 30 * 4)
        )
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")

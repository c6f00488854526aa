"""Train on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017; MIT licence).

Usage: python examples/fashion_mnist.py [folder of IDX files]

Debian's package dataset-fashion-mnist fills the default folder. Without it, the data comes from
OpenML through scikit-learn.
"""

import gzip
import sys
import time
from pathlib import Path

import numpy as np

import fastmlp

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read_idx(path):
    """Bytes after a header: 0, 0, 8, the number of dimensions, and each one's size."""
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape[0], -1)


def load(folder=None):
    """(X, y) for training and for testing, with pixels from 0 to 1."""
    if folder or DEBIAN_FOLDER.is_dir():
        folder = Path(folder or DEBIAN_FOLDER)
        names = "images-idx3-ubyte", "labels-idx1-ubyte"
        parts = [
            [read_idx(folder / f"{part}-{name}") for name in names] for part in ("train", "t10k")
        ]
    else:
        from sklearn.datasets import fetch_openml

        X, y = fetch_openml("Fashion-MNIST", version=1, return_X_y=True, as_frame=False)
        parts = [(X[:60_000], y[:60_000]), (X[60_000:], y[60_000:])]
    return [(X.astype(np.float32) / 255, y.astype(int).ravel()) for X, y in parts]


if __name__ == "__main__":
    train, test = load(*sys.argv[1:])
    net = fastmlp.MLP("784-256-128-100-10")
    started = time.perf_counter()
    net.fit(*train, epochs=20, batch_size=128)
    print(f"{net}: 20 epochs in {time.perf_counter() - started:.1f} s")
    print(f"test accuracy: {net.evaluate(*test)['accuracy']:.2%}")

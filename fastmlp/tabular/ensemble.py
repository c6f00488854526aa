"""A fitted ensemble: from a table to the sum of its networks' outputs, and as plain data."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..base.machine import default_threads
from ..mlp import MLP
from .columns import Column, read_columns
from .encoder import Encoder
from .frames import Frame

PIECE_BYTES = 1 << 20  # of inputs, which all networks then find in the cache


@contextlib.contextmanager
def workers(threads: int | None) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yields a `map` that runs on so many threads."""
    count = threads or default_threads()
    if count == 1:
        yield map
        return
    pool = ThreadPoolExecutor(count, "fastmlp")
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def network(activation: str, layers: list[int], parameters: np.ndarray, backend: str) -> MLP:
    net = MLP(layers, activation, "mse", backend=backend, threads=1)
    net.set_parameters(parameters)
    return net


@dataclasses.dataclass
class Ensemble:
    """Each network's share is in its last layer. `offsets` are added to their sum."""

    columns: list[Column]
    encoder: Encoder
    networks: list[MLP]
    offsets: np.ndarray

    def outputs(self, frame: Frame, threads: int | None) -> np.ndarray:
        """float64 (rows, outputs): logits, or values in standard units."""
        values, rows = read_columns(self.columns, frame), frame.shape[0]
        size = max(256, PIECE_BYTES // (4 * len(self.encoder.sources)))
        if rows <= size:
            return self._outputs_of(np.asarray(values, np.float64))

        def piece(start: int) -> np.ndarray:
            return self._outputs_of(np.array([own[start : start + size] for own in values], "f8"))

        with workers(threads) as each:
            return np.concatenate(list(each(piece, range(0, rows, size))))

    def _outputs_of(self, values: np.ndarray) -> np.ndarray:
        inputs = self.encoder.inputs(self.encoder.signals(values))
        outputs = [net._learner.engine.forward(inputs[:, : net.layers[0]]) for net in self.networks]
        return np.add.reduce(outputs, axis=0, dtype=np.float64) + self.offsets

    def to_plain(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A JSON-ready description, and arrays by name."""
        names = [field.name for field in dataclasses.fields(Encoder)]
        fields = {name: getattr(self.encoder, name) for name in names}
        encoder = {name: [array.dtype.name, array.tolist()] for name, array in fields.items()}
        arrays = {"offsets": self.offsets}
        networks = []
        for index, net in enumerate(self.networks):
            model = net._learner.model
            arrays[f"network.{index}"] = net.get_parameters()
            networks.append([model.architecture.activations[0].name, list(net.layers)])
        columns = [dataclasses.asdict(column) for column in self.columns]
        return {"columns": columns, "encoder": encoder, "networks": networks}, arrays

    @classmethod
    def from_plain(cls, header: dict[str, Any], arrays: dict[str, Any], backend: str) -> Ensemble:
        fields = header["encoder"].items()
        encoder = Encoder(**{name: np.array(values, dtype) for name, (dtype, values) in fields})
        networks = []
        for index, (activation, layers) in enumerate(header["networks"]):
            # The kernels check no bounds.
            if layers[0] not in (len(encoder.sources), encoder.smooth_inputs):
                raise ValueError(f"network {index} does not fit the encoder")
            networks.append(network(activation, layers, arrays[f"network.{index}"], backend))
        columns = [Column(**column) for column in header["columns"]]
        return cls(columns, encoder, networks, arrays["offsets"])

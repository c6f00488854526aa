"""The table of a network's parameters, and where each lies in a flat buffer."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..base import machine
from ..base.buffers import LINE_BYTES, round_up, row_stride
from .architecture import Architecture

PLANES = 3  # flat buffers in a model: the parameters, and up to two moments
SMALL_SIZE = 1 << 13  # up to which one indexed copy is quicker than a copy for each array


class Parameter(NamedTuple):
    """One named array, and how the optimizer treats it. Offsets and strides count elements."""

    name: str  # also its name in a model file
    shape: tuple[int, ...]  # (rows, columns), or (columns,) for a single row
    offset: int
    stride: int
    rate_factor: float = 1.0  # multiplies the learning rate
    decays: bool = True  # under the optimizer's `weight_decay`
    penalized: bool = True  # under the `l2` penalty

    @property
    def rows(self) -> int:
        return self.shape[0] if len(self.shape) == 2 else 1

    @property
    def columns(self) -> int:
        return self.shape[-1]

    @property
    def span(self) -> slice:
        """Its rows in the flat buffer, with their padding."""
        return slice(self.offset, self.offset + self.rows * self.stride)

    def view(self, flat: np.ndarray) -> np.ndarray:
        _, shape, offset, stride = self[:4]
        if len(shape) == 1:
            return flat[offset : offset + shape[0]]
        rows, columns = shape
        return flat[offset : offset + rows * stride].reshape(rows, stride)[:, :columns]


class Layout:
    """The parameters by name, in the order of the flat buffer: weights, biases, any gains.

    Padding is zero and stays zero. It is to cache lines, so it is the same on every CPU.
    """

    def __init__(self, architecture: Architecture) -> None:
        self.itemsize = architecture.dtype.itemsize
        self.layer_count = len(architecture.shapes)
        self.parameters: dict[str, Parameter] = {}
        self.size = 0
        self._count = architecture.parameter_count
        self._rate_factors = architecture.rate_factors
        for layer, shape in enumerate(architecture.shapes):
            self._add(f"weight.{layer}", shape, penalized=True)
        for layer, (_, fan_out) in enumerate(architecture.shapes):
            self._add(f"bias.{layer}", (fan_out,), penalized=False)
        if architecture.input_gains:
            self._add("gain", architecture.layers[:1], penalized=False)

    def _add(self, name: str, shape: tuple[int, ...], penalized: bool) -> None:
        stride = row_stride(shape[-1], self.itemsize)
        factor = self._rate_factors.get(name, 1.0)
        self.parameters[name] = Parameter(
            name, shape, self.size, stride, factor, penalized=penalized
        )
        # The transpose reads whole squares, so a matrix's rows are padded too.
        rows = round_up(shape[0], LINE_BYTES // self.itemsize) if len(shape) == 2 else 1
        self.size += rows * stride

    def require_memory(self) -> None:
        """For the planes, and the copy of them that `fit` falls back on."""
        machine.require_memory(2 * PLANES * self.size * self.itemsize, "training this network")

    @property
    def gains(self) -> Parameter | None:
        return self.parameters.get("gain")

    def weight(self, layer: int) -> Parameter:
        return self.parameters[f"weight.{layer}"]

    def bias(self, layer: int) -> Parameter:
        return self.parameters[f"bias.{layer}"]

    def weights(self, flat: np.ndarray) -> list[np.ndarray]:
        return [self.weight(layer).view(flat) for layer in range(self.layer_count)]

    def biases(self, flat: np.ndarray) -> list[np.ndarray]:
        return [self.bias(layer).view(flat) for layer in range(self.layer_count)]

    def views(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {name: parameter.view(flat) for name, parameter in self.parameters.items()}

    @cached_property
    def _places(self) -> np.ndarray:
        """Where each packed element lies in a flat buffer."""
        return np.concatenate(list(self.views(np.arange(self.size)).values()), axis=None)

    def pack(self, flat: np.ndarray) -> np.ndarray:
        """A copy without padding."""
        if self.size <= SMALL_SIZE:
            return flat[self._places]
        packed = np.empty(self._count, flat.dtype)
        for padded, plain in self._pairs(flat, packed):
            plain[...] = padded
        return packed

    def unpack(self, packed: np.ndarray, flat: np.ndarray) -> None:
        if self.size <= SMALL_SIZE:
            flat[self._places] = packed
            return
        for padded, plain in self._pairs(flat, packed):
            padded[...] = plain

    def _pairs(self, flat: np.ndarray, packed: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Each parameter's view of both."""
        start = 0
        for parameter in self.parameters.values():
            padded = parameter.view(flat)
            yield padded, packed[start : start + padded.size].reshape(padded.shape)
            start += padded.size

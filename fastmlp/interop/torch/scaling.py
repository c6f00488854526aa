"""The scaling of `standardize=True` as modules, in float64 like `predict`'s."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...model.affine import Affine


class ColumnScaling(nn.Module):
    """A shift and a scale for each column."""

    shift: Tensor
    scale: Tensor

    def __init__(self, scaling: Affine) -> None:
        super().__init__()
        self.register_buffer("shift", torch.tensor(scaling.shift, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scaling.scale, dtype=torch.float64))

    def to_affine(self) -> Affine:
        shift = self.shift.double().numpy(force=True)
        scale = self.scale.double().numpy(force=True)
        return Affine(shift.copy(), scale.copy())

    def extra_repr(self) -> str:
        return f"columns={len(self.shift)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """`.to`, `.float` and their like come through here. They may move the buffers only."""

        def keeping_dtype(buffer: Tensor) -> Tensor:
            converted = fn(buffer)
            return converted if converted.dtype == buffer.dtype else buffer.to(converted.device)

        return super()._apply(keeping_dtype, recurse)


class Standardize(ColumnScaling):
    """(x - shift) * scale, rounded to the dtype of x."""

    def forward(self, x: Tensor) -> Tensor:
        # `unflatten` refuses a single column, which would otherwise be broadcast to all.
        scaled = (x.double().unflatten(-1, self.shift.shape) - self.shift) * self.scale
        return scaled.to(x.dtype)


class Unstandardize(ColumnScaling):
    """y / scale + shift: back to the targets' units."""

    def forward(self, y: Tensor) -> Tensor:
        return (y.double() / self.scale + self.shift).to(y.dtype)

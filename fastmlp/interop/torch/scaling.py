"""The scaling of `standardize=True` as modules, in float64 like `predict`'s."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...model.affine import Affine


class ColumnScaling(nn.Module):
    """A shift and a scale for each column. They are NaN while they wait for a `state_dict`."""

    def __init__(self, scaling: Affine) -> None:
        super().__init__()
        self.shift = nn.Buffer(torch.tensor(scaling.shift, dtype=torch.float64))
        self.scale = nn.Buffer(torch.tensor(scaling.scale, dtype=torch.float64))
        self.known = not self.shift.isnan().any()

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

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self.known = self.shift.is_meta or not self.shift.isnan().any()


class Standardize(ColumnScaling):
    """(x - shift) * scale. The result is rounded to `dtype`, by default that of x."""

    def forward(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        # `expand` refuses a single column, which would otherwise be broadcast to all.
        scaled = (x.double() - self.shift.expand(x.size(-1))) * self.scale
        return scaled.to(x.dtype if dtype is None else dtype)


class Unstandardize(ColumnScaling):
    """y / scale + shift: back to the targets' units."""

    def forward(self, y: Tensor) -> Tensor:
        return (y.double() / self.scale + self.shift).to(y.dtype)

"""The formulas' `Math`, on NumPy arrays of shape (rows, columns)."""

from typing import Any

import numpy as np

from .functions import Math


class NumpyMath(Math):
    """Uses NumPy's own function wherever there is one."""

    def __init__(self, dtype: np.dtype, width: int = 1, extras: Any = None) -> None:
        super().__init__(8 * dtype.itemsize)
        self.dtype, self._width = dtype, width
        self._extras = extras  # (rows, extra targets)

    sqrt = staticmethod(np.sqrt)  # type: ignore[assignment]
    exp = staticmethod(np.exp)  # type: ignore[assignment]
    expm1 = staticmethod(np.expm1)  # type: ignore[assignment]
    log = staticmethod(np.log)  # type: ignore[assignment]
    log1p = log1p_unit = staticmethod(np.log1p)  # type: ignore[assignment]
    tanh = staticmethod(np.tanh)  # type: ignore[assignment]
    sin = staticmethod(np.sin)  # type: ignore[assignment]
    cos = staticmethod(np.cos)  # type: ignore[assignment]
    maximum = staticmethod(np.maximum)  # type: ignore[assignment]
    minimum = staticmethod(np.minimum)  # type: ignore[assignment]
    sign = staticmethod(np.sign)  # type: ignore[assignment]

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        choices = np.asarray(if_true, self.dtype), np.asarray(if_false, self.dtype)
        return np.where(condition, *choices)

    def to_real(self, x: Any) -> Any:
        return x.astype(self.dtype)

    def _row(self, x: Any) -> Any:
        return x if x.shape[-1] == self._width else np.broadcast_to(x, (len(x), self._width))

    def sum(self, x: Any) -> Any:
        return self._row(x).sum(axis=1, keepdims=True, dtype=self.dtype)

    def max(self, x: Any) -> Any:
        return x.max(axis=1, keepdims=True)

    @property
    def width(self) -> Any:
        return self._width

    @property
    def column(self) -> Any:
        return np.arange(self._width, dtype=self.dtype)[None]

    def extra(self, index: int) -> Any:
        return self._extras[:, index, None]

    def swap_halves(self, outputs: Any) -> Any:
        return np.roll(outputs, self._width // 2, axis=1)

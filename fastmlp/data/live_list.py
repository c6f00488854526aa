"""A list of a model's own arrays, through which no edit can get lost."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from ..formulas.objective import ANY_REAL
from .arrays import real_array
from .dataset import check_values


def checked_like(name: str, given: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = real_array(name, given)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    check_values(name, array, ANY_REAL, dtype)
    return array


class LiveList(list[np.ndarray]):
    """Assigning to an item copies into that array. The list cannot change length or order."""

    def __init__(self, name: str, arrays: Iterable[np.ndarray]) -> None:
        super().__init__(arrays)
        self.name = name

    def __setitem__(self, index: Any, given: Any) -> None:
        places = range(len(self))[index]
        places, given = ([places], [given]) if isinstance(places, int) else (places, list(given))
        if len(given) != len(places):
            raise ValueError(f"{self.name} takes {len(places)} arrays here, not {len(given)}")
        # Copies, in case the new arrays are the old ones in another order.
        arrays = [
            checked_like(f"{self.name}[{i}]", new, self[i].shape, self[i].dtype).copy()
            for i, new in zip(places, given, strict=True)
        ]
        for i, array in zip(places, arrays, strict=True):
            self[i][...] = array

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(f"{self.name} has one array for each layer: assign to those")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

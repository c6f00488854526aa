"""Handing the model's own arrays to the user, so that neither an edit nor a backup gets lost.

An array that is handed out is the model's memory, so edits take effect. Assigning new values must
leave it as it was, since the user may assign it back later. So if the user still holds an array
that is assigned to, the model moves to new memory, and the arrays left behind turn read-only.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..data.dataset import checked_like
from .learner import Learner


class Lender:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.lent: weakref.WeakValueDictionary[str, np.ndarray] = weakref.WeakValueDictionary()

    def lend(self, name: str) -> np.ndarray:
        return self.learner.model.lock.alone(self._lend, name)

    def _lend(self, name: str) -> np.ndarray:
        array = self.lent.get(name)
        if array is None:
            # NumPy's own views skip their parent and hold on to the whole buffer. Those of an
            # array over a memoryview hold that array, so it lives as long as any slice of it.
            array = self.lent[name] = np.asarray(self._view(name).data)
        return array

    def _view(self, name: str) -> np.ndarray:
        model = self.learner.model
        return model.layout.parameters[name].view(model.planes[0])

    def assign(self, values: dict[str, np.ndarray]) -> None:
        self.learner.model.lock.alone(self._assign, values)

    def _assign(self, values: dict[str, np.ndarray]) -> None:
        if any(name in self.lent for name in values):
            self.learner.model.move_planes()
            self.learner.engine.forget_plans()
            for array in self.lent.values():
                array.flags.writeable = False
            self.lent.clear()
        for name, array in values.items():
            self._view(name)[...] = array


class LiveList(list[np.ndarray]):
    """A model's weights or biases. Items can be assigned, but not added, removed or reordered."""

    def __init__(self, label: str, names: Sequence[str], lender: Lender) -> None:
        super().__init__(lender.lend(name) for name in names)
        self.label = label
        self.names = names
        self.lender = lender

    def __setitem__(self, index: Any, given: Any) -> None:
        places = range(len(self))[index]
        if isinstance(places, int):
            places, given = range(places, places + 1), [given]
        values = self._checked(places, list(given))
        # An item that an earlier assignment left behind is the user's backup, and stays.
        backups = {
            name: self[i]
            for i, name in enumerate(self.names)
            if i not in places and self[i] is not self.lender.lent.get(name)
        }
        super().clear()  # this list's own hold on the arrays is no reason for the model to move
        try:
            self.lender.assign(values)
        finally:
            for name in self.names:
                super().append(backups[name] if name in backups else self.lender.lend(name))

    def _checked(self, places: Sequence[int], given: list[Any]) -> dict[str, np.ndarray]:
        """By name. They are copies, in case they are the model's own arrays in another order."""
        if len(given) != len(places):
            raise ValueError(f"{self.label} takes {len(places)} arrays here, not {len(given)}")
        values = {}
        for i, new in zip(places, given, strict=True):
            array = checked_like(f"{self.label}[{i}]", new, self[i].shape, self[i].dtype)
            if array is not self.lender.lent.get(self.names[i]):  # as after `weights[0] *= 2`
                values[self.names[i]] = array.copy()
        return values

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(f"{self.label} has one array for each layer: assign to those")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse
    __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

"""What `TabularClassifier` and `TabularRegressor` share."""

from __future__ import annotations

import math
import os
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from ..base.checks import integer_in, look_up
from ..data.arrays import real_array
from ..data.columns import Columns
from ..data.dataset import check_values
from ..data.tables import require_complete
from ..formulas.losses import NON_NEGATIVE
from ..formulas.objective import Loss
from . import stored
from .cells import as_level
from .columns import Column, read_columns, recognise
from .ensemble import Ensemble
from .frames import Frame
from .recipes import EFFORTS
from .training import Examples, Fit


class Targets:
    """How a task's targets become numbers for the networks, and their outputs predictions."""

    loss: Loss
    classes = 0  # how many; none in regression

    def encode(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def weights(self, targets: np.ndarray) -> Any:
        """What each row's sample weight is multiplied by."""
        return 1.0

    def prior(self, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The best outputs that ignore the inputs."""
        raise NotImplementedError

    def score(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
        raise NotImplementedError

    def attributes(self) -> dict[str, Any]:
        """What the fitted estimator keeps of this."""
        raise NotImplementedError


class BaseTabular(BaseEstimator):
    effort: str
    categorical_features: Any
    random_state: Any
    threads: int | None
    backend: str
    progress: bool | None
    _ensemble: Ensemble
    _task: ClassVar[str]  # what a file calls it

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray) -> Targets:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Rows of one of the `groups` stay in one fold. With `X_val`, all of X trains."""
        effort = look_up("effort", self.effort, EFFORTS)
        if self.threads is not None:
            integer_in("threads", self.threads)
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val must be given together")
        frame = Frame(X)
        y, weights = self._read_targets("y", y, sample_weight, frame.shape[0])
        task = self._learn_targets(y, weights)
        columns, values = self._learn_columns(frame)
        targets = task.encode(y)
        examples = Examples(
            values, targets, weights * task.weights(targets), _groups(groups, len(y))
        )
        if not examples.weights.any():
            raise ValueError("all rows have a weight of zero")

        validation = None
        if X_val is not None:
            held = Frame(X_val, "X_val")
            self._check_columns(held, frame.names, len(columns))
            y_val, weights = self._read_targets("y_val", y_val, sample_weight_val, held.shape[0])
            targets = task.encode(y_val)
            values = list(read_columns(columns, held))
            validation = Examples(values, targets, weights * task.weights(targets))

        seed = check_random_state(self.random_state).randint(2**31 - 1)
        fit = Fit(
            columns=columns,
            loss=task.loss,
            classes=task.classes,
            prior=task.prior,
            effort=effort,
            backend=self.backend,
            threads=self.threads,
            progress=self.progress,
            random=np.random.default_rng(seed),
        )
        outcome = fit.run(examples, validation)

        # Only now does the estimator change, so a refused fit leaves the last one whole.
        self.__dict__.pop("feature_names_in_", None)
        if frame.names is not None:
            self.feature_names_in_ = np.array(frame.names, object)
        self.n_features_in_ = len(columns)
        self.feature_importances_ = outcome.importances
        self.oof_score_ = task.score(*outcome.held_out) if outcome.held_out else math.nan
        self.__dict__.update(task.attributes())
        self._ensemble = outcome.ensemble
        return self

    def _read_targets(self, name: str, y: Any, given: Any, rows: int) -> tuple[Any, np.ndarray]:
        """The targets, and their sample weights."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        require_complete(name, y)
        if np.ma.is_masked(y):
            raise ValueError(f"{name} has masked values; fill them or drop their rows")
        y = column_or_1d(np.asarray(y), warn=True)
        if len(y) != rows:
            raise ValueError(f"X has {rows} rows, but {name} has {len(y)}")
        if given is None:
            return y, np.ones(rows)
        weights = real_array("sample_weight", given).astype(np.float64)
        if weights.shape != (rows,):
            raise ValueError(f"sample_weight has shape {weights.shape}, not ({rows},)")
        check_values("sample_weight", weights, NON_NEGATIVE, weights.dtype, "weights run")
        if not weights.any():
            raise ValueError("all sample weights are zero")
        return y, weights

    def _learn_columns(self, frame: Frame) -> tuple[list[Column], list[np.ndarray]]:
        """What each holds, and its values."""
        names = [frame.name(position) for position in range(frame.shape[1])]
        named = self.categorical_features
        if isinstance(named, (str, Integral)):
            named = [named]
        categories = set()
        for each in [] if named is None else named:
            is_position = isinstance(each, Integral) and not isinstance(each, bool)
            if str(each) in names:
                categories.add(str(each))
            elif is_position and 0 <= each < len(names):
                categories.add(names[each])
            else:
                raise ValueError(f"categorical_features names {each!r}, which is no column of X")
        columns, values = [], []
        for position, name in enumerate(names):
            raw = frame.column(position)
            columns.append(recognise(name, raw, name in categories))
            values.append(columns[-1].read(raw))
        return columns, values

    def _check_columns(self, frame: Frame, names: tuple[str, ...] | None, count: int) -> None:
        Columns(names).merged(Columns(frame.names))
        if frame.shape[1] != count:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{count} features as input"
            )

    def _fitted_ensemble(self) -> Ensemble:
        if not hasattr(self, "_ensemble"):  # asked first, since scikit-learn's check is slow
            check_is_fitted(self, "_ensemble")
        return self._ensemble

    def _outputs(self, X: Any) -> np.ndarray:
        ensemble = self._fitted_ensemble()
        frame, names = Frame(X), getattr(self, "feature_names_in_", None)
        self._check_columns(frame, None if names is None else tuple(names), self.n_features_in_)
        return ensemble.outputs(frame, self.threads)

    @property
    def column_kinds_(self) -> dict[str, str]:
        """How each column was read: "number", "moment", "category" or "empty"."""
        return {column.name: column.kind for column in self._ensemble.columns}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically. It holds no code; `fastmlp.load` opens it."""
        check_is_fitted(self, "_ensemble")
        stored.save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return stored.to_pickle(dict(vars(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(stored.from_pickle(state))


def _groups(given: Any, rows: int) -> np.ndarray | None:
    """As numbers from 0, whatever their type."""
    if given is None:
        return None
    require_complete("groups", given)
    groups = column_or_1d(np.asarray(given))
    if len(groups) != rows:
        raise ValueError(f"X has {rows} rows, but groups has {len(groups)}")
    if groups.dtype.kind == "O":
        groups = np.array([as_level(group) for group in groups])
    return np.unique(groups, return_inverse=True)[1]

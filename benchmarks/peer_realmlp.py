"""One RealMLP-TD model from pytabkit. Missing numbers get medians and flags, as it needs."""

from typing import Any

from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor


class RealMLP:
    def __init__(self, classifies: bool) -> None:
        options: dict[str, Any] = {"n_threads": 1, "random_state": 0, "device": "cpu"}
        if classifies:  # its authors' settings for log-loss
            options |= {"val_metric_name": "cross_entropy", "use_ls": False}
        self.model = (RealMLP_TD_Classifier if classifies else RealMLP_TD_Regressor)(**options)

    def _filled(self, X: Any) -> Any:
        flags = {f"{name} is missing": X[name].isna().astype(float) for name in self.incomplete}
        return X.fillna(self.medians).assign(**flags)

    def fit(self, X: Any, y: Any) -> "RealMLP":
        numbers = X.select_dtypes("number")
        self.medians = numbers.median().fillna(0)
        self.incomplete = numbers.columns[numbers.isna().any()]
        self.model.fit(self._filled(X), y)
        self.classes_ = getattr(self.model, "classes_", None)
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(self._filled(X))

    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self._filled(X))

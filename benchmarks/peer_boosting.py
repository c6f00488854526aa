"""CatBoost and LightGBM, untuned, on frames whose categories have that dtype."""

from typing import Any


class CatBoost:
    """It takes categories only as text, with no missing values."""

    def __init__(self, classifies: bool, threads: int = 1) -> None:
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        self.model = kind(thread_count=threads, verbose=False, allow_writing_files=False)

    @staticmethod
    def prepared(X: Any) -> Any:
        names = X.select_dtypes("category").columns
        return X.assign(**{name: X[name].astype(object).map(str).astype(object) for name in names})

    def fit(self, X: Any, y: Any) -> "CatBoost":
        self.model.fit(self.prepared(X), y, cat_features=list(X.select_dtypes("category")))
        self.classes_ = self.model.classes_
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(self.prepared(X))

    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self.prepared(X))


def lightgbm(classifies: bool) -> Any:
    import lightgbm

    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return kind(n_jobs=1, verbose=-1)

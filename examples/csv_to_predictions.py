"""From a CSV file to predictions: `python csv_to_predictions.py FILE TARGET`.

Rows whose target is empty are predicted from the others. With no arguments, it runs on Palmer
Station's penguins (Gorman et al. 2014, from plotnine), some of whose sexes are not known.
"""

import sys
from importlib.resources import files

import pandas as pd

from fastmlp import TabularClassifier, TabularRegressor


def fill_in(path, target):
    table = pd.read_csv(path)
    if target not in table:
        sys.exit(f"{target!r} is not among the comma-separated columns {list(table.columns)}")
    X, y = table.drop(columns=target), table[target]
    known = y.notna()
    kind = TabularRegressor if pd.api.types.is_numeric_dtype(y) else TabularClassifier
    model = kind(random_state=0).fit(X[known], y[known])
    print(f"out-of-fold score: {model.oof_score_:.3f}")
    print(pd.Series(model.feature_importances_, X.columns).nlargest(3).round(2).to_string())
    if not known.all():
        print(pd.Series(model.predict(X[~known]), X.index[~known]).to_string())
    return model


if __name__ == "__main__":
    if len(sys.argv) == 3:
        fill_in(*sys.argv[1:])
    else:
        fill_in(files("plotnine") / "data" / "penguins.csv", "sex")

"""A recipe for tabular regression, on ggplot2's table of diamond prices (from plotnine).

It was chosen on validation rows drawn from the training part. tanh bounds the effect of the
table's few mistyped sizes, where relu would extrapolate wildly.
"""

import pandas as pd
from plotnine.data import diamonds
from sklearn.model_selection import train_test_split

import fastmlp


def split():
    X = pd.get_dummies(diamonds.drop(columns="price")).to_numpy(float)
    return train_test_split(X, diamonds.price.to_numpy(float), random_state=0)


def train(X, y):
    net = fastmlp.MLP(
        [X.shape[1], 64, 64, 64, 1],
        activation="tanh",
        loss="mse",
        optimizer=fastmlp.AdamW(lr=0.01, weight_decay=0.1),
        schedule=fastmlp.CosineDecay(epochs=100, warmup=2),
        standardize=True,
    )
    net.fit(X, y, epochs=100, batch_size=256)
    return net


if __name__ == "__main__":
    X_train, X_test, y_train, y_test = split()
    rmse = train(X_train, y_train).evaluate(X_test, y_test)["rmse"]
    print(f"test RMSE: {rmse:.0f} dollars")

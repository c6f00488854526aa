"""Squeeze 64-pixel digits through 4 numbers, and compare with PCA, the best linear way."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

import fastmlp

train, test = train_test_split(load_digits().data / 16, random_state=0)

net = fastmlp.MLP(
    "64-64-4-64-64", ["gelu", "identity", "gelu"], "mse", fastmlp.Adam(0.003), output="logistic"
)
net.fit(train, train, epochs=200, batch_size=64)
print("the first digit's code:", net.hidden(test, layer=1)[0].round(2))

pca = PCA(4).fit(train)
pca_error = np.mean((pca.inverse_transform(pca.transform(test)) - test) ** 2)
error = net.evaluate(test, test)["loss"]
print(f"squared error: {error:.4f}, against {pca_error:.4f} for PCA")

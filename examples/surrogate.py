"""Fit a smooth function to five digits, with Levenberg-Marquardt on the network's Jacobian."""

import numpy as np
from scipy.optimize import least_squares

import fastmlp


def simulator(X):
    return np.sin(2 * X[:, 0]) * np.exp(X[:, 1] / 2)


X, X_test = np.random.default_rng(0).uniform(-1, 1, (2, 600, 2))
net = fastmlp.MLP("2-10-10-1", "tanh", "mse", fastmlp.Adam(0.01), dtype="float64")
net.fit(X, simulator(X), epochs=300)
adam_error = net.evaluate(X_test, simulator(X_test))["rmse"]


def residuals(parameters):
    net.set_parameters(parameters)
    return net.predict(X)[:, 0] - simulator(X)


def jacobian(parameters):
    net.set_parameters(parameters)
    return net.jacobian(X, by="parameters")[:, 0]


result = least_squares(residuals, net.get_parameters(), jacobian, method="lm", max_nfev=300)
net.set_parameters(result.x)
error = net.evaluate(X_test, simulator(X_test))["rmse"]
print(f"test error: {adam_error:.1e} after Adam, {error:.1e} after least_squares")

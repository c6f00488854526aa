"""A loss of your own, compiled like the built-in ones: Cauchy's, which shrugs off outliers."""

import numpy as np

import fastmlp


@fastmlp.loss
def cauchy(y, target, m, *, width=1.0):
    return m.log1p(((y - target) / width) ** 2)


@cauchy.derivative
def _(y, target, m, *, width):
    error = y - target
    return 2 * error / (width**2 + error**2)


assert fastmlp.check_gradient(cauchy)

X = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
clean = np.sin(3 * X)
spoilt = np.where(np.arange(1000)[:, None] % 10, clean, 20)
errors = []
for loss in (fastmlp.losses.mse, cauchy(width=0.5)):
    net = fastmlp.MLP("1-32-1", "tanh", loss, fastmlp.Adam(0.01))
    net.fit(X, spoilt, epochs=100)
    errors.append(net.evaluate(X, clean)["rmse"])
    print(f"{loss}: RMSE {errors[-1]:.3f} against the clean curve")

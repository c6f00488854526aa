"""Underfitting and overfitting on a noisy curve. Writes overfitting.png.

The validation rows choose the network. The test rows are looked at once, at the end.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastmlp

random = np.random.default_rng(0)


def sample(rows):
    x = random.uniform(-3, 3, (rows, 1))
    return x, np.sin(2 * x) + 0.5 * random.standard_normal((rows, 1))


train, validation, test = sample(30), sample(200), sample(200)
candidates = {
    "underfit": ("1-1", None),
    "overfit": ("1-128-128-1", None),
    "stopped early": ("1-128-128-1", 300),
}
figure, panels = plt.subplots(2, 3, figsize=(11, 6), sharey="row", layout="constrained")
grid, nets, losses = np.linspace(-3, 3, 400)[:, None], {}, {}
for (name, (layers, patience)), (top, bottom) in zip(candidates.items(), panels.T, strict=True):
    nets[name] = net = fastmlp.MLP(layers, "tanh", "mse", fastmlp.Adam(0.003))
    net.fit(*train, epochs=20_000, validation=validation, patience=patience).plot(bottom)
    losses[name] = net.evaluate(*validation)["loss"]
    top.plot(*train, ".", grid, net.predict(grid))
    top.set(title=f"{name}: validation loss {losses[name]:.2f}", xlabel="x", ylabel="y")
    bottom.set_yscale("log")
figure.savefig("overfitting.png")

chosen = min(losses, key=losses.get)
print(f"chosen: {chosen}, with test loss {nets[chosen].evaluate(*test)['loss']:.3f}")

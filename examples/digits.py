"""Train on scikit-learn's bundled handwritten digits, and compare with plain NumPy."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastmlp

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)

seconds = []
for backend in ("auto", "numpy"):
    fastmlp.MLP("64-100-10", backend=backend).fit(X_train, y_train, epochs=1)  # compiles, once
    net = fastmlp.MLP("64-100-10", backend=backend)
    started = time.perf_counter()
    net.fit(X_train, y_train, epochs=200)
    seconds.append(time.perf_counter() - started)
    accuracy = net.evaluate(X_test, y_test)["accuracy"]
    print(f"{net.backend}: {accuracy:.1%} test accuracy after 200 epochs in {seconds[-1]:.3f} s")
print(f"speed-up over NumPy: {seconds[1] / seconds[0]:.1f}x")

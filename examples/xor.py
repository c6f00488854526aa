"""No line separates XOR, so a perceptron fails on it. One hidden layer succeeds."""

import fastmlp

X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]

perceptron = fastmlp.Perceptron(2).fit(X, y)
print(perceptron)

net = fastmlp.MLP("2-8-1", "tanh", "binary_cross_entropy", fastmlp.Adam(0.05))
net.fit(X, y, epochs=300)
predicted = net.predict(X).round().astype(int).ravel().tolist()
print("MLP:", predicted)

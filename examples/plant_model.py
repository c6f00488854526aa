"""Learn one time step of a driven pendulum, then simulate it in closed loop."""

import numpy as np

import fastmlp


def pendulum(state, torque):
    angle, speed = state.T
    speed = speed + 0.1 * (torque - np.sin(angle) - 0.3 * speed)
    return np.stack([angle + 0.1 * speed, speed], axis=-1)


random = np.random.default_rng(0)
states, torques = random.uniform(-2, 2, (5000, 2)), random.uniform(-1, 1, 5000)
net = fastmlp.MLP("3-64-2", "gelu", "mse", fastmlp.Adam(0.01), schedule=fastmlp.CosineDecay(200))
net.fit(np.column_stack([states, torques]), pendulum(states, torques), epochs=200)

drive, true = 0.3 * np.sin(0.05 * np.arange(200)), [np.array([1.0, 0.0])]
for torque in drive:
    true.append(pendulum(true[-1], torque))
worst = abs(net.rollout(true[0], inputs=drive) - true[1:]).max()
print(f"largest error over {len(drive)} steps: {worst:.4f}")

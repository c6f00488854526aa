"""Learn a driven pendulum from noisy recordings, then simulate it in closed loop.

Training on single steps learns the noise's bias. Training on whole trajectories does not.
"""

import copy

import numpy as np

import fastmlp

random = np.random.default_rng(0)


def record(runs, steps):
    """The true states, (steps + 1, runs, 2), and the torques that drove them."""
    phases = random.uniform(0, 7, runs) + random.uniform(0, 0.3, runs) * np.arange(steps)[:, None]
    torques = random.uniform(0, 0.5, runs) * np.sin(phases)
    states = [random.uniform(-1, 1, (runs, 2))]
    for torque in torques:
        angle, speed = states[-1].T
        speed = speed + 0.1 * (torque - np.sin(angle) - 0.3 * speed)
        states.append(np.column_stack([angle + 0.1 * speed, speed]))
    return np.array(states), torques[..., None]


def closed_loop_error(net):
    predicted = net.rollout(test_states[0], inputs=test_torques, residual=True)
    return np.sqrt(np.mean((predicted - test_states[1:]) ** 2))


states, torques = record(runs=128, steps=50)
states += random.normal(0, 0.03, states.shape)
test_states, test_torques = record(runs=50, steps=200)

# The network gives the state's change, which is easier to learn than the next state.
# Errors grow along a trajectory, so the first gradients are huge unless they are clipped.
one_step = fastmlp.MLP("3-64-2", "gelu", "mse", fastmlp.Adam(0.01), clip_norm=1, standardize=True)
one_step.schedule = fastmlp.CosineDecay(400)
through_time = copy.deepcopy(one_step)

X = np.concatenate([states[:-1], torques], axis=2).reshape(-1, 3)
one_step.fit(X, np.diff(states, axis=0).reshape(-1, 2), epochs=400)
through_time.fit_rollout(states[0], states[1:], torques, epochs=400, batch_size=8, residual=True)

errors = closed_loop_error(one_step), closed_loop_error(through_time)
print("error over 200 steps: {:.4f} from single steps, {:.4f} from trajectories".format(*errors))

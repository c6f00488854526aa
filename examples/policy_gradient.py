"""Balance a pole on a cart with PPO, whose loss is a formula with two extra target columns."""

import numpy as np

import fastmlp

CARTS, STEPS, DISCOUNT = 64, 200, 0.97
random = np.random.default_rng(0)


def ratio_and_slope(probabilities, taken, m):
    """The action's probability over its old one, and the advantage unless that is clipped."""
    advantage, old = m.extra(0), m.extra(1)
    ratio = m.sum(probabilities * taken) / old
    clipped = m.minimum(m.maximum(ratio, 0.8), 1.2)
    free = ratio * advantage <= clipped * advantage
    return m.where(free, ratio, clipped), m.where(free, advantage, 0)


@fastmlp.loss(output="softmax", reduction="sum", extra_targets=2)
def ppo(probabilities, taken, m):
    ratio, _ = ratio_and_slope(probabilities, taken, m)
    return -taken * ratio * m.extra(0)


@ppo.derivative
def _(probabilities, taken, m):
    _, advantage = ratio_and_slope(probabilities, taken, m)
    return -taken * advantage / m.extra(1)


def pushed(state, action):
    """The carts 20 ms later. A state is the position, the speed, the angle and its rate."""
    _, speed, angle, turning = state.T
    push = (20 * action - 10 + 0.05 * turning**2 * np.sin(angle)) / 1.1
    spin = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    changes = speed, push - spin * np.cos(angle) / 22, turning, spin
    return state + 0.02 * np.column_stack(changes)


def play(policy):
    """For each step of a cart whose pole still stands: its state and the loss's targets."""
    state, upright, steps = random.uniform(-0.05, 0.05, (CARTS, 4)), np.ones(CARTS, bool), []
    for _ in range(STEPS):
        probabilities = policy.predict(state)
        action = (random.random(CARTS) < probabilities[:, 1]).astype(int)
        steps.append((state, action, probabilities[np.arange(CARTS), action], upright))
        state = pushed(state, action)
        upright = upright & (abs(state[:, 0]) < 2.4) & (abs(state[:, 2]) < 0.21)
    states, actions, olds, upright = map(np.array, zip(*steps, strict=True))
    returns = upright.astype(float)
    returns[-1] /= 1 - DISCOUNT  # a pole that still stands is taken to stay up
    for step in reversed(range(STEPS - 1)):
        returns[step] += DISCOUNT * returns[step + 1]
    advantages = (returns - returns[upright].mean()) / (returns[upright].std() + 1e-6)
    return states[upright], np.stack([actions, advantages, olds], axis=-1)[upright]


policy = fastmlp.MLP("4-32-2", "tanh", ppo, fastmlp.Adam(0.005))
for _ in range(25):
    X, y = play(policy)
    policy.fit(X, y, epochs=3, batch_size=256)
mean_steps = len(X) / CARTS
print(f"the pole stands for {mean_steps:.0f} of {STEPS} steps")

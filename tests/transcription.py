"""Rec-NAC as the paper states it, in plain NumPy. It shares no code with the package.

Θ is one array with a row (W[i], U[i]) for each unit, as in equation 8. Gradients are carried
forward beside the hidden state, where the package runs them backward.
"""

from typing import NamedTuple

import numpy as np

ACTIVATIONS = {
    "tanh": (np.tanh, lambda z: 1 / np.cosh(z) ** 2),
    "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), lambda z: 1 / (2 + 2 * np.cosh(z))),
}


class Episode(NamedTuple):
    """One pair (Y_t, A_t) for each reward, and one more unless the episode ended."""

    pairs: list
    rewards: list


class Net(NamedTuple):
    theta: np.ndarray  # [m, 1 + d]
    signs: np.ndarray  # c
    actions: int
    activation: str = "tanh"

    def output(self, pairs):
        """F_t and its gradient after the inputs (Y_0, A_0) … (Y_t, A_t): equations 6 and 7."""
        rho, slope = ACTIVATIONS[self.activation]
        w, u = self.theta[:, 0], self.theta[:, 1:]
        hidden, gradient = np.zeros(len(w)), np.zeros_like(self.theta)
        for observation, action in pairs:
            x = np.zeros(u.shape[1])
            x[observation] = x[action - self.actions] = 0.5**0.5
            z = w * hidden + u @ x
            direct = np.column_stack([hidden, np.tile(x, (len(w), 1))])
            hidden, gradient = rho(z), slope(z)[:, None] * (direct + w[:, None] * gradient)
        c = self.signs / np.sqrt(len(w))
        return c @ hidden, c[:, None] * gradient

    def candidates(self, past, observation):
        """F_t and its gradient for every action that could follow the history."""
        both = [self.output([*past, (observation, action)]) for action in range(self.actions)]
        return tuple(map(np.array, zip(*both, strict=True)))

    def policy(self, past, observation):
        """π of equation 15, and the score ∇ ln π of every action."""
        outputs, gradients = self.candidates(past, observation)
        chances = np.exp(outputs) / np.exp(outputs).sum()
        return chances, gradients - np.tensordot(chances, gradients, 1)


class Ball:
    """The max-norm ball of section 3.2. `hits` says which of W and U it has moved."""

    def __init__(self, centre, radii):
        self.centre, self.hits = centre, set()
        self.reach = np.array(radii) / np.sqrt(len(centre))

    def project(self, theta):
        theta = theta.copy()
        for unit, centre in zip(theta, self.centre, strict=True):
            for name, part, reach in zip("WU", (np.s_[:1], np.s_[1:]), self.reach, strict=True):
                distance = np.linalg.norm(unit[part] - centre[part])
                if distance > reach:
                    self.hits.add(name)
                    unit[part] = centre[part] + (unit[part] - centre[part]) * reach / distance
        return theta


def rec_td(critic, episodes, discount, step_size, ball):
    """Algorithm 2: the critic at the mean of Θ(0) … Θ(K - 1)."""
    iterates = []
    for pairs, rewards in episodes:
        iterates.append(critic.theta)
        ascent = np.zeros_like(critic.theta)
        for t, reward in enumerate(rewards):
            now, gradient = critic.output(pairs[: t + 1])
            later = critic.output(pairs[: t + 2])[0] if t + 1 < len(pairs) else 0
            ascent += discount**t * (reward + discount * later - now) * gradient
        critic = critic._replace(theta=ball.project(critic.theta + step_size * ascent))
    return critic._replace(theta=np.mean(iterates, axis=0))


def compatible_sgd(actor, critic, episodes, discount, step_size, ball):
    """Section 6.1: the mean of ω(0) … ω(K - 1)."""
    omega, iterates = np.zeros_like(actor.theta), []
    for pairs, rewards in episodes:
        iterates.append(omega)
        gradient = np.zeros_like(omega)
        for t, (observation, action) in enumerate(pairs[: len(rewards)]):
            chances, scores = actor.policy(pairs[:t], observation)
            values = critic.candidates(pairs[:t], observation)[0]
            residual = np.vdot(scores[action], omega) - (values[action] - chances @ values)
            gradient += 2 * discount**t * residual * scores[action]
        omega = ball.project(omega - step_size * gradient)
    return np.mean(iterates, axis=0)


def every_history(tables, actor, depth):
    """Each history of up to `depth` actions, with its chance and its true Q_t and advantage.

    Returns:
        V, and {pairs: (chance, Q, advantage)}, for a model that pays nothing after `depth` steps.
    """
    found = {}

    def value(past, observation, chance, belief):
        policy, values = actor.policy(past, observation)[0], tables.reward @ belief
        histories = [(*past, (observation, action)) for action in range(actor.actions)]
        for action, pairs in enumerate(histories if len(past) + 1 < depth else ()):
            joint = (belief @ tables.transition[action])[:, None] * tables.observation[action]
            for seen, odds in enumerate(joint.sum(axis=0)):
                later = value(pairs, seen, chance * policy[action] * odds, joint[:, seen] / odds)
                values[action] += tables.discount * odds * later
        for pairs, odds, worth in zip(histories, policy, values, strict=True):
            found[pairs] = chance * odds, worth, worth - policy @ values
        return policy @ values

    return value((), tables.observation.shape[2], 1.0, tables.start), found

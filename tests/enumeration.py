"""Ground truth by brute force: every path of a tiny model, in plain NumPy."""

import itertools

import numpy as np

import rnac_jax as rn


def tiny_model(seed=0, discount=0.3, states=3, actions=2, observations=2):
    random = np.random.default_rng(seed)
    return rn.from_dense(
        random.dirichlet(np.ones(states)),
        random.dirichlet(np.full(states, 0.5), (actions, states)),
        random.dirichlet(np.full(observations, 0.5), (actions, states)),
        random.normal(size=(actions, states)),
        discount,
    )


def posterior(tables, actions, observations):
    """P(last state | history), as a sum over every sequence of states."""
    joint = np.zeros(len(tables.start))
    for path in itertools.product(range(len(joint)), repeat=len(actions) + 1):
        chance = tables.start[path[0]]
        for before, after, action, seen in zip(path, path[1:], actions, observations, strict=False):
            chance *= tables.transition[action, before, after]
            chance *= tables.observation[action, after, seen]
        joint[path[-1]] += chance
    return joint / joint.sum()


def _deeper(tables, mass):
    """From P(history, state) [H, S] to P(state, observation | action) of each, [H, A, Y, S]."""
    return np.einsum("hs,ast,aty->hayt", mass, tables.transition, tables.observation)


def value_of_every_history(tables, play, memory, mass, depth):
    """The discounted reward of `depth` steps, from histories with the given memory and mass.

    `play(memories)` gives their action probabilities [H, A] and their next memories, in the
    order of (history, action, observation).
    """
    total = 0.0
    for time in range(depth):
        chances, memory = play(memory)
        total += tables.discount**time * np.einsum("hs,ha,as", mass, chances, tables.reward)
        mass = (_deeper(tables, mass) * chances[..., None, None]).reshape(-1, mass.shape[1])
    return total


def optimal_value(tables, depth):
    """Expectimax over every history of `depth` steps."""

    def best(mass, left):
        values = mass @ tables.reward.T
        if left > 1:
            deeper = _deeper(tables, mass)
            later = best(deeper.reshape(-1, mass.shape[1]), left - 1).reshape(deeper.shape[:3])
            values += tables.discount * later.sum(axis=2)
        return values.max(axis=1)

    return best(tables.start[None], depth)[0]

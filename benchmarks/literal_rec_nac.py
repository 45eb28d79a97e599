"""Rec-NAC as the paper writes it: a fresh trajectory for every SGD step, and plain autodiff.

This is what the paper preset's speed is compared with, so it is written with care. A whole run is
one compiled call, a trajectory's random numbers are drawn at once, one-hots are look-ups, and the
environment's step is the package's. It is for tabular models whose episodes never end.
"""

from functools import partial

import jax
import jax.numpy as jnp


def initial(key, settings, env):
    """Definition 3.1: the weights (W, U's rows for observations, for actions), and c."""
    half, spaces = settings.width // 2, env.spaces
    w_key, y_key, a_key, c_key = jax.random.split(key, 4)
    weights = (
        settings.recurrent_scale * jax.random.rademacher(w_key, (half,), float),
        jax.random.normal(y_key, (spaces.observations, half)),
        jax.random.normal(a_key, (spaces.actions, half)),
    )
    signs = jax.random.rademacher(c_key, (half,), float)
    twinned = tuple(jnp.concatenate([part, part], axis=-1) for part in weights)
    return twinned, jnp.concatenate([signs, -signs]) / settings.width**0.5


def project(weights, centre, settings):
    """Section 3.2."""
    root = settings.width**0.5
    w, seen, acted = (part - middle for part, middle in zip(weights, centre, strict=True))
    reach = settings.recurrent_radius / root
    distance = root * jnp.sqrt(jnp.sum(seen**2, axis=0) + jnp.sum(acted**2, axis=0))
    shrink = settings.input_radius / jnp.maximum(distance, settings.input_radius)
    moved = jnp.clip(w, -reach, reach), shrink * seen, shrink * acted
    return jax.tree.map(jnp.add, centre, moved)


def hiddens(weights, observations, actions):
    """Equation 6: H_t, shape [T, M]."""
    w, seen, acted = weights

    def advance(hidden, drive):
        hidden = jnp.tanh(w * hidden + drive)
        return hidden, hidden

    drives = (seen[observations] + acted[actions]) / 2**0.5
    return jax.lax.scan(advance, jnp.zeros_like(w), drives)[1]


def candidates(weights, earlier, observation):
    """H_t for each action, shape [A, M], from H_{t-1}."""
    w, seen, acted = weights
    return jnp.tanh((w * earlier)[None] + (seen[observation][None] + acted) / 2**0.5)


def outputs(weights, readout, observations, actions):
    """Equation 7: F_t for each action, shape [T, A]."""
    earlier = jnp.pad(hiddens(weights, observations[:-1], actions[:-1]), ((1, 0), (0, 0)))
    return jax.vmap(candidates, (None, 0, 0))(weights, earlier, observations) @ readout


def trajectory(key, actor, readout, env, length):
    """Observations, actions and rewards, by the policy of equation 15."""
    action_key, env_key = jax.random.split(key)
    noise = env.noise(env_key, (length + 1,))

    def advance(carry, draws):
        state, observation, hidden = carry
        options = candidates(actor, hidden, observation)
        action = jnp.argmax(options @ readout + draws[0])
        outcome = env.step(draws[1], state, action)
        carry = outcome.state, outcome.observation, options[action]
        return carry, (observation, action, outcome.reward)

    draws = jax.random.gumbel(action_key, (length, env.spaces.actions)), noise[1:]
    return jax.lax.scan(advance, (*env.reset(noise[0]), jnp.zeros_like(readout)), draws)[1]


def averaged_sgd(key, direction, start, step_size, count, settings):
    """The mean iterate of `count` projected steps."""

    def advance(carry, key):
        point, total = carry
        moved = jax.tree.map(lambda x, d: x + step_size * d, point, direction(key, point))
        return (project(moved, start, settings), jax.tree.map(jnp.add, total, point)), None

    zero = jax.tree.map(jnp.zeros_like, start)
    (_, total), _ = jax.lax.scan(advance, (start, zero), jax.random.split(key, count))
    return jax.tree.map(lambda part: part / count, total)


def iterate(key, actor, readout, settings, env):
    """One pass of Algorithm 1: a new critic, Rec-TD, Rec-NPG. Returns the next actor."""
    critic_key, td_key, npg_key = jax.random.split(key, 3)
    first_critic, critic_readout = initial(critic_key, settings, env)
    discounts = env.discount ** jnp.arange(settings.horizon)
    largest = jnp.abs(env.reward).max()

    def semi_gradient(key, critic):
        *history, rewards = trajectory(key, actor, readout, env, settings.horizon + 1)
        values, pull = jax.vjp(lambda weights: hiddens(weights, *history) @ critic_readout, critic)
        errors = rewards[:-1] / largest + env.discount * values[1:] - values[:-1]
        return pull(jnp.append(discounts * errors, 0))[0]

    sgd = partial(averaged_sgd, settings=settings)
    critic = sgd(td_key, semi_gradient, first_critic, settings.critic_step_size, settings.batch)

    def descent(key, omega):
        *history, _ = trajectory(key, actor, readout, env, settings.horizon)
        taken = jnp.arange(settings.horizon), history[1]

        def log_policy(weights):
            logs = jax.nn.log_softmax(outputs(weights, readout, *history))
            return logs[taken], jnp.exp(logs)

        _, scores, chances = jax.linearize(log_policy, actor, has_aux=True)
        values = outputs(critic, critic_readout, *history)
        advantages = values[taken] - jnp.einsum("ta,ta->t", chances, values)
        return jax.grad(lambda omega: -discounts @ (scores(omega) - advantages) ** 2)(omega)

    zero = jax.tree.map(jnp.zeros_like, actor)
    omega = sgd(npg_key, descent, zero, settings.solver_step_size, settings.actor_batch)
    return jax.tree.map(lambda weights, step: weights + settings.step_size * step, actor, omega)


def train(key, settings, env, iterations):
    """The actor's weights and c. `settings` is a prepared `RecNAC.paper()`, for its numbers."""
    actor_key, steps_key = jax.random.split(key)
    actor, readout = initial(actor_key, settings, env)

    def advance(number, actor):
        return iterate(jax.random.fold_in(steps_key, number), actor, readout, settings, env)

    return jax.lax.fori_loop(0, iterations, advance, actor), readout

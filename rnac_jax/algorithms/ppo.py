"""Recurrent PPO (Schulman et al., 2017), the rival that Rec-NAC is measured against."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax import keys
from rnac_jax.algorithms.info import Info, info_of
from rnac_jax.algorithms.settings import checked, filled, number, setting, size, switch
from rnac_jax.algorithms.sizes import HORIZON, MOST_STEPS, check_memory
from rnac_jax.data.batch import each_step, lanes_of, played_steps
from rnac_jax.data.collector import Collector, CollectorState, Experience
from rnac_jax.data.normalisation import RewardScale
from rnac_jax.data.returns import td_errors
from rnac_jax.interfaces import Env
from rnac_jax.kernels.short_axes import total
from rnac_jax.networks.building import MOST_UNITS, RULES, make_actor_critic
from rnac_jax.networks.derivatives import outputs_of, trace_of
from rnac_jax.networks.moments import safe_divide
from rnac_jax.networks.network import History, Network
from rnac_jax.networks.weights import Weights

BASELINE: dict[str, Any] = {
    "step_size": 3e-3,
    "entropy": 0.05,
    "trace_decay": 0.9,
    "clip": 0.2,
    "value_weight": 0.25,
    "gradient_clip": 0.5,
    "restart": 1.0,
    "centre_rewards": False,
}


class State(NamedTuple):
    network: Network
    optimiser: Any  # Adam's moments
    collector: CollectorState
    rewards: RewardScale


class _Data(NamedTuple):
    """What the loss needs of T steps. Every leaf has B as its second axis."""

    history: History
    distribution: Any  # what each action was drawn from
    before: Any  # the cell's memory at step -1
    advantages: Array
    returns: Array


class PPO(struct.PyTreeNode):
    """Recurrent PPO. `PPO.baseline()` is the fixed set-up that speeds are compared with."""

    cell: Any = setting("gru", RULES["cell"])
    encoder: Any = setting(None, RULES["encoder"])
    width: int = size(32, "Units in every layer, but for a flax cell's own.", high=MOST_UNITS)
    horizon: int = size(40, HORIZON, high=MOST_STEPS)
    batch: int = size(32, "Trajectories in an iteration.")
    epochs: int = size(4, "Passes over each batch.", high=1000)
    minibatches: int = size(4, "Gradient steps in a pass; fewer if the batch is smaller.")
    step_size: float = number(None, "Adam's first step size, 0.00575. It falls linearly to zero.")
    entropy: float = number(None, "The entropy bonus's first weight, 0.017. It falls likewise.")
    trace_decay: float = number(0.74, "λ of the advantages and the returns.", high=1)
    clip: float = number(0.083, "How far a probability ratio may move from 1.")
    value_weight: float = number(0.65, "The weight of the squared value error.")
    gradient_clip: float = number(0.5, "The largest norm of a gradient.")
    restart: float = number(1.8, "A step restarts its episode with this chance times 1 - γ.")
    centre_rewards: bool = switch(True, "Subtract the running mean from the rewards.")

    warm_started: bool = struct.field(pytree_node=False, default=False)  # `train` sets it

    @classmethod
    def baseline(cls, **settings: Any) -> Self:
        """PPO as it is commonly set up, whatever the defaults are."""
        return cls(**BASELINE | settings)

    def prepare(self, env: Env, steps: int) -> Self:
        # A new run's steps and exploration would undo a warm start.
        step_size, entropy = (3e-4, 0.001) if self.warm_started else (5.75e-3, 0.017)
        clean: Self = filled(checked(self), steps, step_size=step_size, entropy=entropy)
        check_memory(clean.horizon, clean.batch, 3 * clean.width, env)
        return clean

    @property
    def steps_per_iteration(self) -> int:
        return self.horizon * self.batch

    @property
    def collector(self) -> Collector:
        return Collector(self.batch, self.horizon, self.restart)

    def init(self, key: Array, env: Env) -> State:
        network = make_actor_critic(key, env, self.width, self.cell, self.encoder)
        moments = self._optimiser(1.0).init(network.weights)
        return State(network, moments, self.collector.init(network, env), RewardScale.unknown())

    def warm_start(self, state: State, policy: Network, env: Env) -> State:
        """The first state, with `policy` as the network."""
        return state._replace(network=policy)

    def step(self, key: Array, state: State, env: Env, progress: Array) -> tuple[State, Info]:
        collect_key, learn_key = keys.split(key)
        collector, experience = self.collector.collect(
            collect_key, state.collector, state.network, env
        )
        return self.learn(learn_key, state._replace(collector=collector), env, experience, progress)

    def learn(
        self, key: Array, state: State, env: Env, experience: Experience, progress: Array
    ) -> tuple[State, Info]:
        """All of an iteration that follows the collecting of its trajectories."""
        network, remaining = state.network, 1 - progress
        rewards = state.rewards.standard(experience.batch, env)
        applied = rewards if self.centre_rewards else rewards._replace(level=jnp.zeros(()))
        batch = applied.apply(experience.batch, env)
        values = _values(network, jnp.concatenate([experience.features, experience.last_features]))
        errors = td_errors(values, batch, env.discount, self.trace_decay)
        advantages = safe_divide(errors - errors.mean(), errors.std())
        history, distribution = played_steps((batch.history, batch.distribution))
        data = _Data(
            history, distribution, experience.before, advantages, values[:-1, :, 0] + errors
        )
        optimiser = self._optimiser(remaining)

        def descend(carry: tuple[Weights, Any], lanes: Array) -> tuple[tuple[Weights, Any], None]:
            weights, moments = carry
            gradient = jax.grad(self._loss)(weights, network, lanes_of(data, lanes), remaining)
            updates, moments = optimiser.update(gradient, moments)
            return (jax.tree.map(jnp.add, weights, updates), moments), None

        start = network.weights, state.optimiser
        (weights, moments), _ = jax.lax.scan(descend, start, self._order(key))
        encoder = network.encoder.having_seen(batch.history.observation, self.warm_started)
        state = State(
            network.replace(weights=weights, encoder=encoder), moments, state.collector, rewards
        )
        return state, info_of(state.collector.earned, applied, batch, values, errors, weights)

    def policy(self, state: State, env: Env) -> Network:
        return state.network

    def _optimiser(self, remaining: Array | float) -> Any:
        import optax  # slow to import, and Rec-NAC's defaults do without it

        clip = optax.clip_by_global_norm(self.gradient_clip)
        return optax.chain(clip, optax.adam(self.step_size * remaining, eps=1e-5))

    def _order(self, key: Array) -> Array:
        """The lanes of each gradient step, shape [steps, lanes]."""
        count = min(self.minibatches, self.batch)
        orders = jnp.argsort(keys.uniform(key, (self.epochs, self.batch)), axis=1)
        return orders[:, : self.batch - self.batch % count].reshape(self.epochs * count, -1)

    def _loss(self, weights: Weights, network: Network, data: _Data, remaining: Array) -> Array:
        network = network.replace(weights=weights)
        trace = trace_of(network, data.history, data.before)

        def gain(old: Any, outputs: Array, action: Any, advantage: Array) -> Any:
            new = old.with_outputs(outputs)
            ratio = jnp.exp(new.log_probability(action) - old.log_probability(action))
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            # This has the entropy's gradient, but stops widening a Gaussian at uniform play.
            rising = jax.lax.stop_gradient(new).entropy_gradient()
            bonus = self.entropy * remaining * total(rising * outputs)[0]
            return jnp.minimum(ratio * advantage, clipped * advantage) + bonus

        outputs = outputs_of(network, trace)
        gains = each_step(gain)(data.distribution, outputs, data.history.action, data.advantages)
        errors = _values(network, trace.hiddens)[..., 0] - data.returns
        return jnp.mean(self.value_weight * errors**2 - gains)


def _values(network: Network, hiddens: Array) -> Array:
    values: Array = each_step(lambda x: network.head.value(network.weights.head, x))(hiddens)
    return values

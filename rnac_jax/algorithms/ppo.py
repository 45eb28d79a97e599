"""Recurrent PPO (Schulman et al., 2017), the rival that Rec-NAC is measured against."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.actions import logarithm, softmax, total
from rnac_jax.algorithms.batch import Batch, Played, lanes_of, play_on, waiting_lanes
from rnac_jax.algorithms.returns import Units, Values, start_value, taken, td_errors
from rnac_jax.algorithms.settings import checked, choice, number, size, switch
from rnac_jax.algorithms.sizes import HORIZON, MOST_STEPS, MOST_UNITS, check_memory
from rnac_jax.interfaces import Env
from rnac_jax.networks.actor_critic import ActorCritic, Layers, make_actor_critic
from rnac_jax.networks.moments import per
from rnac_jax.rollout import Lanes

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
    network: ActorCritic
    optimiser: Any  # Adam's moments
    lanes: Lanes
    units: Units


class Info(NamedTuple):
    value: Array  # from the trajectories that began an episode
    entropy: Array  # of the policy, in nats a step
    critic_error: Array  # the root mean square of the advantages, in units of reward
    diverged: Array


class _Data(NamedTuple):
    batch: Batch
    before: Array  # H_{-1}, [1, B, M]
    advantages: Array  # [T, B]
    returns: Array  # [T, B]


class PPO(struct.PyTreeNode):
    """Recurrent PPO. `PPO.baseline()` is the fixed set-up that speeds are compared with."""

    cell: str = choice("gru", ("indrnn",), "The recurrent cell.")
    width: int = size(32, "Units in every layer.", high=MOST_UNITS)
    horizon: int = size(40, HORIZON, high=MOST_STEPS)
    batch: int = size(32, "Trajectories in an iteration.")
    epochs: int = size(4, "Passes over each batch.", high=1000)
    minibatches: int = size(4, "Gradient steps in a pass; fewer if the batch is smaller.")
    step_size: float = number(5.75e-3, "Adam's first step size. It falls linearly to zero.")
    entropy: float = number(0.017, "The entropy bonus's first weight. It falls linearly to zero.")
    trace_decay: float = number(0.74, "λ of the advantages and the returns.", high=1)
    clip: float = number(0.083, "How far a probability ratio may move from 1.")
    value_weight: float = number(0.65, "The weight of the squared value error.")
    gradient_clip: float = number(0.5, "The largest norm of a gradient.")
    restart: float = number(1.8, "A step restarts its episode with this chance times 1 - γ.")
    centre_rewards: bool = switch(True, "Subtract the running mean from the rewards.")

    @classmethod
    def baseline(cls, **settings: Any) -> Self:
        """PPO as it is commonly set up, whatever the defaults are."""
        return cls(**BASELINE | settings)

    def prepare(self, env: Env, steps: int) -> Self:
        clean: Self = checked(self)
        check_memory(clean.horizon, clean.batch, 3 * clean.width, env)
        return clean

    @property
    def steps_per_iteration(self) -> int:
        return self.horizon * self.batch

    def init(self, key: Array, env: Env) -> State:
        network_key, lanes_key = jax.random.split(key)
        network = make_actor_critic(network_key, env, self.width, self.cell)
        lanes = waiting_lanes(lanes_key, env, self.batch, self.width)
        return State(network, self._optimiser(1.0).init(network.layers), lanes, Units.unknown())

    def step(self, key: Array, state: State, env: Env, progress: Array) -> tuple[State, Info]:
        play_key, order_key = jax.random.split(key)
        network, left = state.network, 1 - progress
        lanes, played = play_on(play_key, network, env, state.lanes, self.horizon, self.restart)
        tracked = state.units.standard(played.batch, env.discount)
        units = tracked if self.centre_rewards else tracked._replace(level=jnp.zeros(()))
        batch, values = units.apply(played.batch, env.discount), _values(network, played)
        errors = td_errors(values, batch, env.discount, self.trace_decay)
        advantages = per(errors - errors.mean(), errors.std())
        data = _Data(batch, played.before, advantages, values.outputs[:-1, :, 0] + errors)
        optimiser = self._optimiser(left)

        def descend(carry: tuple[Layers, Any], chosen: Array) -> tuple[tuple[Layers, Any], None]:
            layers, moments = carry
            gradient = jax.grad(self._loss)(layers, network, lanes_of(data, chosen), left)
            updates, moments = optimiser.update(gradient, moments)
            return (jax.tree.map(jnp.add, layers, updates), moments), None

        start = network.layers, state.optimiser
        (layers, moments), _ = jax.lax.scan(descend, start, self._order(order_key))
        encoder = network.encoder.having_seen(batch.history.observation)
        info = Info(
            value=start_value(played.batch, values, units, env.discount),
            entropy=batch.entropy,
            critic_error=units.scale * jnp.sqrt(jnp.mean(errors**2)),
            diverged=~jnp.isfinite(layers.embedding.sum() + units.scale),
        )
        return State(network.replace(layers=layers, encoder=encoder), moments, lanes, tracked), info

    def policy(self, state: State, env: Env) -> ActorCritic:
        return state.network

    def _optimiser(self, left: Array | float) -> Any:
        import optax  # slow to import, and Rec-NAC's defaults do without it

        clip = optax.clip_by_global_norm(self.gradient_clip)
        return optax.chain(clip, optax.adam(self.step_size * left, eps=1e-5))

    def _order(self, key: Array) -> Array:
        """The lanes of each gradient step, shape [steps, lanes]."""
        count = min(self.minibatches, self.batch)
        orders = jnp.argsort(jax.random.uniform(key, (self.epochs, self.batch)), axis=1)
        return orders[:, : self.batch - self.batch % count].reshape(self.epochs * count, -1)

    def _loss(self, layers: Layers, network: ActorCritic, data: _Data, left: Array) -> Array:
        network = network.replace(layers=layers)
        history, drawn = jax.tree.map(lambda x: x[:-1], data.batch[:2])
        hiddens = jax.vmap(ActorCritic.unroll, (None, 1, 0), 1)(network, history, data.before[0])
        chances = softmax(jax.vmap(jax.vmap(network.logits))(hiddens))
        ratio = taken(chances, history.action) / taken(drawn, history.action)
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        gain = jnp.minimum(ratio * data.advantages, clipped * data.advantages)
        entropy = -total(chances * logarithm(chances))[..., 0]
        error = jax.vmap(jax.vmap(network.value))(hiddens)[..., 0] - data.returns
        return jnp.mean(self.value_weight * error**2 - gain - self.entropy * left * entropy)


def _values(network: ActorCritic, played: Played) -> Values:
    value = jax.vmap(jax.vmap(network.value))
    at_cut = None if played.at_cut is None else value(played.at_cut)
    return Values(jnp.concatenate([value(played.memories), value(played.last)]), at_cut)

"""Rec-TD as the loop's critic, with the paper's SGD or with Adam."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import struct
from jax import Array

from rnac_jax.algorithms.rec_nac.parts import Verdict
from rnac_jax.algorithms.rec_nac.rec_td import assess, rec_td, rec_td_with
from rnac_jax.data.batch import Batch, lanes_of
from rnac_jax.data.collector import Experience
from rnac_jax.data.returns import td_errors
from rnac_jax.interfaces import Env
from rnac_jax.networks.network import Network
from rnac_jax.networks.weights import Radii, project


class State(NamedTuple):
    network: Network
    optimiser: Any  # Adam's moments, or None
    before: Any  # its own cell's memory at step -1 in every lane, [1, B, ...]


class RecTD(struct.PyTreeNode):
    """A `Critic`: Algorithm 2 on the first `batch` trajectories."""

    step_size: float  # η_td
    trace_decay: float
    ball: Radii | None
    restart: float | None
    steps: int = struct.field(pytree_node=False)  # K_td
    batch: int = struct.field(pytree_node=False)
    actor_batch: int = struct.field(pytree_node=False)

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        # The semi-gradient adds up a trajectory's steps, and with uniform weights they all count.
        discounted = 0.8 if settings.projection else 0.2  # the ball holds a long step in
        step_size = discounted if settings.weighting == "discounted" else 0.5 / settings.horizon
        return {"critic_steps": settings.batch, "critic_step_size": step_size}

    def init(self, key: Array, env: Env, new_network: Callable[..., Network], lanes: int) -> State:
        network = new_network(key, outputs=None if env.spaces.discrete_actions else 1)
        return State(network, None, network.blank(1, lanes))

    def fit(
        self, state: State, actor: Network, experience: Experience, discount: Array, whitening: Any
    ) -> tuple[State, Verdict]:
        state = state._replace(network=state.network.replace(encoder=actor.encoder))
        data = experience.batch, state.before
        batch, before = lanes_of(data, slice(self.batch))
        state = self._update(state, batch, before, discount)
        # It judges the actor's lanes, and follows any others whose episodes go on.
        judged = slice(-self.actor_batch if self.restart is None else 0, None)
        batch, before = lanes_of(data, judged)
        values, trace = assess(state.network, batch, before)
        before = jax.tree.map(
            lambda old, new: old.at[:, judged].set(new[-2:-1]), state.before, trace.memories
        )
        errors = td_errors(values, batch, discount, self.trace_decay)
        return state._replace(before=before), Verdict(values, errors)

    def _update(self, state: State, batch: Batch, before: Any, discount: Array) -> State:
        options: Any = {"steps": self.steps, "trace_decay": self.trace_decay, "before": before}
        network = rec_td(state.network, batch, discount, self.step_size, self.ball, **options)
        return state._replace(network=network)


class AdamRecTD(RecTD):
    """The same with Adam, and its last iterate."""

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        return {"critic_steps": min(4, settings.batch), "critic_step_size": 0.015}

    def init(self, key: Array, env: Env, new_network: Callable[..., Network], lanes: int) -> State:
        state = super().init(key, env, new_network, lanes)
        return state._replace(optimiser=self._adam().init(state.network.weights))

    def _update(self, state: State, batch: Batch, before: Any, discount: Array) -> State:
        options: Any = {"steps": self.steps, "trace_decay": self.trace_decay, "before": before}
        start = state.network
        network, moments = rec_td_with(
            self._adam(), state.optimiser, start, batch, discount, **options
        )
        weights = project(network.weights, start.weights, self.ball, start.width)
        return state._replace(network=network.replace(weights=weights), optimiser=moments)

    def _adam(self) -> Any:
        import optax  # slow to import, and the defaults do without it

        return optax.adam(self.step_size, b1=0.7, b2=0.99)

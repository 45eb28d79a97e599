"""What the defaults add to the paper's least squares, so that a policy explores, then settles."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array

from rnac_jax.algorithms.rec_nac.parts import Schedule
from rnac_jax.algorithms.rec_nac.rec_npg import Problem
from rnac_jax.algorithms.settings import by_budget
from rnac_jax.data.batch import each_step
from rnac_jax.distributions.product import family
from rnac_jax.networks.moments import ema, safe_divide
from rnac_jax.networks.network import Network

_SPREAD_RATE = 0.084  # of the moving average of the advantages' variance; from a random search
_LEAST_SPREAD = 1e-4  # in units of value; below this, advantages are rounding errors


class WithBonus(Problem):
    """ℓ_T with a bonus, whose gradient joins the policy's in the normal equations."""

    bonus: Array  # its gradient by the network's outputs, [T, B, K]

    def loss(self, change: Array) -> Array:
        gain = jnp.sum(self.weight[..., None] * self.bonus * change) / self.weight.shape[1]
        return super().loss(change) - 2 * gain


class Exploration(struct.PyTreeNode):
    """Its state is the running standard deviation of the advantages."""

    optimism: float
    entropy: float
    barrier: float
    sharpening: float
    normalise_advantages: bool = struct.field(pytree_node=False)
    anneal: bool = struct.field(pytree_node=False)

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        """A long run has the time to gamble on risky actions, and to learn when they are safe."""
        if settings.warm_started or not settings.anneal:  # they would undo the start, or stay
            return {"optimism": 0.0, "entropy": 0.005, "barrier": 0.002}
        return {"optimism": by_budget(1.5, 4.0), "entropy": by_budget(0.12, 0.18), "barrier": 0.02}

    def shape(
        self, spread: Array, problem: Problem, advantages: Array, schedule: Schedule
    ) -> tuple[Array, Problem]:
        """The next state, and the problem with these advantages, in new units, and the bonuses.

        The unit is the spread of the problem's own, so a shorter credit leaves the bonuses' worth
        as it was. A running spread, unlike the batch's, keeps a batch with little signal small.
        Optimism softens the worst advantages, so that a risky action survives until it is learned.
        """
        fading = schedule.remaining**2
        variance = ema(spread**2, problem.advantages.var(), schedule.iteration, _SPREAD_RATE)
        spread = jnp.maximum(jnp.sqrt(variance), _LEAST_SPREAD)
        floor = -1 / (self.optimism * fading)
        if self.normalise_advantages:
            advantages = jnp.maximum((advantages - advantages.mean()) / spread, floor)
            advantages -= advantages.mean()
        else:
            advantages = jnp.maximum(advantages, floor)
        entropy = self.entropy * schedule.boldness * fading
        barrier = self.barrier * fading
        bonus = each_step(
            lambda pi: entropy * pi.entropy_gradient() + barrier * pi.barrier_gradient()
        )
        trace, distribution, weight = problem.trace, problem.distribution, problem.weight
        return spread, WithBonus(trace, distribution, weight, advantages, bonus(distribution))

    def sharpen(self, actor: Network, schedule: Schedule) -> Network:
        """Raise π to the power exp(sharpening) in all, mostly in the last fifth of a run.

        That removes the last of the exploration, which a damped natural step does only slowly.
        """
        if actor.frozen or not self.anneal:
            return actor
        progress, space = schedule.progress, actor.spaces.action_space
        share = 9 * progress**8 * safe_divide(progress, schedule.iteration)  # these sum to 1
        growth, shift = self.sharpening * share * family(space).sharpening(space)
        head = (
            (actor.weights.head * jnp.exp(growth)[None]).at[-1].add(shift * actor.feature_size**0.5)
        )
        return actor.replace(weights=actor.weights._replace(head=head))

"""The default step rule: the longest step that keeps the KL divergence within a limit."""

from typing import Any

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.flatten_util import ravel_pytree

from rnac_jax.algorithms.rec_nac.parts import Schedule, Solution
from rnac_jax.algorithms.rec_nac.rec_npg import Problem, npg_update
from rnac_jax.algorithms.settings import by_budget
from rnac_jax.data.batch import each_step, lanes_of
from rnac_jax.networks.derivatives import outputs_of, trace_of
from rnac_jax.networks.moments import safe_divide
from rnac_jax.networks.network import Network


class TrustRegion(struct.PyTreeNode):
    """A `StepRule`."""

    step_size: float  # the most that η_npg may be
    max_kl: float
    fisher_batch: int = struct.field(pytree_node=False)  # it measures the last so many trajectories

    @staticmethod
    def defaults(settings: Any) -> dict[str, Any]:
        max_kl = 0.005 if settings.warm_started else by_budget(0.04, 0.03)
        return {"step_size": 4.0, "max_kl": max_kl}

    def length(
        self, actor: Network, problem: Problem, solution: Solution, schedule: Schedule
    ) -> Array:
        length, limit = (
            jnp.asarray(self.step_size),
            self.max_kl * schedule.boldness * schedule.remaining,
        )
        if solution.gradient is not None:
            # To second order a step η ω has the divergence η² ω · G ω / 2, and G ω is the gradient.
            omega, gradient = (ravel_pytree(part)[0] for part in solution)
            curvature = jnp.abs(jnp.vdot(omega, gradient, precision="highest"))
            length = jnp.minimum(length, jnp.sqrt(safe_divide(2 * limit, curvature)))
        # A latch near its tipping point is far from quadratic, so measure, on other trajectories.
        others = lanes_of(problem, slice(-self.fisher_batch, None))
        divergence = measured_kl(npg_update(actor, solution.omega, length), others)
        return length * jnp.sqrt(safe_divide(limit, jnp.maximum(divergence, limit)))


def measured_kl(moved: Network, problem: Problem) -> Array:
    """The mean KL divergence from the policy that drew the data to `moved`."""
    outputs = outputs_of(moved, trace_of(moved, problem.trace.history, problem.trace.before))
    divergences = each_step(lambda pi, new: pi.kl(pi.with_outputs(new)))(
        problem.distribution, outputs
    )
    return jnp.sum(problem.weight * divergences) / problem.weight.sum()

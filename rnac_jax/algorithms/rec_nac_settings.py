"""Rec-NAC's settings: the defaults, the paper's, and those that follow from the task."""

import math
from typing import Any, Self

from flax import struct

from rnac_jax.algorithms.settings import checked, choice, number, size, switch
from rnac_jax.algorithms.sizes import HORIZON, MOST_STEPS, MOST_UNITS, check_memory
from rnac_jax.interfaces import Env
from rnac_jax.networks.indrnn import SPREAD_SCALE, Radii

# Every entry is one way in which the defaults depart from the paper, or one of its numbers.
PAPER: dict[str, Any] = {
    "width": 64,
    "readout": "frozen",
    "initialisation": "symmetric",
    "standardise_inputs": False,
    "projection": True,
    "horizon": 30,
    "batch": 1000,
    "actor_batch": 300,
    "restart": None,
    "weighting": "discounted",
    "reward_scaling": "largest",
    "critic": "sgd",
    "keep_critic": False,
    "trace_decay": 0.0,
    "advantage": "critic",
    "normalise_advantages": False,
    "optimism": 0.0,
    "entropy": 0.0,
    "barrier": 0.0,
    "solver": "sgd",
    "step_size": 5.0,
    "trust_region": False,
    "anneal": False,
}

# A long run can afford shorter steps and less biased returns, and needs them to keep hold of what
# rare states teach. It also has the time to gamble on risky actions, and then to learn when they
# are safe. Between 1M and 20M steps the defaults move from one value to the other.
_BY_BUDGET = {
    "step_size": (7.0, 2.5),
    "max_kl": (0.035, 0.02),
    "damping": (0.012, 0.04),
    "trace_decay": (0.85, 0.95),
    "optimism": (2.0, 6.0),
    "entropy": (0.08, 0.03),
    "barrier": (0.03, 0.05),
}


class Settings(struct.PyTreeNode):
    """The fields of `RecNAC`. `prepare` chooses those that are None by default.

    "a to b" in a setting's help is its default for budgets of up to 1M steps, and from 20M on.
    """

    # The networks.
    width: int = size(32, "Hidden units, m.", high=MOST_UNITS)
    cell: str = choice("indrnn", ("gru",), "The recurrent cell.")
    activation: str = choice("tanh", ("sigmoid",), "The IndRNN's activation, ϱ.")
    readout: str = choice("learned", ("frozen",), "A learned head, or the paper's fixed signs c.")
    initialisation: str = choice("spread", ("symmetric",), "Many time scales, or the paper's ±α.")
    recurrent_scale: float = number(None, "The largest first W, α: 1.35 spread, 0.9 symmetric.")
    flags: int = size(None, "Units of a spread that start as event flags: a quarter.", low=0)
    standardise_inputs: bool = switch(True, "Give real-valued observations mean 0 and spread 1.")
    projection: bool = switch(False, "Keep Rec-TD's and SGD's iterates in the max-norm ball.")
    project_actor: bool = switch(False, "Keep the actor in that ball too, as in problem (PO).")
    recurrent_radius: float = number(8.0, "The ball's radius for W, ρ_w.")
    input_radius: float = number(100.0, "The ball's radius for U, ρ_u.")

    # The data.
    horizon: int = size(None, f"{HORIZON} T; 32, or 64 from 4M steps.", high=MOST_STEPS)
    batch: int = size(None, "Trajectories in an iteration: more for a larger budget.")
    actor_batch: int = size(0, "Further trajectories, for the actor alone; 0 to share.", low=0)
    restart: float | None = number(
        1.5,
        "A step restarts its episode with this chance times 1 - γ; none restarts every trajectory.",
        optional=True,
    )
    weighting: str = choice("uniform", ("discounted",), "Weigh step t by 1, or by γ^t.")
    reward_scaling: str = choice(
        "standard", ("largest",), "Centre and scale rewards, or divide them by their largest size."
    )

    # The critic.
    critic: str = choice(
        "linear",
        ("adam", "sgd"),
        "Least-squares TD on the actor's hidden states, or Rec-TD on a network of its own.",
    )
    keep_critic: bool = switch(True, "Go on from the last iteration's critic.")
    critic_steps: int = size(None, "Rec-TD's steps, K_td: 4 for adam, one a trajectory for sgd.")
    critic_step_size: float = number(None, "η_td: 0.5 for linear, 0.015 for adam, 0.2 for sgd.")
    trace_decay: float = number(None, "λ of the returns: 0.85 to 0.95.", high=1)
    value_weight: float = number(
        0.44, "With cg, how much a linear critic's errors shape the IndRNN."
    )

    # The advantages.
    advantage: str = choice("return", ("critic",), "The sampled λ-return less V, or Q less V.")
    normalise_advantages: bool = switch(True, "Divide the advantages by their running spread.")
    optimism: float = number(None, "Raise advantages to at least -1 / this: 2 to 6; 0 for none.")
    entropy: float = number(None, "The weight of the policy's entropy: 0.08 to 0.03.")
    barrier: float = number(None, "The weight of the mean of ln π: 0.03 to 0.05.")

    # The least squares.
    solver: str = choice("cg", ("sgd",), "Conjugate gradients, or the paper's projected SGD.")
    solver_steps: int = size(None, "K_sgd: 4 for cg, one a trajectory for sgd.")
    solver_step_size: float = number(None, "η_sgd: 0.1, or 0.01 with uniform weights.")
    fisher_batch: int = size(None, "Trajectories in cg's Fisher products and in the KL check.")
    damping: float = number(None, "What cg adds to the Fisher matrix: 0.012 to 0.04.")

    # The natural step.
    step_size: float = number(None, "η_npg, or in a trust region its largest value: 7 to 2.5.")
    theory_step_size: bool = switch(False, "Take 1/√N for step_size, with N iterations.")
    trust_region: bool = switch(True, "Shorten each step to a mean KL divergence of max_kl.")
    max_kl: float = number(None, "That divergence: 0.035 to 0.02.")
    anneal: bool = switch(True, "Let max_kl and exploration fall to zero, and sharpen the policy.")
    sharpening: float = number(2.0, "With anneal, grow the logits by e to this, as a run ends.")

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The paper's update rules. Any setting can be changed alone."""
        return cls(**PAPER | settings)

    def prepare(self, env: Env, steps: int) -> Self:
        given: Self = checked(self)
        length = min(max(math.log(steps / 1e6, 20), 0), 1)
        ready = given._filled(
            horizon=64 if steps >= 4e6 else 32,
            flags=given.width // 4,
            **{k: round(a * (b / a) ** length, 4) for k, (a, b) in _BY_BUDGET.items()},
        )
        per_iteration = 8192 if steps >= 4e6 else 4096 if steps >= 5e5 else 2048
        ready = ready._filled(batch=max(4, per_iteration // ready.horizon))
        actor_lanes = ready.actor_batch or ready.batch
        ready = ready._filled(
            recurrent_scale=SPREAD_SCALE if ready.initialisation == "spread" else 0.9,
            critic_steps=ready.batch if ready.critic == "sgd" else min(4, ready.batch),
            critic_step_size={"linear": 0.5, "adam": 0.015, "sgd": 0.2}[ready.critic],
            solver_steps=actor_lanes if ready.solver == "sgd" else 4,
            solver_step_size=0.1 if ready.weighting == "discounted" else 0.01,
            fisher_batch=-(-actor_lanes // 4),
        )
        if ready.theory_step_size:
            ready = ready.replace(step_size=max(1, steps // ready.steps_per_iteration) ** -0.5)
        paired = ready.readout == "frozen" or ready.initialisation == "symmetric"
        if paired and ready.width % 2:
            raise ValueError(f"width must be even for the paper's twin units, got {ready.width}.")
        if ready.flags > ready.width:
            raise ValueError(f"flags must be at most the width, {ready.width}, got {ready.flags}.")
        candidates = env.spaces.actions if ready.readout == "frozen" else 1
        lanes = max(ready.batch + ready.actor_batch, ready.critic_steps, ready.solver_steps)
        check_memory(ready.horizon, lanes, ready.width * candidates, env)
        return ready

    @property
    def steps_per_iteration(self) -> int:
        return self.horizon * (self.batch + self.actor_batch)

    @property
    def radii(self) -> Radii:
        return Radii(self.recurrent_radius, self.input_radius)

    def _filled(self, **defaults: Any) -> Self:
        return self.replace(**{k: v for k, v in defaults.items() if getattr(self, k) is None})

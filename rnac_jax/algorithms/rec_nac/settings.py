"""Rec-NAC's settings in one flat table, and the parts that they choose.

A part's fields name the settings that it owns. A field `steps` of the critic is the setting
`critic_steps` if there is one, and else `steps`.
"""

import dataclasses
import math
from typing import Any, NamedTuple, Self

from flax import struct
from jax import Array

from rnac_jax.algorithms.rec_nac import defaults, linear_critic, network_critic
from rnac_jax.algorithms.rec_nac.advantages import ADVANTAGES
from rnac_jax.algorithms.rec_nac.conjugate_gradient import ConjugateGradient
from rnac_jax.algorithms.rec_nac.exploration import Exploration
from rnac_jax.algorithms.rec_nac.line_search_sgd import LineSearchSGD
from rnac_jax.algorithms.rec_nac.parts import Critic, Solver, StepRule
from rnac_jax.algorithms.rec_nac.preprocessing import REWARD_SCALINGS, Preprocessing
from rnac_jax.algorithms.rec_nac.rec_npg import CompatibleSGD, FixedStep
from rnac_jax.algorithms.rec_nac.trust_region import TrustRegion
from rnac_jax.algorithms.settings import (
    checked,
    choice,
    filled,
    number,
    setting,
    size,
    switch,
)
from rnac_jax.algorithms.sizes import HORIZON, MOST_STEPS, check_memory
from rnac_jax.data.collector import Collector
from rnac_jax.interfaces import Env
from rnac_jax.networks.building import RULES, check_design, make_network
from rnac_jax.networks.network import Network
from rnac_jax.networks.weights import Radii

CRITICS = {
    "linear": linear_critic.LinearCritic,
    "adam": network_critic.AdamRecTD,
    "sgd": network_critic.RecTD,
}
SOLVERS = {"cg": ConjugateGradient, "sgd": CompatibleSGD}

# Every entry is one way in which the defaults depart from the paper, or one of its numbers.
PAPER: dict[str, Any] = {
    "width": 64,
    "cell": "indrnn",
    "readout": "frozen",
    "initialisation": "symmetric",
    "standardise_inputs": False,
    "projection": True,
    "recurrent_radius": 2.0,
    "input_radius": 20.0,
    "horizon": 15,
    "batch": 1000,
    "actor_batch": 200,
    "restart": None,
    "weighting": "discounted",
    "reward_scaling": "largest",
    "critic": "sgd",
    "keep_critic": False,
    "trace_decay": 0.0,
    "advantage": "critic",
    "adaptive_credit": False,
    "normalise_advantages": False,
    "optimism": 0.0,
    "entropy": 0.0,
    "barrier": 0.0,
    "solver": "sgd",
    "step_size": 0.4,
    "trust_region": False,
    "anneal": False,
}


class Parts(NamedTuple):
    preprocessing: Preprocessing
    critic: Critic
    exploration: Exploration
    solver: Solver
    step_rule: StepRule


class Settings(struct.PyTreeNode):
    """The fields of `RecNAC`. `prepare` chooses those that are None by default.

    "a to b" in a setting's help is its default for budgets of up to 1M steps, and from 20M on.
    "Quick" is a run of under 4M steps on a tabular model, with the default critic and solver.
    """

    # The networks.
    width: int = setting(None, RULES["width"])
    cell: Any = setting(None, RULES["cell"])
    encoder: Any = setting(None, RULES["encoder"])
    activation: str = setting(None, RULES["activation"])
    readout: str = setting("learned", RULES["readout"])
    head_width: int = setting(None, RULES["head_width"])
    initialisation: str = setting(None, RULES["initialisation"])
    recurrent_scale: float = setting(None, RULES["recurrent_scale"])
    flags: int = setting(None, RULES["flags"])
    standardise_inputs: bool = setting(True, RULES["standardise_inputs"])
    projection: bool = switch(False, "Keep Rec-TD's and SGD's iterates in the max-norm ball.")
    project_actor: bool = switch(False, "Keep the actor in that ball too, as in problem (PO).")
    recurrent_radius: float = number(8.0, "The ball's radius for W, ρ_w.")
    input_radius: float = number(100.0, "The ball's radius for U, ρ_u.")

    # The data.
    horizon: int = size(
        None, f"{HORIZON} T; 32, or 64 from 4M steps or 128 units.", high=MOST_STEPS
    )
    batch: int = size(None, "Trajectories in an iteration: more for a larger budget.")
    actor_batch: int = size(0, "Further trajectories, for the actor alone; 0 to share.", low=0)
    restart: float | None = number(
        0.5,
        "A step restarts its episode with this chance times 1 - γ; none restarts every trajectory.",
        optional=True,
    )
    weighting: str = choice("uniform", ("uniform", "discounted"), "Weigh step t by 1, or by γ^t.")
    reward_scaling: str = choice(
        "standard",
        REWARD_SCALINGS,
        "Centre and scale rewards, or divide them by their largest size.",
    )

    # The critic.
    critic: Any = choice(
        "linear",
        CRITICS,
        "Least-squares TD on the actor's hidden states, or Rec-TD on a network of its own.",
        method="fit",
    )
    keep_critic: bool = switch(True, "Go on from the last iteration's critic.")
    critic_steps: int = size(None, "Rec-TD's steps, K_td: 4 for adam, one a trajectory for sgd.")
    critic_step_size: float = number(
        None,
        "η_td: 0.5 for linear (quick 0.3), 0.015 for adam, 0.5 / T for sgd (preset 0.8).",
    )
    trace_decay: float = number(
        None, "GAE's λ, of the returns: 0.85, 0.97 from 4M, quick 0.75.", high=1
    )
    value_weight: float = number(
        None, "With cg, how much a linear critic's errors shape the cell: 1.2 to 0.45, quick 2.5."
    )
    discrepancy: float | None = number(
        None, "The same for the λ-discrepancy, the gap to a second linear critic with λ = 0.1."
    )

    # The advantages.
    advantage: str = choice("return", ADVANTAGES, "The sampled λ-return less V, or Q less V.")
    adaptive_credit: bool = switch(
        None,
        "Mix in shorter horizons, where they measure better: on for linear, unless quick.",
    )
    normalise_advantages: bool = switch(True, "Divide the advantages by their running spread.")
    optimism: float = number(None, "Raise advantages to at least -1 / this: 1.5 to 4; 0 for none.")
    entropy: float = number(None, "The weight of the policy's entropy: 0.12 to 0.18.")
    barrier: float = number(None, "The weight of the mean of ln π: 0.02.")

    # The least squares.
    solver: str = choice("cg", SOLVERS, "Conjugate gradients, or the paper's projected SGD.")
    solver_steps: int = size(None, "K_sgd: 3 for cg (quick 2), one a trajectory for sgd.")
    solver_step_size: float = number(
        None, "η_sgd: 0.01, or 0.05 / T in the ball. With discounted weights, 0.1 and 0.7."
    )
    fisher_batch: int = size(None, "Trajectories in cg's Fisher products and in the KL check.")
    damping: float = number(None, "What cg adds to the Fisher matrix: 0.01.")

    # The natural step.
    step_size: float = number(None, "η_npg: 0.5, or in a trust region at most 4.")
    theory_step_size: bool = switch(False, "Take 1/√N for step_size, with N iterations.")
    trust_region: bool = switch(True, "Shorten each step to a mean KL divergence of max_kl.")
    max_kl: float = number(None, "That divergence: 0.04 to 0.03.")
    anneal: bool = switch(
        True, "Let max_kl and exploration fall to 0, and sharpen π. If off, explore little."
    )
    sharpening: float = number(2.0, "With anneal, grow the logits by e to this, as a run ends.")

    warm_started: bool = struct.field(pytree_node=False, default=False)  # `train` sets it

    @classmethod
    def paper(cls, **settings: Any) -> Self:
        """The paper's update rules. Any setting can be changed alone."""
        unset: dict[str, Any] = {"step_size": None} if settings.get("theory_step_size") else {}
        return cls(**PAPER | unset | settings)

    def prepare(self, env: Env, steps: int) -> Self:
        ready: Self = checked(self)
        ready = filled(ready, steps, **defaults.network_defaults(ready, env, steps))
        ready = filled(ready, steps, **defaults.batch_defaults(ready, steps))
        ready = ready._with_theory_step_size(steps)
        ready = filled(ready, steps, **defaults.learning_defaults(ready, env, steps))
        # The parts in use choose first. A subclass may still read the settings of the others.
        for kind in (*ready._kinds.values(), *_OPTIONAL_PARTS):
            ready = filled(ready, steps, **kind.defaults(ready))
        ready._check_fit(env)
        return ready

    def unused_settings(self) -> set[str]:
        """Those that change nothing, given the others. A subclass may use any."""
        if not type(self).__module__.startswith("rnac_jax."):
            return set()
        owned = {name for kind in _OPTIONAL_PARTS for name in _owned(kind, _OPTIONAL_PARTS[kind])}
        used = {name for role, kind in self._kinds.items() for name in _owned(kind, role)}
        unused = (owned - used) & {field.name for field in dataclasses.fields(self)}
        unused -= {"batch", "actor_batch", "restart", "advantage", "keep_critic"}  # the loop's too
        is_spread = self.cell == "indrnn" and self.initialisation == "spread"
        has_ball = self.project_actor or ("ball" in used and self.projection)
        only_if = {
            "width": isinstance(self.cell, str),
            "activation initialisation recurrent_scale": self.cell == "indrnn",
            "flags": is_spread,
            "projection": "ball" in used,
            "recurrent_radius input_radius": has_ball,
            "head_width": self.readout == "learned",
            "sharpening": self.anneal and self.readout == "learned",
        }
        return unused | {
            name for names, is_used in only_if.items() for name in names.split() if not is_used
        }

    @property
    def steps_per_iteration(self) -> int:
        return self.horizon * self.collector.count

    @property
    def actor_lanes(self) -> int:
        """How many trajectories the actor learns from: the last ones."""
        return self.actor_batch or self.batch

    @property
    def radii(self) -> Radii:
        return Radii(self.recurrent_radius, self.input_radius)

    @property
    def ball(self) -> Radii | None:
        """What the iterates of Rec-TD and of SGD are projected on."""
        return self.radii if self.projection else None

    @property
    def whitens(self) -> bool:
        """Whether any part may use the second moments of the actor's hidden states."""
        is_rec_td = self.critic in ("adam", "sgd")
        return (
            not is_rec_td
            or self.adaptive_credit
            or (self.solver == "cg" and self.readout == "learned")
        )

    @property
    def collector(self) -> Collector:
        return Collector(self.batch + self.actor_batch, self.horizon, self.restart)

    @property
    def parts(self) -> Parts:
        """Each with its own settings."""
        made = {
            role: kind(*(getattr(self, name) for name in _owned(kind, role)))
            for role, kind in self._kinds.items()
        }
        return Parts(**{"critic": self.critic} | made)

    def new_network(self, key: Array, env: Env, **changes: Any) -> Network:
        """An actor at its first weights, or with `changes` to `make_network`'s settings."""
        return make_network(key, env, **{name: getattr(self, name) for name in RULES} | changes)

    @property
    def _kinds(self) -> dict[str, Any]:
        """The class of each part, but for a critic that is given as an object."""
        return {
            "preprocessing": Preprocessing,
            **({"critic": CRITICS[self.critic]} if isinstance(self.critic, str) else {}),
            "exploration": Exploration,
            "solver": LineSearchSGD
            if self.solver == "sgd" and not self.projection
            else SOLVERS[self.solver],
            "step_rule": TrustRegion if self.trust_region else FixedStep,
        }

    def _with_theory_step_size(self, steps: int) -> Self:
        if not self.theory_step_size:
            return self
        theory = max(1, steps // self.steps_per_iteration) ** -0.5
        if self.step_size is not None and not math.isclose(self.step_size, theory):
            raise ValueError(
                f"theory_step_size makes step_size {theory:.4g}, but it is {self.step_size}. "
                "Give one of them, and leave step_size as None with the other."
            )
        return self.replace(step_size=theory)

    def _check_fit(self, env: Env) -> None:
        if self.advantage == "critic" and not env.spaces.discrete_actions:
            raise ValueError(
                "the paper's advantage sums Q over the actions, so it needs discrete ones, and "
                f'these are {env.spaces.actions}. Use the defaults, or advantage="return".'
            )
        is_plain = (self.critic, self.solver, self.advantage, self.readout)
        if self.discrepancy is not None and is_plain != ("linear", "cg", "return", "learned"):
            raise ValueError(
                "discrepancy needs the default critic, solver, advantage and readout, and these "
                f"are {is_plain}."
            )
        check_design(env, {name: getattr(self, name) for name in RULES})
        candidates = env.spaces.actions if self.readout == "frozen" else 1
        lanes = max(self.collector.count, self.critic_steps, self.solver_steps)
        check_memory(self.horizon, lanes, self.width * candidates, env)


# The parts that another may replace, and their roles.
_OPTIONAL_PARTS: dict[Any, str] = (
    dict.fromkeys(CRITICS.values(), "critic")
    | dict.fromkeys(SOLVERS.values(), "solver")
    | dict.fromkeys((TrustRegion, FixedStep), "step_rule")
)


def _owned(kind: Any, role: str) -> list[str]:
    """The setting behind each field of a part."""
    names = (field.name for field in dataclasses.fields(kind))
    return [f"{role}_{name}" if hasattr(Settings, f"{role}_{name}") else name for name in names]

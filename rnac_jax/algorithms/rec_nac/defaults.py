"""What Rec-NAC takes from the task and the budget, where its settings leave that open.

The numbers were chosen on the tuning tasks of docs/results.md.
"""

from typing import Any

from rnac_jax.algorithms.settings import by_budget
from rnac_jax.envs.tabular.model import Tabular
from rnac_jax.interfaces import Env
from rnac_jax.networks.cells.indrnn import SPREAD_SCALE

_OF_THE_INDRNN = ("activation", "initialisation", "recurrent_scale", "flags")
_LONG = 4e6  # steps


def network_defaults(settings: Any, env: Env, steps: int) -> dict[str, Any]:
    """Stating one of the IndRNN's own settings, or the paper's read-out, chooses that cell."""
    is_stated = any(getattr(settings, name) is not None for name in _OF_THE_INDRNN)
    is_frozen = settings.readout == "frozen"
    cell = settings.cell or ("indrnn" if is_stated or is_frozen else "lru")
    width = settings.width or (_width(env, steps) if cell == "lru" else 32)
    gated = min(32, -(-width // 2)) if cell == "lru" else 32 * env.spaces.continuous_actions
    return {
        "cell": cell,
        "width": width,
        "head_width": 0 if is_frozen else gated,
        "activation": "tanh",
        "initialisation": "spread",
        "recurrent_scale": 0.9 if settings.initialisation == "symmetric" else SPREAD_SCALE,
        "flags": width // 4,
    }


def batch_defaults(settings: Any, steps: int) -> dict[str, Any]:
    horizon = settings.horizon or (64 if steps >= _LONG or settings.width >= 128 else 32)
    per_iteration = 8192 if steps >= _LONG else 4096 if steps >= 5e5 else 2048
    return {"horizon": horizon, "batch": max(4, per_iteration // horizon)}


def learning_defaults(settings: Any, env: Env, steps: int) -> dict[str, Any]:
    """Those that come before the parts' own."""
    is_linear = settings.critic == "linear"
    usual = {
        "trace_decay": by_budget(0.85, 0.97, _LONG),  # a long run can afford less biased returns
        "value_weight": by_budget(1.2, 0.45),  # much of it can overwrite a cue that is yet unused
        "adaptive_credit": is_linear,
        "optimism": 0.0 if env.spaces.continuous_actions else None,  # it would only widen π
        "fisher_batch": -(-settings.actor_lanes // 4),
    }
    if not (isinstance(env, Tabular) and steps < _LONG and is_linear and settings.solver == "cg"):
        return usual
    # A model's values are soon learned well, so a short run leans on them, and saves some work.
    quick = {"adaptive_credit": False, "solver_steps": 2}
    return usual | quick | {"trace_decay": 0.75, "value_weight": 2.5, "critic_step_size": 0.3}


def _width(env: Env, steps: int) -> int:
    """More units hold more, and take more data to fit. A model's belief needs only so many."""
    width = 256 if steps >= 8e6 else 128 if steps >= 5e5 else 64
    if isinstance(env, Tabular):
        return min(width, 32 if env.num_states <= 100 or steps < _LONG else 64)
    return width

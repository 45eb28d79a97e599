"""From any way of naming an environment to an `Env`."""

import difflib
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rnac_jax.envs.cassandra.reader import parse_pomdp, read_text
from rnac_jax.envs.random_models import random_pomdp
from rnac_jax.envs.tabular import Tabular
from rnac_jax.envs.tmaze import tmaze
from rnac_jax.interfaces import Env


def _random(states: int, actions: int, observations: int, seed: int) -> Tabular:
    key = jax.random.key(seed)
    return random_pomdp(key, states=states, actions=actions, observations=observations)


GENERATORS: dict[str, Callable[..., Tabular]] = {"tmaze-N": tmaze, "random-S-A-Y-SEED": _random}


def make_env(env: Any, *, discount: float | None = None, hide: Sequence[int] = ()) -> Env:
    """Make an environment."""
    if isinstance(env, str | os.PathLike):
        env = _named(os.fspath(env))
    if discount is not None:
        env = env.replace(discount=discount)
    if env.discount is None or not np.all(
        (0 <= np.asarray(env.discount)) & (np.asarray(env.discount) < 1)
    ):
        raise ValueError(
            f"discount must be in [0, 1), got {env.discount}. For a long horizon, try 0.99."
        )
    return env


def _named(name: str) -> Tabular:
    built_in = Path(__file__).parents[2] / "envs" / f"{name}.pomdp"
    for form, generate in GENERATORS.items():
        if match := re.fullmatch(re.sub("[A-Z]+", "([0-9]{1,9})", form), name):
            return generate(*map(int, match.groups()))
    return _parse(read_text(built_in if built_in.exists() else name), name)


_parse = lru_cache(maxsize=16)(parse_pomdp)

"""What the command does to start sooner. The library itself changes no JAX flag."""

import os

import platformdirs


def use_compilation_cache() -> None:
    """Keep compiled programs between commands, unless the user's variables say otherwise.

    JAX reads these when it is first imported.
    """
    cache = platformdirs.user_cache_path("rnac_jax") / "xla"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

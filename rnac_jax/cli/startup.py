"""What the command does to its own process to start and end sooner. The library does none of it."""

import atexit
import gc
import os

import platformdirs


def tune_process() -> None:
    """Call this before JAX is imported, since that is when it reads its variables."""
    cache = platformdirs.user_cache_path("rnac_jax")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**30))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Importing and tracing make a million objects and little garbage to find among them.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)

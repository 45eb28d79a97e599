"""A jit whose traces can outlive the process, if the process asks for that.

JAX's persistent cache saves compiling, but not the tracing and lowering that come first. The
command keeps those too, by setting `shelf`. In the library it is None, and this is plain jit.
"""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

# Given a function, its jit and its arguments: a program that does the same, or None.
shelf: Callable[[Function, Function, tuple[Any, ...]], Function | None] | None = None


def shelved(jit: Function) -> Callable[[Function], Function]:
    """A decorator like `jit`, for a function whose arguments are all positional pytrees."""

    def decorate(function: Function) -> Function:
        direct = jit(function)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            kept = shelf(function, jit, arguments) if shelf else None
            return (kept or direct)(*arguments)

        return call

    return decorate

"""Recurrent and finite-state natural actor-critic for POMDPs, in JAX.

The public names are listed in `__init__.pyi` and imported on first use, so that `rnac --help`
does not pay for JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

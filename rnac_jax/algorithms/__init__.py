"""The learners, each a pytree of settings with a pure `init` and `step`."""

"""Recurrent networks, finite-state memories and the policies built on them."""

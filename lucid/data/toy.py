"""Forwards released names, which live in `lucid.data.simulated.toy`."""

from lucid.data.simulated.toy import LOOSENESS, TIES, simulate_toy

__all__ = ["LOOSENESS", "TIES", "simulate_toy"]

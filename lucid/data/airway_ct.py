"""Forwards released names, which live in `lucid.data.simulated.airway_ct`. A pickled scan names its class here."""

from lucid.data.simulated.airway_ct import AirwayScan, simulate_airway_ct

__all__ = ["AirwayScan", "simulate_airway_ct"]

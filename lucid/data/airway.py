"""Forwards released names, which live in `lucid.data.simulated.airway` and `airway_anatomy`."""

from lucid.data.simulated.airway import simulate_airway
from lucid.data.simulated.airway_anatomy import LANDMARKS, airway_truth

__all__ = ["LANDMARKS", "airway_truth", "simulate_airway"]

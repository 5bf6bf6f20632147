"""Forwards released names, which now live in `lucid.data.simulated.airway`."""

from lucid.data.simulated.airway import LANDMARKS, airway_truth, simulate_airway

__all__ = ["LANDMARKS", "airway_truth", "simulate_airway"]

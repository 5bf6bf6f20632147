"""Named data sets and simulators."""

from lucid.data.airway import airway_truth, simulate_airway
from lucid.data.cohort import Cohort
from lucid.data.named import load_cohort
from lucid.data.toy import simulate_toy

__all__ = ["Cohort", "airway_truth", "load_cohort", "simulate_airway", "simulate_toy"]

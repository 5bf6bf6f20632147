"""Readers, named data sets and simulators."""

from lucid.data.airway import airway_truth, simulate_airway
from lucid.data.cohort import Cohort
from lucid.data.folders import load_hippocampus, read_shape_folder
from lucid.data.images import read_image, read_particles, write_mesh, write_particles
from lucid.data.named import load_cohort
from lucid.data.shape_cohort import ShapeCohort
from lucid.data.supershapes import simulate_supershapes
from lucid.data.toy import simulate_toy

__all__ = [
    "Cohort",
    "ShapeCohort",
    "airway_truth",
    "load_cohort",
    "load_hippocampus",
    "read_image",
    "read_particles",
    "read_shape_folder",
    "simulate_airway",
    "simulate_supershapes",
    "simulate_toy",
    "write_mesh",
    "write_particles",
]

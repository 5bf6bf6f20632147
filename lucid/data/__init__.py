"""Readers, named data sets and simulators."""

from lucid.data.airway import airway_truth, simulate_airway
from lucid.data.airway_ct import simulate_airway_ct
from lucid.data.cohort import Cohort
from lucid.data.folders import load_hippocampus, read_shape_folder
from lucid.data.images import read_image, read_particles, write_image, write_mesh, write_particles
from lucid.data.markups import read_landmarks
from lucid.data.named import load_cohort
from lucid.data.organs import simulate_organs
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
    "read_landmarks",
    "read_particles",
    "read_shape_folder",
    "simulate_airway",
    "simulate_airway_ct",
    "simulate_organs",
    "simulate_supershapes",
    "simulate_toy",
    "write_image",
    "write_mesh",
    "write_particles",
]

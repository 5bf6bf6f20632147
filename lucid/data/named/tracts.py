"""Fractional anisotropy at 100 nodes along white matter tracts, in two studies that ship with lucid."""

from pathlib import Path

import pandas as pd

from lucid.checks import check_choice
from lucid.data.cohort import Cohort

FOLDER = Path(__file__).parents[1] / "tracts"
LANDMARK_NODES = (10, 35, 60, 85)  # a tract has no named places, so these are evenly spaced


def load_lifespan(tract: str) -> Cohort:
    """One tract of 77 healthy people, from children to adults."""
    return _load_study(
        "lifespan",
        tract,
        title=f"{tract} tract, lifespan study",
        source="Yeatman, Wandell and Mezer 2014",
        covariates=["age", "sex", "IQ"],
        monotonic={"age": 1},
    )


def load_als(tract: str) -> Cohort:
    """One tract of 24 patients with amyotrophic lateral sclerosis and 24 controls. The column group says which."""
    return _load_study(
        "als",
        tract,
        title=f"{tract} tract, ALS study",
        source="Sarica et al. 2017",
        covariates=["age", "sex"],
        monotonic={},
    )


def _load_study(
    study: str, tract: str, *, title: str, source: str, covariates: list[str], monotonic: dict[str, int]
) -> Cohort:
    nodes = _read_nodes(study, tract)
    people = pd.read_csv(FOLDER / f"{study}_subjects.csv")
    table = nodes.dropna().merge(people)
    return Cohort(
        title=title,
        table=table.sort_values(["subject", "node"], ignore_index=True),
        response="FA",
        covariates=covariates,
        subject="subject",
        position="node",
        monotonic=monotonic,
        landmarks={f"node {node}": node for node in LANDMARK_NODES},
        units={"FA": "fractional anisotropy", "age": "years", "node": "along the tract"},
        notes=[
            f"{source}, through AFQ-Insight (BSD).",
            f"Left out: {len(nodes) - len(table)} of {len(nodes)} nodes that have no value.",
        ],
    )


def _read_nodes(study: str, tract: str) -> pd.DataFrame:
    """The columns subject, node and FA, from a file with one row a subject and tract, and one column a node."""
    profiles = pd.read_csv(FOLDER / f"{study}_fa.csv")
    check_choice("tract", tract, profiles["tract"].unique())
    wide = profiles[profiles["tract"] == tract].drop(columns="tract")
    long = wide.melt(id_vars="subject", var_name="node", value_name="FA")
    return long.astype({"node": int})

"""Joins a `ShapeCohort` to the shape model, since neither `lucid.data` nor `lucid.shape` imports the other."""

from dataclasses import replace

import numpy as np

from lucid.data.shape_cohort import ShapeCohort
from lucid.progress import progress_bar
from lucid.shape.correspondence import TEMPLATE_POINTS, build_template, fit_template
from lucid.shape.estimator import ShapeNet


def with_points(cohort: ShapeCohort, n_points: int = TEMPLATE_POINTS) -> ShapeCohort:
    """The cohort with corresponding points. If it has none, a template of its training shapes is fitted to all."""
    if len(cohort.points):
        return cohort
    train, _ = cohort.split()
    template = build_template(train.surfaces, n_points)
    surfaces = progress_bar(cohort.surfaces, "Correspondences", show=True)
    points = np.array([fit_template(template, surface) for surface in surfaces])
    return replace(cohort, points=points, faces=template.faces)


def fit(net: ShapeNet, cohort: ShapeCohort) -> ShapeNet:
    """Fit a network to all of a cohort."""
    return net.fit(cohort.images, cohort.points, cohort.affines, cohort.faces, cohort.subjects)

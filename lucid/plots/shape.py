"""Figures of images and surfaces."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, to_rgb
from numpy.typing import NDArray

from lucid.plots.style import COLOURS
from lucid.surfaces import Mesh, to_world

_VIEW = np.array([[0.87, -0.5, 0], [0.38, 0.66, 0.64], [-0.32, -0.56, 0.77]])  # right, up, towards the viewer


def surface(
    ax: Axes, mesh: Mesh, values: NDArray | None = None, norm: Normalize | None = None, cmap: str = "viridis"
) -> Axes:
    """A shaded view of a mesh from above and one side, painted with one value a vertex if given."""
    seen = Mesh((mesh.vertices - mesh.vertices.mean(0)) @ _VIEW.T, mesh.faces)
    order = np.argsort(seen.vertices[seen.faces, 2].mean(1))  # far faces first, so that near ones cover them
    light = np.abs(seen.normals @ [-0.3, 0.4, 0.87])[seen.faces].mean(1, keepdims=True)
    colours: Any = np.array(to_rgb(COLOURS["light"])) * (0.35 + 0.65 * light)
    if values is not None:
        shares = np.asarray((norm or Normalize())(values[seen.faces].mean(1)))
        colours = colormaps[cmap](shares)[:, :3] * (0.7 + 0.3 * light)
    shaded = colours[order].clip(0, 1)
    ax.add_collection(PolyCollection(list(seen.vertices[seen.faces[order], :2]), color=shaded, linewidth=0.2))
    ax.autoscale()
    ax.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
    return ax


def image_slice(ax: Axes, image: NDArray, affine: NDArray, **point_sets: NDArray) -> Axes:
    """A slice across the image's last axis, through the first set of points, with the points that lie near it."""
    indices = {name: to_world(np.linalg.inv(affine), points) for name, points in point_sets.items()}
    middle = next(iter(indices.values()))[:, 2].mean() if indices else image.shape[2] / 2
    plane, spacing = int(np.clip(round(middle), 0, image.shape[2] - 1)), np.linalg.norm(affine[:3, :3], axis=0)
    ax.imshow(image[:, :, plane].T, cmap="gray", origin="lower", aspect=spacing[1] / spacing[0])
    for (name, points), colour, marker in zip(indices.items(), ("light", "fit"), "ox", strict=False):
        first = next(iter(indices.values()))
        near = np.abs(first[:, 2] - plane) < max(1, 0.08 * np.ptp(first[:, 2]))
        ax.scatter(
            points[near, 0], points[near, 1], s=14, color=COLOURS[colour], marker=marker, linewidth=1, label=name
        )
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax

"""Figures of images and surfaces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, PowerNorm, to_rgb
from numpy.typing import NDArray

from lucid.plots.style import COLOURS
from lucid.surfaces import Mesh, to_world

_VIEW = np.array([[0.87, -0.5, 0], [0.38, 0.66, 0.64], [-0.32, -0.56, 0.77]])  # right, up, towards the viewer
TOWARDS_VIEWER = _VIEW[2]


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


def painted(ax: Axes, mesh: Mesh, values: NDArray, label: str, limit: float | None = None) -> Axes:
    """A surface with a colour bar. With a `limit`, blue is inwards and red outwards."""
    norm, cmap = (Normalize(-limit, limit), "RdBu_r") if limit else (Normalize(values.min(), values.max()), "viridis")
    ax.figure.colorbar(ScalarMappable(norm, cmap), ax=ax, label=label, shrink=0.75)
    return surface(ax, mesh, values, norm, cmap)


def tube(axes: Sequence[Axes], mask: NDArray, affine: NDArray, sections: pd.DataFrame, marks: pd.DataFrame) -> Any:
    """On three axes: a mask from the side and from the front with its centreline and landmarks, and its areas."""
    voxels, steps = to_world(affine, np.argwhere(mask > 0)), np.abs(affine[:3, :3]).sum(1)
    low, high = voxels.min(0) - 1.5 * steps, voxels.max(0) + 2 * steps
    for ax, across in zip(axes, (1, 0), strict=False):
        edges = [np.arange(low[k], high[k], steps[k]) for k in (across, 2)]
        ax.hist2d(voxels[:, across], voxels[:, 2], edges, cmap="Greys", norm=PowerNorm(0.5), alpha=0.6)
        ax.plot(sections["xy"[across]], sections["z"], color=COLOURS["fit"])
        ax.scatter(marks["xy"[across]], marks["z"], s=16, color=COLOURS["other"], zorder=3)
        ax.set(xlabel=f"{('right', 'anterior')[across]} (mm)", ylabel="superior (mm)", aspect="equal")
    axes[2].plot(sections["distance_mm"], sections["area_mm2"], color=COLOURS["fit"])
    axes[2].set(xlabel="along the centreline (mm)", ylabel="area (mm²)", ylim=(0, None))
    for name, point in marks.iterrows():
        place = sections["distance_mm"][np.square(sections[point.index] - point).sum(axis=1).idxmin()]
        axes[2].axvline(place, color=COLOURS["other"], linewidth=0.6)
        axes[2].text(place, 0, f" {name}", rotation=90, va="bottom", ha="right", size=8)
    return axes

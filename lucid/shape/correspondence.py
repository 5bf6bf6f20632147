"""Corresponding points from surfaces, by bending one template onto each.

It stands in for ShapeWorks' particle optimisation. The shapes must be roughly alike and alike in orientation, as
one organ is in scans of one protocol.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from lucid.checks import check_count
from lucid.surfaces import Mesh, largest_part, level_surface

STIFFNESS = np.geomspace(300, 0.3, 20)


def _laplacian(mesh: Mesh) -> sparse.csr_array:
    """The matrix that takes each vertex to its offset from the mean of its neighbours."""
    edges = mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()
    links = sparse.csr_array((np.ones(len(edges[0])), edges), shape=(len(mesh.vertices),) * 2)
    return sparse.csr_array(sparse.eye_array(links.shape[0]) - sparse.diags_array(1 / links.sum(1)) @ links)


def _pulls(moving: Mesh, target: NDArray, normals: NDArray, tree: KDTree) -> tuple[NDArray, NDArray]:
    """Where the target pulls each vertex, and how hard.

    A vertex is drawn to the target's nearest tangent plane, and by each target point that it is nearest to. The
    second pull keeps the template from shrinking into a part of the shape.
    """
    points, facing = moving.vertices, moving.normals
    near, back = tree.query(points)[1], KDTree(points).query(target)[1]
    forward = normals[near] * np.sum((target[near] - points) * normals[near], axis=1, keepdims=True)
    agree = np.maximum(np.sum(facing * normals[near], axis=1), 0.05)  # the far wall of a thin part faces away
    share = len(points) / len(target) * np.maximum(np.sum(facing[back] * normals, axis=1), 0.05)
    reverse = facing[back] * np.sum((target - points[back]) * facing[back], axis=1, keepdims=True)
    weight = agree + np.bincount(back, share, len(points))
    total = agree[:, None] * forward + np.stack([np.bincount(back, share * axis, len(points)) for axis in reverse.T], 1)
    return points + total / weight[:, None], weight


def fit_template(template: Mesh, surface: Mesh) -> NDArray:
    """The template's vertices (M, 3) on a surface: an affine fit, then ever more supple bending."""
    target = surface.vertices
    softened = target - 0.5 * (_laplacian(surface) @ target)  # normals without the voxels' steps
    normals, tree = Mesh(softened, surface.faces).normals, KDTree(target)
    centred = template.vertices - template.vertices.mean(0)
    design = np.c_[centred, np.ones(len(centred))]
    points = centred * np.cbrt(surface.volume / template.volume) + target.mean(0)
    for _ in range(12):
        goal, weight = _pulls(Mesh(points, template.faces), target, normals, tree)
        points = design @ np.linalg.solve(design.T * weight @ design, design.T * weight @ goal)
    rest, laplacian = points, _laplacian(template)
    bending = laplacian.T @ laplacian
    for stiffness in STIFFNESS:
        goal, weight = _pulls(Mesh(points, template.faces), target, normals, tree)
        system = splu(sparse.csc_array(sparse.diags_array(weight) + stiffness * bending))
        points = rest + system.solve(weight[:, None] * (goal - rest))
    return points


def _remesh(surface: Mesh, n_points: int) -> Mesh:
    """An even, smooth mesh of about `n_points` vertices that follows a surface."""
    step = np.sqrt(1.4 * np.linalg.norm(surface.face_normals, axis=1).sum() / n_points)
    low, high = surface.vertices.min(0) - 2 * step, surface.vertices.max(0) + 2 * step
    grid = np.stack(np.meshgrid(*map(np.arange, low, high, [step] * 3), indexing="ij"), axis=-1)
    distance, near = KDTree(surface.vertices).query(grid, 8)
    depth = np.sum((surface.vertices[near] - grid[..., None, :]) * surface.normals[near], axis=-1).mean(-1)
    field = ndimage.gaussian_filter(np.clip(0.5 + np.sign(depth) * distance[..., 0] / (2 * step), 0, 1), 0.5)
    solid = ndimage.binary_fill_holes(largest_part(field > 0.5))
    affine = np.diag([step, step, step, 1.0])
    affine[:3, 3] = low
    mesh = level_surface(np.where(solid, field.clip(0.55, None), field.clip(None, 0.45)), affine)
    vertices, laplacian = mesh.vertices, _laplacian(mesh)
    for factor in [0.5, -0.53] * 15:  # Taubin's smoothing, which doesn't shrink
        vertices = vertices - factor * (laplacian @ vertices)
    return Mesh(vertices, mesh.faces)


def build_template(surfaces: Sequence[Mesh], n_points: int = 512) -> Mesh:
    """A mean shape of about `n_points` vertices. Give it training shapes only, and then hold it fixed.

    The most typical surface is remeshed, fitted to up to 40 of the others, and replaced by the mean of those fits.
    """
    check_count("n_points", n_points, least=50)
    moments = np.array([np.cov(surface.vertices.T).ravel() for surface in surfaces])
    first = _remesh(surfaces[np.linalg.norm(moments - np.median(moments, axis=0), axis=1).argmin()], n_points)
    fits = [fit_template(first, surface) for surface in surfaces[:: -(-len(surfaces) // 40)]]
    return Mesh(np.mean([points - points.mean(0) for points in fits], axis=0), first.faces)

"""Triangle meshes in world millimetres: from masks and point sets, and the distances between them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree

from lucid.checks import optional


class Mesh(NamedTuple):
    """Vertices (V, 3), and faces (F, 3) that run anticlockwise when seen from outside."""

    vertices: NDArray
    faces: NDArray

    @property
    def face_normals(self) -> NDArray:
        """Each face's outward normal, as long as the face is large."""
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a) / 2

    @property
    def normals(self) -> NDArray:
        """Each vertex's outward unit normal."""
        corners, per_corner = self.faces.ravel(), np.repeat(self.face_normals, 3, axis=0)
        total = np.stack([np.bincount(corners, axis, len(self.vertices)) for axis in per_corner.T], axis=1)
        return total / np.maximum(np.linalg.norm(total, axis=1, keepdims=True), 1e-300)

    @property
    def volume(self) -> float:
        """The enclosed volume; negative if the faces point inwards."""
        return float(np.sum((self.vertices[self.faces[:, 0]] - self.vertices.mean(0)) * self.face_normals) / 3)


def to_world(affine: NDArray, indices: NDArray) -> NDArray:
    """Apply a 4 x 4 affine to points (..., 3)."""
    return indices @ affine[:3, :3].T + affine[:3, 3]


def check_faces(faces: Any, n_points: int) -> NDArray:
    """Triangles as integers (F, 3)."""
    faces = np.array(faces)
    if faces.shape[1:] != (3,) or faces.dtype.kind not in "iu" or not np.isin(faces, np.arange(n_points)).all():
        raise ValueError(f"faces must be integers (F, 3) from 0 to {n_points - 1}.")
    return faces.astype(np.int64)


def align(shapes: NDArray, target: NDArray) -> tuple[NDArray, NDArray]:
    """Shift and turn shapes (n, M, 3) onto a target, never mirroring. Returns them, and the rotations (n, 3, 3)."""
    centred = shapes - shapes.mean(1, keepdims=True)
    u, _, vh = np.linalg.svd(centred.swapaxes(1, 2) @ target)
    u[:, :, 2] *= np.linalg.det(u @ vh)[:, None]
    return centred @ u @ vh + target.mean(0), u @ vh


def share_outside(points: NDArray, shape: tuple[int, ...], affine: NDArray) -> float:
    """The share of the points that lie more than a voxel outside an image."""
    indices = to_world(np.linalg.inv(affine), points)
    return float(((indices < -1.5) | (indices > np.array(shape) + 0.5)).any(1).mean())


def largest_part(mask: NDArray) -> NDArray:
    """The largest connected part of a mask's positive voxels."""
    labels, count = ndimage.label(mask > 0)
    if not count:
        raise ValueError("The mask is empty: no voxel is above zero.")
    return labels == np.bincount(labels.ravel())[1:].argmax() + 1


def level_surface(field: NDArray, affine: NDArray) -> Mesh:
    """The closed surface on which a field, 1 inside and 0 outside, crosses one half."""
    # Just off one half, so that no saddle of a binary mask is a tie, which would be settled by the axes' order.
    vertices, faces, *_ = optional("skimage.measure", "shape").marching_cubes(np.pad(field, 1), 0.499)
    mesh = Mesh(to_world(affine, vertices.astype(float) - 1), faces.astype(np.int64))
    return mesh if mesh.volume > 0 else Mesh(mesh.vertices, mesh.faces[:, ::-1].copy())


def mask_surface(mask: NDArray, affine: NDArray) -> Mesh:
    """The outer surface of a mask, without its stray islands."""
    solid = largest_part(mask)
    (box,) = ndimage.find_objects(solid.astype(np.uint8))
    moved = affine.astype(float)
    moved[:3, 3] = to_world(affine, np.array([side.start for side in box]))
    return level_surface(ndimage.binary_fill_holes(solid[box]).astype(np.float32), moved)


def triangulate(points: NDArray) -> NDArray:
    """Faces for points on a surface that is wholly visible from its centre.

    >>> triangulate(np.vstack([np.eye(3), -np.eye(3)])).shape
    (8, 3)
    """
    round_ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    directions = round_.U @ round_.Vh
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    faces = ConvexHull(directions).simplices.astype(np.int64)
    return np.where(np.linalg.det(directions[faces])[:, None] > 0, faces, faces[:, ::-1])


def distance_to(points: NDArray, mesh: Mesh, candidates: int = 12) -> NDArray:
    """Each point's distance to a surface, taken exactly over the faces whose centres are nearest."""
    triangles = mesh.vertices[mesh.faces]
    count = min(candidates, len(triangles))
    near = KDTree(triangles.mean(1)).query(points, count)[1].ravel()
    repeated = np.repeat(points, count, axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):  # a collapsed face has no inside; its corners still count
        closest = optional("trimesh.triangles", "shape").closest_point(triangles[near], repeated)
    to_faces = np.fmin.reduce(np.linalg.norm(closest - repeated, axis=1).reshape(-1, count), axis=1)
    return np.fmin(to_faces, KDTree(mesh.vertices).query(points)[0])


def surface_distance(first: Mesh, second: Mesh) -> float:
    """The mean distance from each surface to the other, weighted by area, and averaged over both directions."""
    means = []
    for source, target in ((first, second), (second, first)):
        step = max(1, len(source.faces) // 1000)  # a thousand faces settle the mean well enough
        areas = np.linalg.norm(source.face_normals[::step], axis=1) + 1e-300
        means.append(np.average(distance_to(source.vertices[source.faces[::step]].mean(1), target), weights=areas))
    return float(np.mean(means))

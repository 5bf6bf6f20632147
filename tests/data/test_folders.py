"""Folders of images with masks or particles."""

import os
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import trimesh
from numpy.testing import assert_allclose

from lucid.data import read_shape_folder
from lucid.surfaces import Mesh, distance_to, mask_surface

ORIGIN, SPACING, CENTRE = np.array([-900.0, 700, 1500]), np.array([0.65, 0.65, 2.5]), np.array([13.0, 13, 20])


def box():
    """A mask whose centre is ORIGIN + CENTRE in LPS."""
    image = sitk.Image([41, 41, 17], sitk.sitkUInt8)
    image[8:33, 12:29, 4:13] = 1
    image.SetOrigin(ORIGIN)
    image.SetSpacing(SPACING)
    return image


def sphere(radius=1.0, subdivisions=3):
    ball = trimesh.creation.icosphere(subdivisions, radius)
    return Mesh(np.array(ball.vertices), np.array(ball.faces))


@pytest.fixture
def study(tmp_path):
    for folder in ("images", "masks", "particles"):
        (tmp_path / folder).mkdir()
    for name in ("a_1", "a_2", "b_1"):
        sitk.WriteImage(box(), tmp_path / "images" / f"{name}.nii.gz")
        sitk.WriteImage(box(), tmp_path / "masks" / f"{name}.nrrd")
        np.savetxt(tmp_path / "particles" / f"{name}_local.particles", sphere(5, 1).vertices + ORIGIN + CENTRE)
        np.savetxt(tmp_path / "particles" / f"{name}_world.particles", sphere(5, 1).vertices)
    (tmp_path / "images" / "._a_1.nii.gz").write_bytes(b"macOS")
    return tmp_path


def test_a_folder_with_masks_or_particles(study):
    masked = read_shape_folder(study / "images", masks=study / "masks", subject_pattern="^[a-z]+")
    pointed = read_shape_folder(study / "images", particles=study / "particles")
    assert (masked.subjects.tolist(), masked.test.tolist()) == (["a", "a", "b"], [True, True, False])
    assert_allclose(pointed.points[0].mean(0), masked.surfaces[0].vertices.mean(0), atol=0.01)
    assert trimesh.Trimesh(*pointed.surfaces[0]).is_volume
    (study / "masks" / "a_2.nrrd").unlink()
    with pytest.warns(UserWarning, match="1 images or shapes have no partner.*'a_2'"):
        read_shape_folder(study / "images", masks=study / "masks")


def test_faults_in_a_folder_name_the_file(study):
    sitk.WriteImage(box() * 0, study / "masks" / "a_2.nrrd")
    with pytest.raises(ValueError, match="a_2.nrrd: The mask is empty"):
        read_shape_folder(study / "images", masks=study / "masks")
    local = study / "particles" / "b_1_local.particles"
    for content, message in [
        ("1 2 3\n", "b_1_local.particles has 1 and"),
        ("1 2 3\n1,5 2 3", "line 2"),
        ("", "no points"),
    ]:
        local.write_text(content)
        with pytest.raises(ValueError, match=message):
            read_shape_folder(study / "images", particles=study / "particles")
    local.unlink()
    with pytest.warns(UserWarning, match="only world"), pytest.raises(ValueError, match="b_1_world.*use the local"):
        read_shape_folder(study / "images", particles=study / "particles")


@pytest.mark.real_data
def test_shapeworks_own_particles_lie_on_its_surfaces():
    folder = Path(os.environ["LUCID_DATA"]) / "shapeworks"
    with pytest.warns(UserWarning, match="LA_01"):
        cohort = read_shape_folder(folder, particles=folder / "particles")
    for image, affine, points in zip(cohort.images, cohort.affines, cohort.points, strict=True):
        assert distance_to(points, mask_surface(image, affine)).mean() < 0.5

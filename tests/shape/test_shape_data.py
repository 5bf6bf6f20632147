"""Image files, surfaces, correspondences and the outlier protocol."""

import hashlib
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import trimesh
from numpy.testing import assert_allclose
from scipy import ndimage
from sklearn.decomposition import PCA

from lucid.data import folders, load_hippocampus, read_image, read_particles, read_shape_folder, simulate_supershapes
from lucid.evaluation import shapes
from lucid.shape import ShapePrediction
from lucid.shape.correspondence import build_template, fit_template
from lucid.shape.statistics import model_quality, outlier_degree
from lucid.surfaces import Mesh, distance_to, mask_surface, surface_distance

ORIGIN, SPACING, CENTRE = np.array([-900.0, 700, 1500]), np.array([0.65, 0.65, 2.5]), np.array([13.0, 13, 20])


def ellipsoid(radii=(9, 6, 14)):
    """A mask whose centre is ORIGIN + CENTRE in LPS."""
    offsets = np.moveaxis(np.indices((41, 41, 17)), 0, -1) * SPACING - CENTRE
    image = sitk.GetImageFromArray((np.sum((offsets / radii) ** 2, axis=-1) < 1).T.astype(np.uint8))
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
        sitk.WriteImage(ellipsoid(), tmp_path / "images" / f"{name}.nii.gz")
        sitk.WriteImage(ellipsoid(), tmp_path / "masks" / f"{name}.nrrd")
        np.savetxt(tmp_path / "particles" / f"{name}_local.particles", sphere(5, 1).vertices + ORIGIN + CENTRE)
        np.savetxt(tmp_path / "particles" / f"{name}_world.particles", sphere(5, 1).vertices)
    (tmp_path / "images" / "._a_1.nii.gz").write_bytes(b"macOS")
    return tmp_path


@pytest.mark.parametrize("ending", ["nii.gz", "nrrd"])
@pytest.mark.parametrize("orientation", ["LPS", "RAS", "SRA"])
def test_any_storage_order_gives_the_same_surface_in_ras(orientation, ending, tmp_path):
    sitk.WriteImage(sitk.DICOMOrient(ellipsoid(), orientation), tmp_path / f"mask.{ending}")
    surface = mask_surface(*read_image(tmp_path / f"mask.{ending}"))
    assert_allclose(surface.vertices.mean(0), (ORIGIN + CENTRE) * [-1, -1, 1], atol=0.01)
    assert_allclose(np.ptp(surface.vertices, axis=0), [17.55, 12.35, 27.5], atol=0.02)
    assert surface.volume == pytest.approx(4 / 3 * np.pi * 9 * 6 * 14, rel=0.03)


def test_unreadable_and_oversized_images(tmp_path):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 4000 4000 4000\nencoding: raw\n\nx"
    (tmp_path / "huge.nrrd").write_text(header)
    (tmp_path / "text.nii").write_text("not an image")
    sitk.WriteImage(sitk.Image(4, 4, sitk.sitkUInt8), tmp_path / "flat.nrrd")
    for name, message in {"huge.nrrd": "the limit is", "text.nii": "not a NIfTI", "flat.nrrd": "not a 3D"}.items():
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize("ending", ["nii", "nii.gz", "nrrd"])
def test_an_image_that_is_cut_short(ending, tmp_path):
    path = tmp_path / f"cut.{ending}"
    sitk.WriteImage(sitk.GetImageFromArray(np.random.default_rng(0).random((30, 30, 30))), path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(ValueError, match="cut short"):
        read_image(path)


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
    sitk.WriteImage(ellipsoid() * 0, study / "masks" / "a_2.nrrd")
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


def test_predictions_are_written_in_lps(tmp_path):
    mesh = sphere(2, 1)
    points, ones = mesh.vertices[None] + [10, 20, 30], np.ones((1, 42, 3))
    shapes.write_predictions(tmp_path, ["case"], ShapePrediction(points, 9 * ones, 16 * ones, None), mesh.faces)
    assert_allclose(np.loadtxt(tmp_path / "case.particles").mean(0), [-10, -20, 30], atol=1e-5)
    assert_allclose(read_particles(tmp_path / "case.particles"), points[0], atol=1e-5)
    lines = (tmp_path / "case.vtk").read_text().splitlines()
    assert_allclose(np.loadtxt(lines[5:47]), np.loadtxt(tmp_path / "case.particles"))
    assert lines[lines.index("total_std 1 42 double") + 1] == "5"


@pytest.mark.real_data
def test_shapeworks_own_particles_lie_on_its_surfaces():
    folder = Path(os.environ["LUCID_DATA"]) / "shapeworks"
    with pytest.warns(UserWarning, match="LA_01"):
        cohort = read_shape_folder(folder, particles=folder / "particles")
    for image, affine, points in zip(cohort.images, cohort.affines, cohort.points, strict=True):
        assert distance_to(points, mask_surface(image, affine)).mean() < 0.5


@pytest.mark.real_data
def test_the_hippocampus_cohort_and_its_correspondences():
    train, test = load_hippocampus().split()
    assert (len(train), len(test)) == (207, 53)
    assert not set(train.subjects) & set(test.subjects)
    template = build_template(train.surfaces[:6])
    for surface in test.surfaces[:4]:
        assert surface_distance(Mesh(fit_template(template, surface), template.faces), surface) < 0.25


def test_the_hippocampus_archive_is_downloaded_and_unpacked(study, server, monkeypatch):
    root = study / folders.HIPPOCAMPUS
    for folder, source in {"imagesTr": "images/a_1.nii.gz", "labelsTr": "images/a_2.nii.gz"}.items():
        (root / folder).mkdir(parents=True)
        shutil.copy(study / source, root / folder / "hippocampus_009.nii.gz")
    with tarfile.open(server[0] / "all.tar", "w") as archive:
        archive.add(root, root.name)
    monkeypatch.setattr(folders, "HIPPOCAMPUS_URL", server[1] + "all.tar")
    monkeypatch.setattr(
        folders, "HIPPOCAMPUS_MD5", "md5:" + hashlib.md5((server[0] / "all.tar").read_bytes()).hexdigest()
    )
    assert load_hippocampus().subjects.tolist() == [5]


def test_supershape_points_lie_on_their_meshes_and_images():
    cohort = simulate_supershapes(n_images=12)
    for image, points, mesh in zip(cohort.images, cohort.points, cohort.surfaces, strict=True):
        assert distance_to(points, mesh).mean() < 0.15
        assert image.sum() == pytest.approx(mesh.volume, rel=0.1)
        inner, outer = (ndimage.map_coordinates(image, (15.5 + k * (points - 15.5)).T, order=1) for k in (0.8, 1.15))
        assert inner.mean() > outer.mean() + 0.1


def test_distances_against_brute_force_and_spheres():
    mesh, points = simulate_supershapes(n_images=12).surfaces[0], np.random.default_rng(0).uniform(5, 26, (60, 3))
    exact = trimesh.proximity.closest_point_naive(trimesh.Trimesh(*mesh), points)[1]
    assert_allclose(distance_to(points, mesh), exact, atol=0.02)
    assert surface_distance(sphere(10), sphere(12)) == pytest.approx(2, abs=0.03)
    huddled = Mesh(0 * sphere().vertices + sphere().vertices[0], sphere().faces)
    assert surface_distance(huddled, sphere()) == pytest.approx(2 / 3, abs=0.02)  # the mean chord is 4/3


def test_correspondences_follow_a_known_stretch():
    stretches = np.random.default_rng(0).uniform(0.85, 1.15, (8, 3)) * [14, 9, 6]
    surfaces = [Mesh(sphere().vertices * stretch + 100 * k, sphere().faces) for k, stretch in enumerate(stretches)]
    template = build_template(surfaces[:5], 200)
    assert 140 < len(template.vertices) < 260
    points = np.array([fit_template(template, surface) for surface in surfaces])
    on_sphere = (points - 100 * np.arange(8)[:, None, None]) / stretches[:, None]
    assert_allclose(np.linalg.norm(on_sphere, axis=2), 1, atol=0.03)
    assert on_sphere.std(0).max() < 0.03
    quality = model_quality(points[:6], points[6:], (1, 3))
    assert quality.loc[3, "compactness"] > 0.98
    assert quality.loc[3, "generalisation"] < 0.1 < quality.loc[1, "generalisation"]


def test_outlier_degree_against_scikit_learn():
    items = np.random.default_rng(0).normal(size=(60, 20)) * np.geomspace(5, 0.1, 20)
    pca = PCA(0.95, whiten=True).fit(items)
    parts = [
        np.linalg.norm(p, axis=1) for p in (pca.transform(items), items - pca.inverse_transform(pca.transform(items)))
    ]
    assert_allclose(outlier_degree(items), sum(part / np.sqrt(np.mean(part**2)) for part in parts))


def test_outlier_sets_keep_people_on_one_side():
    cohort = simulate_supershapes(n_images=100, side=16)
    cohort.subjects[:] = np.arange(100) // 2
    degrees = pd.DataFrame(np.random.default_rng(0).random((100, 2)), columns=["image degree", "shape degree"])
    sets = shapes.outlier_sets(cohort, degrees)
    assert set(np.flatnonzero(sets == "shape outlier")) == set(degrees["shape degree"].nlargest(4).index)
    assert not set(cohort.subjects[sets == "train"]) & set(cohort.subjects[sets != "train"])
    assert set(sets) == {"train", "inlier", "shape outlier", "image outlier", "unused"}

"""Image files."""

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

from lucid.data import read_image
from lucid.surfaces import mask_surface

ORIGIN, SPACING, CENTRE = np.array([-900.0, 700, 1500]), np.array([0.65, 0.65, 2.5]), np.array([13.0, 13, 20])


def ellipsoid(radii=(9, 6, 14)):
    """A mask whose centre is ORIGIN + CENTRE in LPS."""
    offsets = np.moveaxis(np.indices((41, 41, 17)), 0, -1) * SPACING - CENTRE
    image = sitk.GetImageFromArray((np.sum((offsets / radii) ** 2, axis=-1) < 1).T.astype(np.uint8))
    image.SetOrigin(ORIGIN)
    image.SetSpacing(SPACING)
    return image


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

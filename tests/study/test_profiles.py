"""From a folder of masks and landmark files to registered profiles."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lucid.data import simulate_airway_ct, write_image
from lucid.study.profiles import measure_folder


def test_a_folder_goes_on_past_its_bad_cases(tmp_path):
    for k, name in enumerate(["good", "short", "empty", "unmarked", "misspelt"]):
        scan = simulate_airway_ct([0, 0.5, 1], [120, 60, 90], seed=k)
        write_image(tmp_path / f"{name}.nii.gz", scan.mask & (name != "empty"), scan.affine)
        marks = scan.landmarks
        if name == "misspelt":
            marks = marks.rename({"TVC": "TCV"})
        if name == "short":
            marks = marks.iloc[1:]
        if name != "unmarked":
            marks.to_csv(tmp_path / f"{name}.csv")
    with pytest.warns(UserWarning, match="3 of 5 cases are left out"):
        result = measure_folder(tmp_path, tmp_path, pictures=tmp_path / "pictures")
    assert {name: reason[:17] for name, reason in result.failed.items()} == {
        "empty": "The mask is empty",
        "misspelt": "'TCV' is none of ",
        "unmarked": "It has no landmar",
    }
    table = result.table
    assert table.groupby("case")["depth"].min().to_dict() == pytest.approx(
        {"good": 0, "short": result.depths["choana"]}, abs=0.01
    )
    assert np.median(np.abs(table["area_mm2"] / np.interp(table["depth"], [0, 0.5, 1], [120, 60, 90]) - 1)) < 0.03
    assert sorted(path.name for path in (tmp_path / "pictures").iterdir()) == ["good.png", "short.png"]


@pytest.fixture
def bar(tmp_path):
    """A folder with one case: a bar of 25 mm², whose first landmark lies beyond its start."""
    write_image(tmp_path / "bar.nii", np.ones((5, 5, 31), dtype=bool), np.eye(4))
    (tmp_path / "bar.csv").write_text("landmark,x,y,z\nb,2,2,10\na,2,2,-5\nc,2,2,25\nstart,2,2,2\nend,2,2,28\n")
    return tmp_path


def test_the_ends_and_the_order_can_be_given(bar):
    result = measure_folder(bar, bar, order=["a", "b", "c"], n_depths=11)
    assert result.depths.to_dict() == pytest.approx({"a": 0, "b": 0.5, "c": 1}, abs=1e-3)
    assert_allclose(result.table["distance_mm"], np.arange(-1, 24, 3), atol=0.3)
    assert result.table["area_mm2"].median() == pytest.approx(25, rel=0.03)


def test_a_picture_that_cannot_be_written_leaves_no_figure_open(bar):
    (bar / "pictures" / "bar.png").mkdir(parents=True)
    figures = plt.get_fignums()
    with pytest.raises(ValueError, match="bar: .* is a folder"):
        measure_folder(bar, bar, order=["a", "b", "c"], pictures=bar / "pictures")
    assert plt.get_fignums() == figures

"""Cross-sections and registration, against phantoms whose answers are known."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import lucid
from lucid.anatomy import flow
from lucid.anatomy.centreline import arc_length
from lucid.anatomy.registration import mean_depths, project, register
from lucid.anatomy.sections import measure
from lucid.data import read_image, read_landmarks, simulate_airway_ct, write_image
from lucid.study.profiles import measure_folder
from lucid.surfaces import to_world

T = np.linspace(0, 1, 600)
TILT = Rotation.from_rotvec([0.3, -0.4, 0.2])


def phantom(*tubes, spacing=(1, 1, 1)):
    """The union of tubes (path, radii), and its affine."""
    points = np.vstack([path for path, _ in tubes])
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = points.min(0) - 10.3
    grid = to_world(affine, np.moveaxis(np.indices(((np.ptp(points, axis=0) + 20) / spacing).astype(int)), 0, -1))
    mask = np.zeros(grid.shape[:3], dtype=bool)
    for path, radii in tubes:
        distance, near = KDTree(path).query(grid, distance_upper_bound=10)
        mask |= distance < np.broadcast_to(radii, len(path))[near.clip(max=len(path) - 1)]
    return mask, affine


def errors(table, path, radii):
    near = KDTree(path).query(table[["x", "y", "z"]])[1]
    return np.abs(table["area_mm2"] / (np.pi * np.broadcast_to(radii, len(path))[near] ** 2) - 1)


def arc(turns, radius=25, rise=0):
    angle = 2 * np.pi * turns * T
    return TILT.apply(np.c_[radius * np.cos(angle), radius * np.sin(angle), rise * T])


LINE = TILT.apply(np.outer(T, [0, 0, 70]))


@pytest.mark.parametrize(
    ("path", "spacing"),
    [(arc(0.3), (1, 1, 1)), (arc(0.6, 14), (1, 1, 1)), (arc(1.3, 20, 28), (1, 1, 1)), (arc(0.3), (0.65, 0.65, 2.5))],
    ids=["bend", "turning back", "helix", "thick slices"],
)
def test_bent_tapered_tubes(path, spacing):
    radii = 7 - 3 * T
    table = measure(*phantom((path, radii), spacing=spacing), path[0], path[-1])
    print(median := errors(table, path, radii).median())
    assert median < 0.03
    assert errors(table, path, radii).max() < 0.15
    assert table["distance_mm"].iloc[-1] == pytest.approx(arc_length(path)[-1], rel=0.06)
    assert list(table) == ["depth", "distance_mm", "area_mm2", "x", "y", "z"]


def test_islands_and_a_side_branch_change_little():
    branch, island = LINE[300] + TILT.apply(np.outer(T, [30, 0, 0])), LINE[:100] + TILT.apply([0, 14, 0])
    table = measure(*phantom((LINE, 6), (branch, 3), (island, 3)), LINE[0], LINE[-1])
    assert errors(table, LINE, 6).max() < 0.2  # the branch lies in the plane, and would add 160%
    assert KDTree(LINE).query(table[["x", "y", "z"]])[0].max() < 1


@pytest.mark.parametrize("nostrils", [False, True])
def test_two_passages_add_up(nostrils):
    apart = TILT.apply(np.outer(np.sin(np.pi * T) ** 2, [7, 0, 0]))
    first = 250 * nostrils
    left, right = (LINE + apart)[first:], (LINE - apart)[first:]
    table = measure(*phantom((left, 4), (right, 3)), [left[0], right[0]] if nostrils else LINE[0], LINE[-1])
    middle = np.abs(TILT.inv().apply(table[["x", "y", "z"]].to_numpy(copy=True))[:, 2] - 36) < 2
    assert table["area_mm2"][middle].mean() == pytest.approx(25 * np.pi, rel=0.06)


def test_end_points_need_not_be_central():
    mask, affine = phantom((LINE, 7))
    aside = TILT.apply([5, 0, 0])
    table = measure(mask, affine, LINE[80] + aside, LINE[-80] - aside)
    assert errors(table, LINE, 7).max() < 0.08
    assert table["distance_mm"].iloc[-1] == pytest.approx(np.linalg.norm(LINE[-80] - LINE[80]), rel=0.05)


def test_the_potential_is_harmonic_and_the_flow_is_one():
    affine = np.diag([0.5, 1, 2, 1])
    solution = flow.solve(np.ones((6, 5, 40)), affine, (1, 2, 0), (1, 2, 78))
    u = solution.potential.reshape(6, 5, 40)[..., 3:-3]
    curvature = sum(ndimage.correlate1d(u, [1, -2, 1], k, mode="nearest") / affine[k, k] ** 2 for k in range(3))
    assert np.abs(curvature[..., 1:-1]).max() < 1e-8
    assert_allclose(
        solution.velocity.reshape(6, 5, 40, 3)[:, :, 20], np.broadcast_to([0, 0, 1 / 15], (6, 5, 3)), atol=1e-6
    )


def test_the_way_a_file_is_stored_makes_no_difference(tmp_path):
    path = arc(0.25) + 900
    mask, affine = phantom((path, 5), spacing=(0.65, 0.65, 2.5))
    flip = np.diag([-1.0, -1, 1, 1])
    flip[:2, 3] = np.array(mask.shape[:2]) - 1
    ways = {"ras.nii.gz": (mask, affine), "lps.nrrd": (mask[::-1, ::-1], affine @ flip)}
    tables = []
    for name, own in (ways | {"swapped.nii": (mask.transpose(2, 0, 1), affine[:, [2, 0, 1, 3]])}).items():
        write_image(tmp_path / name, *own)
        tables.append(lucid.cross_sections(tmp_path / name, path[0], path[-1]))
    for table in tables[1:]:
        assert_allclose(table, tables[0], rtol=2e-3, atol=1e-2)


def test_bad_masks_and_points(tmp_path):
    mask = np.zeros((9, 9, 30), dtype=bool)
    write_image(tmp_path / "empty.nii", mask, np.eye(4))
    with pytest.raises(ValueError, match="empty.nii: The mask is empty"):
        lucid.cross_sections(tmp_path / "empty.nii", (4, 4, 1), (4, 4, 28))
    mask[2:7, 2:7] = True
    for start, message in [
        ((-4, -4, 1), "start point .* outside the mask"),
        ((4, 4), "three numbers"),
        ((4, 4, 27), "apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            measure(mask, np.eye(4), start, (4, 4, 28))
    mask[:, :, 15] = False
    with pytest.raises(ValueError, match="not connected"):
        measure(mask, np.eye(4), (4, 4, 1), (4, 4, 28))


def straight(length=100):
    along = np.linspace(0, length, 101)
    return pd.DataFrame({"distance_mm": along, "area_mm2": 50 + along, "x": 0.0, "y": 0.0, "z": along})


@given(st.lists(st.floats(0.05, 1), min_size=6, max_size=6))
def test_the_warp_is_strictly_monotone_and_hits_the_landmarks(gaps):
    along, depths = (pd.Series(np.r_[0, np.cumsum(own)] / sum(own), list("abcd")) for own in (gaps[:3], gaps[3:]))
    table = register(straight(), 100 * along, depths, n_depths=2001)
    assert len(table) == 2001
    assert (np.diff(table["distance_mm"]) > 0).all()
    assert_allclose(np.interp(depths, table["depth"], table["area_mm2"]), 50 + 100 * along, atol=0.5)


def test_incomplete_airways_stay_incomplete():
    depths = mean_depths(
        [pd.Series({"a": 10, "b": 30, "c": 110}), pd.Series({"a": 0, "b": 20, "c": 50}), pd.Series({"a": 0, "b": 9})],
        "abc",
    )
    assert_allclose(depths, [0, 0.3, 1])
    table = register(straight(40), pd.Series({"a": 0.0, "b": 30}), depths)
    assert table["depth"].max() == pytest.approx(0.4, abs=0.003)


def test_landmarks_beyond_the_ends_keep_their_distance():
    along = project(straight(), pd.DataFrame({"x": 1.0, "y": 0.0, "z": [-10, 50, 110]}, list("abc")))
    assert_allclose(along, [-10, 50, 110])
    assert register(straight(), along, pd.Series([0, 0.5, 1], list("abc")))["depth"].min() == pytest.approx(
        1 / 12, abs=0.01
    )


def test_bad_landmarks():
    points = pd.DataFrame({"x": 0.0, "y": 0.0, "z": [10, 60, 40]}, list("abc"))
    with pytest.raises(ValueError, match="out of order: 'c' should come after 'b'"):
        project(straight(), points)
    with pytest.raises(ValueError, match="'a' lies 80 mm from the centreline"):
        project(straight(), points.assign(x=80))


SLICER = {
    "markups": [
        {
            "coordinateSystem": "LPS",
            "controlPoints": [
                {"label": "tip", "position": [-1.5, -2, 3]},
                {"label": "skipped", "position": "", "positionStatus": "missing"},
            ],
        }
    ]
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "landmark,x_ras_mm,y_ras_mm,z_ras_mm\ntip,1.5,2,3\nskipped,,,\n"),
        ("a.csv", "Name;X;Y;Z\ntip;1,5;2;3\n"),
        ("a.csv", "label,l,p,s,defined,selected\ntip,-1.5,-2,3,1,1\nskipped,0,0,0,0,1\n"),
        ("a.csv", "name,x,y,z,coordinateSystem\ntip,-1.5,-2,3,LPS\n"),
        ("a.fcsv", "# CoordinateSystem = LPS\n1,-1.5,-2,3,0,0,0,1,1,1,0,tip,,\n"),
        ("a.fcsv", "# CoordinateSystem = 0\n1,1.5,2,3,0,0,0,1,1,1,0,tip,,\n"),
        ("a.mrk.json", json.dumps(SLICER)),
    ],
)
def test_landmark_files(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_landmarks(tmp_path / name).T.to_dict("list") == {"tip": [1.5, 2, 3]}


def test_a_folder_goes_on_past_its_bad_cases(tmp_path):
    for k, name in enumerate(["good", "short", "empty", "unmarked", "misspelt"]):
        scan = simulate_airway_ct([0, 0.5, 1], [120, 60, 90], seed=k)
        write_image(tmp_path / f"{name}.nii.gz", scan.mask & (name != "empty"), scan.affine)
        marks = scan.landmarks.rename({"TVC": "TCV"} if name == "misspelt" else {})
        if name != "unmarked":
            marks.iloc[int(name == "short") :].to_csv(tmp_path / f"{name}.csv")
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


TUBES = {
    "aorta": ((-7.8, 189.6, 671.3), (1.0, 136.5, 565.3)),
    "upper_airway": ((-91.3, -110.4, 67.5), (-89.5, -107, 13)),
    "trachea_bronchi": ((-0.6, 176.6, 474.5), (-3.0, 124.9, 366.5)),
}


@pytest.mark.real_data
@pytest.mark.parametrize("name", TUBES)
def test_real_tubes_hold_their_volume(name):
    folder = Path(os.environ["LUCID_DATA"]) / "tubes"
    table = lucid.cross_sections(folder / f"{name}.nii.gz", *TUBES[name])
    mask, affine = read_image(folder / f"{name}.nii.gz")
    line, voxels = table[["x", "y", "z"]].to_numpy(), to_world(affine, np.argwhere(mask > 0))
    distance, near = KDTree(line).query(voxels)
    before = (near < len(line) / 4) & ((voxels - line[0]) @ (line[1] - line[0]) < 0)
    after = (near > len(line) * 3 / 4) & ((voxels - line[-1]) @ (line[-1] - line[-2]) > 0)
    volume = np.sum(~before & ~after & (distance < 30)) * abs(np.linalg.det(affine))
    print(name, ratio := np.trapezoid(table["area_mm2"], table["distance_mm"]) / volume)
    assert ratio == pytest.approx(1, abs=0.04)
    if name == "aorta":
        marks = read_landmarks(folder / "aorta_landmarks.csv")
        assert len(project(table, marks)) == 9  # which refuses any out of order
        assert KDTree(line).query(marks)[0].max() < 6

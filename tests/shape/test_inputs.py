"""Checks of the training data."""

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("points", lambda points: points[:-1], "160 images but 159"),
        ("points", lambda points: [*points[:-1], points[-1][:5]], "image 159 has 5 and image 0 has 8"),
        ("affines", lambda _: None, "lie outside it"),
        ("affines", lambda _: np.zeros((4, 4)), "invertible"),
        ("images", lambda images: [image[0] for image in images], "3D volumes"),
        ("images", lambda images: [image * np.nan for image in images], "NaN"),
        ("images", lambda images: [image * 0 for image in images], "blank"),
        ("faces", lambda _: [[0, 1, 8]], "from 0 to 7"),
        ("subjects", lambda _: [1, 2] * 80, "at least 8 subjects"),
    ],
)
def test_bad_data(name, spoil, message, quick, train):
    arguments = {"images": train.images, "points": train.points, "affines": train.affine}
    arguments[name] = spoil(arguments.get(name))
    with pytest.raises(ValueError, match=message):
        quick().fit(**arguments)

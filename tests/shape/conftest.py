"""Small images of boxes, whose corners are their points, and small networks for them."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
import torch

from lucid import ShapeNet
from lucid.device import seeded
from lucid.shape.layers import Draw
from lucid.shape.network import Network
from lucid.surfaces import to_world

AFFINE = np.array([[0.65, 0, 0, 900], [0, 0.65, 0, -700], [0, 0, 2.5, 1500], [0, 0, 0, 1]])


class Boxes(NamedTuple):
    """The first arguments of `ShapeNet.fit`."""

    images: list
    points: np.ndarray
    affine: np.ndarray


def simulate_boxes(n, seed):
    rng = np.random.default_rng(seed)
    images = []
    points = []
    for _ in range(n):
        image = rng.normal(0, 0.1, rng.integers(12, 15, 3))
        low = rng.integers(1, 5, 3)
        high = low + rng.integers(4, 8, 3)
        image[tuple(map(slice, low, high))] += 1
        corners = list(product(*zip(low - 0.5, high - 0.5, strict=True)))
        images.append(image)
        points.append(to_world(AFFINE, np.array(corners)))
    return Boxes(images, np.array(points), AFFINE)


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


@pytest.fixture(scope="session")
def train():
    return simulate_boxes(160, seed=0)


@pytest.fixture(scope="session")
def unseen():
    return simulate_boxes(80, seed=1)


@pytest.fixture(scope="session")
def quick():
    """Makes a `ShapeNet` that fits the boxes in a moment."""

    def build(variant="be-cd", **changes):
        settings = {"image_size": 12, "latent_size": 8, "max_epochs": 2, "device": "cpu", "random_state": 0}
        return ShapeNet(variant, **settings | changes)

    return build


@pytest.fixture
def small_network():
    """Makes an untrained network from 8³ images to four points."""

    def build(members=1, dropout=0.0):
        return Network("compact", [8, 8, 8], 4, 12, members, dropout).eval()

    return build


@pytest.fixture
def draw():
    """Makes a `Draw` for these members, always with the same random numbers."""

    def build(member):
        return Draw(torch.as_tensor(member), torch.Generator().manual_seed(0))

    return build

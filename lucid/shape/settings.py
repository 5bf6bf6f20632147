"""From the settings of a `ShapeNet` to a network's design and a training schedule: their checks and defaults."""

import math
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from lucid.checks import check_between, check_choice, check_count
from lucid.shape.architecture import ENCODERS
from lucid.shape.training import Schedule

Settings = Mapping[str, Any]  # as `ShapeNet.get_params` gives them

# The sides of each encoder's grid. The paper's convolutions have no padding, and leave nothing of a smaller image.
DEFAULT_SIDE = {"compact": 32, "strided": 32, "paper": 64}
MIN_SIDE = {"compact": 4, "strided": 4, "paper": 60}

IMAGES_SHOWN = 30_000  # a default fit shows the network this many images, so that its cost is the same for any cohort
MAX_DEFAULT_EPOCHS = 1000  # but it goes over a tiny cohort no more often than this
BURN_IN_DIVISOR = 8  # the default burn-in is an eighth of the epochs
MAX_DEFAULT_BURN_IN = 20
PAPER_PATIENCE = 50  # section 3.3. The default is no less, and in a long fit half of the epochs
MIN_BATCH_SIZE = 2  # batch normalisation needs two images
AUGMENTATION_LIMIT = 3  # the strength stays below this, since finding the moved points assumes a gentle deformation


class Design(TypedDict):
    """The arguments of `Network`."""

    encoder: str
    size: list[int]
    latent: int
    outputs: int
    members: int
    dropout: float


def _uses(settings: Settings, method: str) -> bool:
    """Whether the variant's name, such as "be-cd", includes "cd", "be" or "ne"."""
    return method in settings["variant"].split("-")


def _grid_size(image_size: Any, encoder: str) -> list[int]:
    sides = np.ravel(DEFAULT_SIDE[encoder] if image_size is None else image_size).tolist()
    if len(sides) not in (1, 3):
        raise ValueError(f"image_size must be one number or three, not {image_size!r}.")
    for side in sides:
        check_count(f"image_size, for the {encoder} encoder,", side, least=MIN_SIDE[encoder])
    return sides if len(sides) == 3 else sides * 3


def network_design(settings: Settings, n_points: int) -> Design:
    """The network that these settings ask for."""
    check_choice("encoder", settings["encoder"], ENCODERS)
    check_count("latent_size", settings["latent_size"])
    check_count("n_members", settings["n_members"], least=2)
    check_between("dropout", settings["dropout"], 0, 1)
    return Design(
        encoder=settings["encoder"],
        size=_grid_size(settings["image_size"], settings["encoder"]),
        latent=settings["latent_size"],
        outputs=3 * n_points,
        members=settings["n_members"] if _uses(settings, "be") else 1,
        dropout=settings["dropout"] if _uses(settings, "cd") else 0,
    )


def network_seeds(settings: Settings, seed: int) -> list[int]:
    """A seed for each network: one, or several for a naive ensemble."""
    n_networks = settings["n_members"] if _uses(settings, "ne") else 1
    return [seed + number for number in range(n_networks)]


def _check_training_settings(settings: Settings) -> None:
    check_count("batch_size", settings["batch_size"], least=MIN_BATCH_SIZE)
    for name in ("learning_rate", "beta", "likelihood_weight"):
        check_between(name, settings[name])
    if settings["normal_weight"] != 0:
        check_between("normal_weight", settings["normal_weight"])
    if settings["augmentation"] != 0:
        check_between("augmentation", settings["augmentation"], 0, AUGMENTATION_LIMIT)


def training_schedule(settings: Settings, n_images: int) -> Schedule:
    """The schedule that these settings ask for, given the number of training images."""
    epochs = settings["max_epochs"]
    if epochs is None:
        epochs = min(math.ceil(IMAGES_SHOWN / n_images), MAX_DEFAULT_EPOCHS)
    check_count("max_epochs", epochs)

    burn_in = settings["burn_in"]
    if burn_in is None:
        burn_in = min(epochs // BURN_IN_DIVISOR, MAX_DEFAULT_BURN_IN)
    check_count("burn_in", burn_in, least=0)

    patience = settings["patience"]
    if patience is None:
        patience = max(epochs // 2, PAPER_PATIENCE)
    check_count("patience", patience)

    _check_training_settings(settings)
    if 2 * burn_in > epochs:
        raise ValueError(f"max_epochs ({epochs}) must be at least twice burn_in ({burn_in}).")
    return Schedule(
        epochs=epochs,
        burn_in=burn_in,
        patience=patience,
        batch_size=settings["batch_size"],
        learning_rate=settings["learning_rate"],
        beta=settings["beta"],
        likelihood_weight=settings["likelihood_weight"],
        augmentation=settings["augmentation"],
    )

"""`Segmenter`: a coarse U-Net that finds the structure, and a fine one that draws its edge (S.4.2.1)."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from lucid.anatomy import format1
from lucid.anatomy.cascade import Cascade, Design, choose_design
from lucid.anatomy.training import MIN_PATCH_SIZE, Scan, Settings, train
from lucid.checks import check_between, check_count, warn
from lucid.device import resolve_device, resolve_seed, seeded
from lucid.progress import progress_bar
from lucid.storage import Saveable, State, Tensors
from lucid.volumes import check_affines, check_volume


def dice(first: NDArray, second: NDArray) -> float:
    """The overlap of two masks A and B, from 0 to 1: 2 |A ∩ B| / (|A| + |B|). Two empty masks agree fully.

    >>> dice(np.array([1, 1, 0]), np.array([0, 1, 1]))
    0.5
    """
    in_first = first > 0
    in_second = second > 0
    total = np.sum(in_first) + np.sum(in_second)
    if not total:
        return 1.0
    return float(2 * np.sum(in_first & in_second) / total)


def _check_scans(images: Sequence[NDArray], masks: Sequence[NDArray], affines: NDArray) -> list[Scan]:
    """The training images, each with a mask of its shape that is not empty."""
    if len(masks) != len(images):
        raise ValueError(f"There are {len(images)} images but {len(masks)} masks.")
    volumes = [check_volume(image, number) for number, image in enumerate(images)]
    scans = list(map(Scan, volumes, masks, affines))
    for number, scan in enumerate(scans):
        if np.shape(scan.mask) != scan.image.shape:
            raise ValueError(f"Image {number} has the shape {scan.image.shape}, and its mask {np.shape(scan.mask)}.")
        if not np.any(scan.mask > 0):
            raise ValueError(f"Mask {number} is empty: no voxel is above zero.")
    return scans


def _new_cascade(design: Design, seed: int, device: torch.device) -> Cascade:
    """Networks with random weights, whose drawing leaves torch's global generator alone."""
    with seeded(seed):
        cascade = Cascade(design)
    return cascade.to(device).eval()


class Segmenter(Saveable):
    """Outlines one structure in 3D images, in two steps.

    The first U-Net sees the image at half the resolution or less. The second sees it in full, with the first one's
    answer as another channel. Both work along the world's axes, at a spacing fixed by the training images, on
    intensities that are standardised image by image.

    Args:
        n_steps: Batches that the fine network is trained on. The coarse one gets as many, of half the size.
        width: Channels in each U-Net's first level.
        patch_size: The side in voxels of the cubes that the fine network is trained on.
        batch_size, learning_rate: Of Adam, whose rate falls along a cosine.
        progress: Whether long work shows a progress bar.
        device: "auto", "cpu" or "cuda".
        random_state: The seed of the fit.

    Attributes:
        history_: The training loss of each network at each step.
    """

    def __init__(
        self,
        *,
        n_steps: int = 1200,
        width: int = 16,
        patch_size: int = 32,
        batch_size: int = 4,
        learning_rate: float = 0.005,
        progress: bool = True,
        device: str = "auto",
        random_state: int | None = None,
    ) -> None:
        self.n_steps = n_steps
        self.width = width
        self.patch_size = patch_size
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def _check_params(self) -> None:
        check_count("n_steps", self.n_steps)
        check_count("width", self.width)
        check_count("batch_size", self.batch_size)
        check_count("patch_size", self.patch_size, least=MIN_PATCH_SIZE)
        check_between("learning_rate", self.learning_rate)

    def fit(self, images: Sequence[NDArray], masks: Sequence[NDArray], affines: ArrayLike | None = None) -> Self:
        """Learn afresh from volumes of any sizes, and masks on the same voxels. Above zero is the structure."""
        self._check_params()
        matrices = check_affines(affines, len(images))
        seed = resolve_seed(self.random_state)
        scans = _check_scans(images, masks, matrices)

        design = choose_design([scan.image for scan in scans], matrices, self.width, in_world=affines is not None)
        cascade = _new_cascade(design, seed, resolve_device(self.device))
        settings = Settings(self.n_steps, self.patch_size, self.batch_size, self.learning_rate, self.progress)
        self.history_ = train(cascade, scans, settings, seed)
        self.networks_ = cascade
        return self

    def predict(self, images: Sequence[NDArray], affines: ArrayLike | None = None) -> list[NDArray]:
        """A boolean mask on each image's own voxels. Pieces under a hundredth of the largest are removed."""
        check_is_fitted(self)
        in_world = self.networks_.design.in_world
        if in_world != (affines is not None):
            with_or_without = "with" if in_world else "without"
            raise ValueError(f"This segmenter was fitted {with_or_without} affines. Do the same.")
        matrices = check_affines(affines, len(images))
        masks = []
        for number, affine in enumerate(progress_bar(matrices, "Segmenting", self.progress)):
            image = check_volume(images[number], number)
            mask = self.networks_.segment(image, affine)
            if not mask.any():
                warn(f"Nothing was found in image {number}, so its mask is empty.")
            masks.append(mask)
        return masks

    def _export(self) -> tuple[State, Tensors]:
        state = {"design": asdict(self.networks_.design), "history": self.history_.to_dict("list")}
        weights = {name: tensor.cpu() for name, tensor in self.networks_.state_dict().items()}
        return state, weights

    def _from_format_1(self, state: State, tensors: Tensors) -> tuple[State, Tensors]:
        return format1.complete(state, tensors)

    def _restore(self, state: State, tensors: Tensors, device: torch.device) -> Self:
        self.networks_ = _new_cascade(Design.from_dict(state["design"]), seed=0, device=device)
        self.networks_.load_state_dict(tensors)
        self.history_ = pd.DataFrame(state["history"])
        return self

"""`Segmenter`: a coarse U-Net that finds the structure, and a fine one that draws its edge (S.4.2.1)."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from lucid.checks import check_between, check_count, optional, warn
from lucid.device import resolve_device, resolve_seed, seeded
from lucid.progress import progress_bar
from lucid.storage import Saveable
from lucid.volumes import check_affines, check_volume, resample, world_box

COARSE_VOXELS = 64**3  # at most about this many in a coarse image
Grid = tuple[NDArray, tuple[int, ...]]  # an affine and a shape


def dice(first: NDArray, second: NDArray) -> float:
    """The overlap of two masks, from 0 to 1.

    >>> dice(np.array([1, 1, 0]), np.array([0, 1, 1]))
    0.5
    """
    total = np.sum(first > 0) + np.sum(second > 0)
    return float(2 * np.sum((first > 0) & (second > 0)) / total) if total else 1.0


def _grid(shape: tuple[int, ...], affine: NDArray, spacing: Sequence[float]) -> Grid:
    """A grid along the world's axes that holds an image."""
    low, high = world_box(shape, affine)
    size, grid = np.maximum(np.round((high - low) / spacing), 1), np.diag([*spacing, 1.0])
    grid[:3, 3] = (low + high - (size - 1) * spacing) / 2
    return grid, tuple(size.astype(int))


def _unet(inputs: int, width: int, levels: int) -> nn.Module:
    channels, unet = [width * min(2**k, 4) for k in range(levels)], optional("monai.networks.nets", "shape").UNet
    return unet(3, inputs, 1, channels, [2] * (levels - 1), num_res_units=2, norm="batch")


def _patch(case: Tensor, voxels: NDArray, size: NDArray, rng: np.random.Generator) -> Tensor:
    """A random box of a case (channels, *shape), which two times in three holds one of the voxels."""
    shape = np.array(case.shape[1:])
    centre = rng.choice(voxels) if rng.random() < 2 / 3 else rng.integers(shape)
    corner = np.clip(centre - rng.integers(size // 4, 3 * size // 4), 0, np.maximum(shape - size, 0))
    box = case[:, *map(slice, corner, corner + size)]
    missing = size - box.shape[1:]
    before = rng.integers(missing + 1)
    return pad(box, np.c_[before, missing - before][::-1].ravel().tolist(), "replicate")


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

    def _build(self, design: dict[str, Any], seed: int) -> None:
        with seeded(seed):
            networks = nn.ModuleList(_unet(inputs, design["width"], levels) for inputs, levels in ((1, 4), (2, 3)))
        self.design_, self.networks_ = design, networks.to(resolve_device(self.device)).eval()

    def _inputs(self, stage: int, image: NDArray, affine: NDArray) -> tuple[Tensor, Grid]:
        """What a network sees of an image, as (channels, *size)."""
        grid = _grid(image.shape, affine, self.design_["spacings"][stage])
        voxels = resample(image, affine, *grid)
        channels = [((voxels - voxels.mean()) / (voxels.std() or 1)).clip(-8, 8)]
        if stage:
            coarse, own = self._inputs(0, image, affine)
            channels.append(resample(self._apply(0, coarse), own[0], *grid))
        return torch.tensor(np.array(channels)), grid

    @torch.no_grad()
    def _apply(self, stage: int, inputs: Tensor) -> NDArray:
        """Each voxel's probability, computed in windows if the image is large."""
        network, window = self.networks_[stage], [min(-(-side // 8) * 8, 128) for side in inputs.shape[1:]]
        slide, device = optional("monai.inferers", "shape").sliding_window_inference, next(network.parameters()).device
        logits = slide(inputs[None], window, 1, network, padding_mode="replicate", sw_device=device)
        return logits[0, 0].sigmoid().numpy()

    def _train(self, stage: int, cases: list[Tensor], rng: np.random.Generator) -> list[float]:
        """Train one network on cases whose last channel is the mask, by cross-entropy plus soft Dice."""
        network, steps = self.networks_[stage].train(), self.n_steps
        # The coarse network needs the whole view, so its patches are about as large as the images.
        typical, device = np.median([case.shape[1:] for case in cases], axis=0), next(network.parameters()).device
        size = 8 * np.ceil(np.minimum(typical, self.patch_size if stage else 96) / 8).astype(int).clip(2)
        count = self.batch_size if stage else max(self.batch_size // 2, 2)
        voxels = [np.argwhere((case[-1] >= case[-1].max() / 2).numpy()) for case in cases]
        optimizer, losses = torch.optim.Adam(network.parameters(), fused=True), []
        for step in progress_bar(range(steps), ("Coarse U-Net", "Fine U-Net")[stage], self.progress):
            optimizer.param_groups[0]["lr"] = self.learning_rate * (1 + math.cos(math.pi * step / steps)) / 2
            chosen = rng.integers(len(cases), size=count)
            batch = torch.stack([_patch(cases[k], voxels[k], size, rng) for k in chosen]).to(device)
            batch[:, 0] = batch[:, 0] * rng.uniform(0.85, 1.15) + rng.uniform(-0.15, 0.15)
            if stage:  # the coarse answer is too good on its own training images, so it is nudged
                batch[:, 1] = batch[:, 1].roll(rng.integers(-1, 2, 3).tolist(), (1, 2, 3))
            logits, truth = network(batch[:, :-1]), batch[:, -1:]
            overlap = (2 * (logits.sigmoid() * truth).sum() + 1) / ((logits.sigmoid() + truth).sum() + 1)
            loss = binary_cross_entropy_with_logits(logits, truth) + 1 - overlap
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        network.eval()
        return losses

    def fit(self, images: Sequence[NDArray], masks: Sequence[NDArray], affines: ArrayLike | None = None) -> Self:
        """Learn afresh from volumes of any sizes, and masks on the same voxels. Above zero is the structure."""
        for name in ("n_steps", "width", "batch_size"):
            check_count(name, getattr(self, name))
        check_count("patch_size", self.patch_size, least=16)
        check_between("learning_rate", self.learning_rate)
        matrices, seed = check_affines(affines, len(images)), resolve_seed(self.random_state)
        if len(masks) != len(images):
            raise ValueError(f"There are {len(images)} images but {len(masks)} masks.")
        volumes = [check_volume(image, k) for k, image in enumerate(images)]
        for k, (image, mask) in enumerate(zip(volumes, masks, strict=True)):
            if np.shape(mask) != image.shape:
                raise ValueError(f"Image {k} has the shape {image.shape}, and its mask {np.shape(mask)}.")
            if not np.any(mask > 0):
                raise ValueError(f"Mask {k} is empty: no voxel is above zero.")
        fine = np.median(1 / np.linalg.norm(np.linalg.inv(matrices[:, :3, :3]), axis=1), axis=0)
        coarser = max(2, np.cbrt(np.median([image.size for image in volumes]) / COARSE_VOXELS))
        self._build({"width": self.width, "spacings": [(coarser * fine).tolist(), fine.tolist()]}, seed)
        self.design_["in_world"], rng, rows = affines is not None, np.random.default_rng(seed), []
        for stage, name in enumerate(("coarse", "fine")):
            cases = []
            for image, mask, affine in zip(volumes, masks, matrices, strict=True):
                inputs, grid = self._inputs(stage, image, affine)
                cases.append(torch.cat([inputs, torch.tensor(resample(mask > 0, affine, *grid))[None]]))
            rows += [(name, *pair) for pair in enumerate(self._train(stage, cases, rng))]
        self.history_ = pd.DataFrame(rows, columns=["network", "step", "training"])
        return self

    def predict(self, images: Sequence[NDArray], affines: ArrayLike | None = None) -> list[NDArray]:
        """A boolean mask on each image's own voxels. Pieces under a hundredth of the largest are removed."""
        check_is_fitted(self)
        if self.design_["in_world"] != (affines is not None):
            raise ValueError(
                f"This segmenter was fitted {'with' if affines is None else 'without'} affines. Do the same."
            )
        masks = []
        for k, affine in enumerate(progress_bar(check_affines(affines, len(images)), "Segmenting", self.progress)):
            inputs, grid = self._inputs(1, image := check_volume(images[k], k), affine)
            pieces, count = ndimage.label(resample(self._apply(1, inputs), grid[0], affine, image.shape) > 0.5)
            if not count:
                warn(f"Nothing was found in image {k}, so its mask is empty.")
            sizes = np.bincount(pieces.ravel())
            masks.append((pieces > 0) & (sizes >= sizes[1:].max(initial=0) / 100)[pieces])
        return masks

    def _export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        weights = {name: tensor.cpu() for name, tensor in self.networks_.state_dict().items()}
        return {"design": self.design_, "history": self.history_.to_dict("list")}, weights

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Self:
        self._build(state["design"], 0)
        self.networks_.load_state_dict(tensors)
        self.history_ = pd.DataFrame(state["history"])
        return self

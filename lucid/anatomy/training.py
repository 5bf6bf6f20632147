"""Train the two U-Nets of a `Cascade` on random patches, first the coarse one and then the fine one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from lucid.anatomy.cascade import SIDE_MULTIPLE, Cascade, Inputs
from lucid.progress import progress_bar

MIN_PATCH_SIZE = 2 * SIDE_MULTIPLE  # which leaves two voxels a side in the deepest level
COARSE_PATCH_SIZE = 96  # the coarse network needs the whole view, so its patches are about as large as its images
MIN_COARSE_BATCH = 2  # its batches are half as large as the fine one's, but no smaller than this
STRUCTURE_SHARE = 2 / 3  # of the patches are placed on the structure, which may fill little of an image
# Each batch's standardised intensities are multiplied and shifted by random numbers from these ranges.
CONTRAST_RANGE = (0.85, 1.15)
BRIGHTNESS_RANGE = (-0.15, 0.15)
# The coarse probabilities are too good on the training images, so the fine network gets them shifted by up to this.
MAX_COARSE_SHIFT = 1  # voxels
DICE_SMOOTHING = 1  # voxels, added above and below the line, so that a batch without the structure has a Dice score

# The channels of a patch. Only the fine network's have the second.
INTENSITY = 0
COARSE_PROBABILITY = 1
MASK = -1


class Scan(NamedTuple):
    """A training image, with its mask on the same voxels."""

    image: NDArray
    mask: NDArray
    affine: NDArray


class Example(NamedTuple):
    """A scan on one network's grid."""

    channels: Tensor  # (channels, *shape): the network's inputs, and then the mask
    structure: NDArray  # (n, 3): the indices of the mask's voxels


@dataclass(frozen=True)
class Settings:
    """How a network is trained. `Segmenter` describes the fields."""

    n_steps: int
    patch_size: int
    batch_size: int
    learning_rate: float
    progress: bool


Augmentation = Callable[[Tensor, np.random.Generator], Tensor]


def _example(cascade: Cascade, scan: Scan, inputs: Inputs) -> Example:
    mask = torch.tensor(cascade.on_grid(scan.mask > 0, scan.affine, inputs.grid))
    # On a coarse grid a thin structure may fill no voxel by half, so the level is relative.
    structure = np.argwhere((mask >= mask.max() / 2).numpy())
    return Example(torch.cat([inputs.channels, mask[None]]), structure)


def _patch_shape(examples: Sequence[Example], patch_size: int) -> NDArray:
    """The three sides of a patch: no larger than a typical image needs, and such as the networks can halve."""
    typical_shape = np.median([example.channels.shape[1:] for example in examples], axis=0)
    sides = np.minimum(typical_shape, patch_size)
    rounded_up = SIDE_MULTIPLE * np.ceil(sides / SIDE_MULTIPLE).astype(int)
    return np.maximum(rounded_up, MIN_PATCH_SIZE)


def _pad_randomly(box: Tensor, shape: NDArray, rng: np.random.Generator) -> Tensor:
    """Put a box (channels, *sides) anywhere in a patch of this shape, and fill the rest by repeating its edge."""
    missing = shape - box.shape[1:]
    before = rng.integers(missing + 1)
    margins = np.column_stack([before, missing - before])
    return pad(box, margins[::-1].ravel().tolist(), "replicate")  # torch takes the last axis first


def _random_patch(example: Example, shape: NDArray, rng: np.random.Generator) -> Tensor:
    """A patch (channels, *shape) that has a random voxel, most often of the structure, in its middle half."""
    image_shape = np.array(example.channels.shape[1:])
    is_on_structure = rng.random() < STRUCTURE_SHARE
    voxel = rng.choice(example.structure) if is_on_structure else rng.integers(image_shape)
    place_in_patch = rng.integers(shape // 4, 3 * shape // 4)
    last_corner = np.maximum(image_shape - shape, 0)
    corner = np.clip(voxel - place_in_patch, 0, last_corner)
    box = example.channels[:, *map(slice, corner, corner + shape)]
    return _pad_randomly(box, shape, rng)


def _vary_intensity(batch: Tensor, rng: np.random.Generator) -> Tensor:
    contrast = rng.uniform(*CONTRAST_RANGE)
    brightness = rng.uniform(*BRIGHTNESS_RANGE)
    varied = batch.clone()
    varied[:, INTENSITY] = batch[:, INTENSITY] * contrast + brightness
    return varied


def _shift_coarse_probability(batch: Tensor, rng: np.random.Generator) -> Tensor:
    shift = rng.integers(-MAX_COARSE_SHIFT, MAX_COARSE_SHIFT + 1, size=3)
    shifted = batch.clone()
    shifted[:, COARSE_PROBABILITY] = batch[:, COARSE_PROBABILITY].roll(shift.tolist(), dims=(1, 2, 3))
    return shifted


def segmentation_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """Cross-entropy plus 1 - soft Dice, for logits and a mask of one shape. With p = sigmoid(logits),

        soft Dice = (2 Σ p mask + 1) / (Σ (p + mask) + 1),

    summed over the whole batch. MONAI's DiceCELoss is the same but for rounding, which training would amplify.

    >>> round(segmentation_loss(torch.zeros(2), torch.tensor([1.0, 0])).item(), 3)  # log 2 + 1 - 2 / 3
    1.026
    """
    overlap = (logits.sigmoid() * mask).sum()
    total = (logits.sigmoid() + mask).sum()
    soft_dice = (2 * overlap + DICE_SMOOTHING) / (total + DICE_SMOOTHING)
    return binary_cross_entropy_with_logits(logits, mask) + 1 - soft_dice


def _train_unet(
    unet: nn.Module,
    examples: Sequence[Example],
    augmentations: Sequence[Augmentation],
    settings: Settings,
    label: str,
    rng: np.random.Generator,
) -> list[float]:
    """Train one network by Adam, at a rate that falls to zero along a cosine. Returns the loss at each step."""
    device = next(unet.parameters()).device
    shape = _patch_shape(examples, settings.patch_size)
    optimizer = torch.optim.Adam(unet.parameters(), lr=settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: (1 + math.cos(math.pi * step / settings.n_steps)) / 2
    )
    losses = []
    unet.train()
    for _ in progress_bar(range(settings.n_steps), label, settings.progress):
        chosen = rng.integers(len(examples), size=settings.batch_size)
        patches = [_random_patch(examples[index], shape, rng) for index in chosen]
        batch = torch.stack(patches).to(device)
        for augment in augmentations:
            batch = augment(batch, rng)
        loss = segmentation_loss(unet(batch[:, :MASK]), batch[:, MASK:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    unet.eval()
    return losses


def _train_coarse(cascade: Cascade, scans: Sequence[Scan], settings: Settings, rng: np.random.Generator) -> list[float]:
    examples = [_example(cascade, scan, cascade.coarse_inputs(scan.image, scan.affine)) for scan in scans]
    batch_size = max(settings.batch_size // 2, MIN_COARSE_BATCH)
    coarse_settings = replace(settings, patch_size=COARSE_PATCH_SIZE, batch_size=batch_size)
    return _train_unet(cascade.coarse, examples, [_vary_intensity], coarse_settings, "Coarse U-Net", rng)


def _train_fine(cascade: Cascade, scans: Sequence[Scan], settings: Settings, rng: np.random.Generator) -> list[float]:
    examples = [_example(cascade, scan, cascade.fine_inputs(scan.image, scan.affine)) for scan in scans]
    augmentations = [_vary_intensity, _shift_coarse_probability]
    return _train_unet(cascade.fine, examples, augmentations, settings, "Fine U-Net", rng)


def train(cascade: Cascade, scans: Sequence[Scan], settings: Settings, seed: int) -> pd.DataFrame:
    """Fit the cascade's weights. Returns the history: network, step, and the training loss."""
    rng = np.random.default_rng(seed)
    coarse_losses = _train_coarse(cascade, scans, settings, rng)
    fine_losses = _train_fine(cascade, scans, settings, rng)
    steps = np.arange(settings.n_steps)
    coarse = pd.DataFrame({"network": "coarse", "step": steps, "training": coarse_losses})
    fine = pd.DataFrame({"network": "fine", "step": steps, "training": fine_losses})
    return pd.concat([coarse, fine], ignore_index=True)

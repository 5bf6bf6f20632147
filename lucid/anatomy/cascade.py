"""The two U-Nets of `Segmenter`, and how an image passes through them to a mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from lucid.checks import optional
from lucid.volumes import ANTIALIASING, resample, world_box

COARSE_VOXELS = 64**3  # at most about this many in a coarse image
MIN_COARSENING = 2  # the coarse spacing is at least this many times the fine one
# Each level's channels, in units of the first level's. The coarse network has one more level, for a wider view.
COARSE_CHANNELS = (1, 2, 4, 4)
FINE_CHANNELS = (1, 2, 4)
STRIDE = 2  # each level halves the resolution
SIDE_MULTIPLE = 8  # the coarse network halves an image three times, so this must divide the sides of its input


@dataclass(frozen=True)
class Stage:
    """One U-Net, and the resolution at which it works."""

    spacing: list[float]  # in mm, along the world's three axes
    unet: dict[str, Any]  # the arguments of MONAI's UNet


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that a mask depends on, apart from the weights. A saved segmenter holds every field."""

    coarse: Stage
    fine: Stage
    in_world: bool  # whether the training images came with affines
    antialiasing: float  # as in `resample`
    intensity_limit: float  # standardised intensities are clipped to ± this
    side_multiple: int  # divides the sides of a window
    max_window: int  # the longest side that a network takes at once, in voxels
    window_overlap: float  # the share of a side that neighbouring windows have in common
    threshold: float  # the probability above which a voxel is part of the structure
    max_size_ratio: float  # a piece is removed if the largest is more than this many times its size

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The reverse of `dataclasses.asdict`."""
        stages: dict[str, Any] = {"coarse": Stage(**fields["coarse"]), "fine": Stage(**fields["fine"])}
        return cls(**fields | stages)


def _stage(spacing: NDArray, n_inputs: int, width: int, relative_channels: Sequence[int]) -> Stage:
    """A residual 3D U-Net with one logit a voxel. MONAI's defaults are spelt out, so that a saved file holds them."""
    unet = {
        "spatial_dims": 3,
        "in_channels": n_inputs,
        "out_channels": 1,
        "channels": [int(width) * factor for factor in relative_channels],
        "strides": [STRIDE] * (len(relative_channels) - 1),
        "kernel_size": 3,
        "up_kernel_size": 3,
        "num_res_units": 2,
        "act": "prelu",
        "norm": "batch",
        "bias": True,
        "adn_ordering": "NDA",
    }
    return Stage(spacing.tolist(), unet)


def choose_design(images: Sequence[NDArray], affines: NDArray, width: int, in_world: bool) -> Design:
    """The design for some training images with their affines (n, 4, 4). The fine spacing is their median one."""
    voxels_per_mm = np.linalg.norm(np.linalg.inv(affines[:, :3, :3]), axis=1)  # along the world's axes
    fine_spacing = np.median(1 / voxels_per_mm, axis=0)
    typical_voxels = np.median([image.size for image in images])
    coarsening = max(MIN_COARSENING, np.cbrt(typical_voxels / COARSE_VOXELS))
    return Design(
        coarse=_stage(coarsening * fine_spacing, 1, width, COARSE_CHANNELS),
        fine=_stage(fine_spacing, 2, width, FINE_CHANNELS),
        in_world=in_world,
        antialiasing=ANTIALIASING,
        intensity_limit=8,  # so that a few extreme voxels don't swamp the rest
        side_multiple=SIDE_MULTIPLE,
        max_window=128,  # which bounds the memory that a large image takes
        window_overlap=0.25,  # MONAI's default
        threshold=0.5,
        max_size_ratio=100,  # specks go, and a structure that is in two parts stays
    )


class Grid(NamedTuple):
    """Where a volume's voxels lie."""

    affine: NDArray
    shape: tuple[int, ...]


class Inputs(NamedTuple):
    """What a network sees of an image."""

    channels: Tensor  # (channels, *grid.shape), on the CPU
    grid: Grid


def _world_grid(image_grid: Grid, spacing: Sequence[float]) -> Grid:
    """A grid along the world's axes that holds an image, and has the same centre."""
    low, high = world_box(image_grid.shape, image_grid.affine)
    sides = np.maximum(np.round((high - low) / spacing), 1)
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = (low + high - (sides - 1) * spacing) / 2
    return Grid(affine, tuple(sides.astype(int)))


def _without_specks(mask: NDArray, max_size_ratio: float) -> NDArray:
    """A mask without the connected pieces that are far smaller than its largest.

    >>> _without_specks(np.array([1, 1, 1, 0, 1], dtype=bool), max_size_ratio=2)
    array([ True,  True,  True, False, False])
    """
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels.ravel())
    largest = sizes[1:].max(initial=0)  # label 0 is the background
    is_large = sizes >= largest / max_size_ratio
    return mask & is_large[labels]


class Cascade(nn.Module):
    """A coarse U-Net that sees the image, and a fine one that sees the image and the coarse one's probabilities."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        unet = optional("monai.networks.nets", "shape").UNet
        self.design = design
        self.coarse = unet(**design.coarse.unet)
        self.fine = unet(**design.fine.unet)

    def on_grid(self, volume: NDArray, affine: NDArray, grid: Grid) -> NDArray:
        """A volume with this affine, resampled to a grid."""
        return resample(volume, affine, grid.affine, grid.shape, self.design.antialiasing)

    def _intensities(self, image: NDArray, affine: NDArray, stage: Stage) -> Inputs:
        """An image at a stage's spacing, with a mean of 0 and a standard deviation of 1."""
        grid = _world_grid(Grid(affine, image.shape), stage.spacing)
        voxels = self.on_grid(image, affine, grid)
        standardised = (voxels - voxels.mean()) / (voxels.std() or 1)
        clipped = standardised.clip(-self.design.intensity_limit, self.design.intensity_limit)
        return Inputs(torch.tensor(np.array([clipped])), grid)

    @torch.no_grad()
    def _probabilities(self, unet: nn.Module, inputs: Inputs) -> NDArray:
        """Each voxel's probability, on the inputs' grid. A large image is computed in windows."""
        multiple = self.design.side_multiple
        rounded_up = [multiple * math.ceil(side / multiple) for side in inputs.grid.shape]
        logits = optional("monai.inferers", "shape").sliding_window_inference(
            inputs.channels[None],
            roi_size=[min(side, self.design.max_window) for side in rounded_up],
            sw_batch_size=1,
            predictor=unet,
            overlap=self.design.window_overlap,
            mode="constant",  # overlapping windows count equally
            padding_mode="replicate",
            sw_device=next(unet.parameters()).device,
        )
        return logits[0, 0].sigmoid().numpy()

    def coarse_inputs(self, image: NDArray, affine: NDArray) -> Inputs:
        """One channel: the intensities."""
        return self._intensities(image, affine, self.design.coarse)

    def fine_inputs(self, image: NDArray, affine: NDArray) -> Inputs:
        """Two channels: the intensities, and the coarse network's probabilities."""
        coarse = self.coarse_inputs(image, affine)
        fine = self._intensities(image, affine, self.design.fine)
        probabilities = self._probabilities(self.coarse, coarse)
        enlarged = torch.tensor(self.on_grid(probabilities, coarse.grid.affine, fine.grid))
        return Inputs(torch.cat([fine.channels, enlarged[None]]), fine.grid)

    def segment(self, image: NDArray, affine: NDArray) -> NDArray:
        """A boolean mask on the image's own voxels."""
        inputs = self.fine_inputs(image, affine)
        probabilities = self._probabilities(self.fine, inputs)
        on_image = self.on_grid(probabilities, inputs.grid.affine, Grid(affine, image.shape))
        return _without_specks(on_image > self.design.threshold, self.design.max_size_ratio)

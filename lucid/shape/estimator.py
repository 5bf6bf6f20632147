"""`ShapeNet`: checks what the user gives, and configures the network and its training."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from lucid.checks import check_between, check_choice, check_count
from lucid.device import resolve_device, resolve_seed, seeded
from lucid.progress import progress_bar
from lucid.shape.frames import Framed, check_shapes, frame
from lucid.shape.network import ENCODERS, Network
from lucid.shape.training import Schedule, train_new
from lucid.shape.uncertainty import MASKS, ShapePrediction, calibration, decompose, joined, weight_samples
from lucid.splits import hold_back
from lucid.storage import Saveable
from lucid.surfaces import Mesh
from lucid.volumes import check_affines

VARIANTS = ("vib", "cd", "be", "ne", "be-cd", "ne-cd")
MIN_SUBJECTS = 8
IMAGES_SHOWN = 30_000  # the length of a default fit


class ShapeNet(Saveable):
    """Predicts corresponding points on an anatomy from an unsegmented 3D image, and how unsure it is of them.

    An encoder gives a distribution over a small latent z, and a decoder turns draws of z into points. Their spread
    is the aleatoric variance; the spread over draws of the weights is the epistemic one (Adams and Elhabian, Fully
    Bayesian VIB-DeepSSM).

    Args:
        variant: "vib" has fixed weights. "cd" adds concrete dropout, "be" a batch ensemble and "ne" a naive ensemble
            of separate networks. "be-cd" and "ne-cd" combine them.
        encoder: "compact", which locates landmarks and learns from few images; "strided", which is twice as fast and
            suits plentiful, aligned ones; or the authors' far costlier "paper".
        image_size: The grid that images are resampled to, one number or three. By default 32, or 64 for the paper's
            encoder, which needs at least 60.
        latent_size: The number of dimensions of z.
        n_members: The size of an ensemble.
        dropout: The rate at which concrete dropout starts.
        beta: The weight of the latent's KL.
        likelihood_weight: The weight of the probabilistic loss against the L2 term. Less favours accuracy, and more
            the uncertainty.
        normal_weight: The extra weight in the L2 term of errors across the surface, if `fit` gets faces. Where a point
            lies along the surface is partly an accident of the correspondences.
        augmentation: How far training images are rotated, stretched and shifted; 0 for aligned, plentiful images.
        max_epochs: By default, as many as show the network 30,000 images, up to 1000.
        burn_in: Epochs of the L2 loss alone, with frozen dropout rates. The full loss is blended in over as many
            again. By default an eighth of the epochs, up to 20.
        patience: Epochs without a better validation error before training stops. By default half, and at least 50.
        batch_size, learning_rate: Of Adam, whose rate falls along a cosine.
        validation_fraction: The share of the subjects held back to stop training and to calibrate the variances.
        checkpoint_dir: A folder in which a fit keeps its progress. The same fit, started again, resumes from it.
        n_jobs: How many networks of a naive ensemble joblib trains at once.
        progress: Whether long work shows a progress bar.
        device: "auto", "cpu" or "cuda".
        random_state: The seed of the fit and of all that it later draws.

    Attributes:
        history_: For each network and epoch, the training loss and the validation RMSE relative to the shapes' spread.
        calibration_: The factor on both variances.
        faces_: The faces given to `fit`, or None.
    """

    def __init__(
        self,
        variant: str = "be-cd",
        *,
        encoder: str = "compact",
        image_size: int | Sequence[int] | None = None,
        latent_size: int = 32,
        n_members: int = 4,
        dropout: float = 0.2,
        beta: float = 0.01,
        likelihood_weight: float = 0.1,
        normal_weight: float = 8.0,
        augmentation: float = 1.0,
        max_epochs: int | None = None,
        burn_in: int | None = None,
        patience: int | None = None,
        batch_size: int = 16,
        learning_rate: float = 0.003,
        validation_fraction: float = 0.1,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        device: str = "auto",
        random_state: int | None = None,
    ) -> None:
        self.variant = variant
        self.encoder = encoder
        self.image_size = image_size
        self.latent_size = latent_size
        self.n_members = n_members
        self.dropout = dropout
        self.beta = beta
        self.likelihood_weight = likelihood_weight
        self.normal_weight = normal_weight
        self.augmentation = augmentation
        self.max_epochs = max_epochs
        self.burn_in = burn_in
        self.patience = patience
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.validation_fraction = validation_fraction
        self.checkpoint_dir = checkpoint_dir
        self.n_jobs = n_jobs
        self.progress = progress
        self.device = device
        self.random_state = random_state

    def _design(self, n_points: int) -> dict[str, Any]:
        """The arguments of `Network`."""
        check_choice("variant", self.variant, VARIANTS)
        check_choice("encoder", self.encoder, ENCODERS)
        check_count("latent_size", self.latent_size)
        check_count("n_members", self.n_members, least=2)
        check_between("dropout", self.dropout, 0, 1)
        paper = self.encoder == "paper"
        size = np.ravel((64 if paper else 32) if self.image_size is None else self.image_size).tolist()
        if len(size) not in (1, 3):
            raise ValueError(f"image_size must be one number or three, not {self.image_size!r}.")
        for side in size:
            check_count(f"image_size, for the {self.encoder} encoder,", side, least=60 if paper else 4)
        design = {"encoder": self.encoder, "size": size * (3 // len(size)), "latent": self.latent_size}
        members, dropout = self.n_members if "be" in self.variant else 1, self.dropout if "cd" in self.variant else 0
        return design | {"outputs": 3 * n_points, "members": members, "dropout": dropout}

    def _schedule(self, n: int) -> Schedule:
        epochs = min(math.ceil(IMAGES_SHOWN / n), 1000) if self.max_epochs is None else self.max_epochs
        check_count("max_epochs", epochs)
        burn_in = min(epochs // 8, 20) if self.burn_in is None else self.burn_in
        patience = max(epochs // 2, 50) if self.patience is None else self.patience
        check_count("burn_in", burn_in, least=0)
        check_count("patience", patience)
        check_count("batch_size", self.batch_size, least=2)
        check_between("learning_rate", self.learning_rate)
        check_between("beta", self.beta)
        check_between("likelihood_weight", self.likelihood_weight)
        if self.normal_weight != 0:
            check_between("normal_weight", self.normal_weight)
        if self.augmentation != 0:
            check_between("augmentation", self.augmentation, 0, 3)
        if 2 * burn_in > epochs:
            raise ValueError(f"max_epochs ({epochs}) must be at least twice burn_in ({burn_in}).")
        return Schedule(
            epochs,
            burn_in,
            patience,
            self.batch_size,
            self.learning_rate,
            self.beta,
            self.likelihood_weight,
            self.augmentation,
        )

    def fit(
        self,
        images: Sequence[NDArray],
        points: ArrayLike,
        affines: ArrayLike | None = None,
        faces: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """Learn afresh from n volumes of any sizes and their points (n, M, 3).

        Points are in world mm with `affines`, and in voxel indices without. `faces` (F, 3) give the surface's
        normals, and are kept for writing meshes. `subjects` keeps all of a person's images on one side of the
        validation split.
        """
        seed, device = resolve_seed(self.random_state), resolve_device(self.device)
        shapes, triangles = check_shapes(images, points, check_affines(affines, len(images)), faces)
        design, held = self._design(shapes.shape[1]), self._hold_back(subjects, len(images), seed)
        schedule = self._schedule(int((~held).sum()))
        framed = frame(images, affines, design["size"])
        inside = framed.inside(shapes)
        mean = inside[~held].mean(0)
        if (scale := float((inside[~held] - mean).std())) < 1e-9:
            raise ValueError("Every image has the same points, so there is nothing to learn.")
        normals = 0 * mean if triangles is None else math.sqrt(self.normal_weight) * Mesh(mean, triangles).normals
        arrays = [(framed.voxels[side, None], inside[side], mean, normals) for side in (~held, held)]
        seeds = [seed + k for k in range(self.n_members if "ne" in self.variant else 1)]
        files = self._checkpoints([design, schedule, seeds], [framed.voxels, inside, held, normals], len(seeds))
        runs = Parallel(self.n_jobs)(
            delayed(train_new)(design, arrays, scale, schedule, own, file, self.progress, self.device)
            for own, file in zip(seeds, files, strict=True)
        )
        networks, histories = zip(*runs, strict=True)
        self.networks_, self.design_, self.seed_ = nn.ModuleList(networks).to(device), design, seed
        self.mean_, self.scale_, self.faces_, self.in_world_ = mean, scale, triangles, affines is not None
        rows = [(k, epoch, *losses) for k, history in enumerate(histories) for epoch, losses in enumerate(history)]
        self.history_ = pd.DataFrame(rows, columns=["network", "epoch", "training", "validation"])

        def calibrate(networks: Sequence[Network], seed: int) -> float:
            batches = (
                Framed(*(part[np.flatnonzero(held)[rows]] for part in framed)) for rows in self._batches(held.sum())
            )
            raw = joined([self._predict(networks, seed, batch, 1.0) for batch in batches])
            return calibration(raw.points - shapes[held], raw.variance)

        self.calibration_ = calibrate(networks, seed)
        self.member_calibrations_ = [calibrate([n], seed + k) for k, n in enumerate(networks) if len(networks) > 1]
        for file in filter(None, files):
            file.unlink(missing_ok=True)
        return self

    def _hold_back(self, subjects: Any, count: int, seed: int) -> NDArray:
        check_between("validation_fraction", self.validation_fraction, 0, 0.51)
        people = pd.Series(np.arange(count) if subjects is None else subjects)
        if len(people) != count or people.isna().any():
            raise ValueError(f"subjects must name the person in each of the {count} images.")
        if people.nunique() < MIN_SUBJECTS:
            raise ValueError(f"ShapeNet needs at least {MIN_SUBJECTS} subjects, and got {people.nunique()}.")
        return hold_back(people, self.validation_fraction, seed)

    def _checkpoints(self, settings: list[Any], data: list[NDArray], count: int) -> list[Path | None]:
        """A file for each network, named by all that determines the fit."""
        if self.checkpoint_dir is None:
            return [None] * count
        if not isinstance(self.random_state, int | np.integer):
            raise ValueError("checkpoint_dir needs an integer random_state, or the fit could never be resumed.")
        digest = hashlib.sha256(repr(settings).encode())
        for array in data:
            digest.update(np.ascontiguousarray(array).data)
        return [
            Path(self.checkpoint_dir).expanduser() / f"{digest.hexdigest()[:16]}-{k}.safetensors" for k in range(count)
        ]

    def _batches(self, count: int) -> list[slice]:
        size = max(1, min(16, 2**20 // math.prod(self.design_["size"])))
        return [slice(start, start + size) for start in range(0, count, size)]

    def _predict(self, networks: Any, seed: int, framed: Framed, factor: float) -> ShapePrediction:
        images = torch.tensor(framed.voxels[:, None], device=next(self.networks_.parameters()).device)
        samples = weight_samples(networks, images, MASKS if self.design_["dropout"] else 1, seed)
        mean, *covariances = (part.cpu().numpy() for part in decompose(samples))
        units = factor * self.scale_**2 * framed.half[..., None] * framed.half[..., None, :]
        aleatoric, epistemic = (units * covariance for covariance in covariances)
        variances = (np.einsum("nmii->nmi", covariance) for covariance in (aleatoric, epistemic))
        return ShapePrediction(
            framed.world(self.mean_ + self.scale_ * mean), *variances, covariance=aleatoric + epistemic
        )  # type: ignore[misc]

    def predict(
        self, images: Sequence[NDArray], affines: ArrayLike | None = None, calibrated: bool = True
    ) -> ShapePrediction:
        """Each image's points and their variances (Eq. 5), a few images at a time.

        `calibrated` scales both variances so that 95% intervals held 95% of the validation subjects' coordinates.
        """
        check_is_fitted(self)
        if self.in_world_ and affines is None:
            raise ValueError("This network was fitted in world coordinates, so give the images' affines.")
        if not self.in_world_ and affines is not None:
            raise ValueError("This network was fitted on voxel indices, so give no affines.")
        matrices, factor = check_affines(affines, len(images)), self.calibration_ if calibrated else 1.0
        batches = progress_bar(self._batches(len(images)), "Predicting", self.progress)
        framed = (frame(images[rows], matrices[rows], self.design_["size"], rows.start) for rows in batches)
        return joined([self._predict(self.networks_, self.seed_, batch, factor) for batch in framed])

    def members(self) -> list["ShapeNet"]:
        """The networks of a naive ensemble, each as a fitted "vib" or "cd" with its own calibration."""
        check_is_fitted(self)
        if len(self.networks_) == 1:
            raise ValueError("Only the variants 'ne' and 'ne-cd' consist of separate networks.")
        singles = []
        for k, factor in enumerate(self.member_calibrations_):
            single = ShapeNet()
            single.__dict__ = vars(self) | {
                "variant": "cd" if self.design_["dropout"] else "vib",
                "calibration_": factor,
            }
            single.networks_, single.seed_, single.member_calibrations_ = self.networks_[k : k + 1], self.seed_ + k, []
            single.history_ = self.history_[self.history_["network"] == k].assign(network=0).reset_index(drop=True)
            singles.append(single)
        return singles

    def _export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        state = {name: getattr(self, f"{name}_") for name in _PLAIN} | {"history": self.history_.to_dict("list")}
        tensors = {name: tensor.cpu() for name, tensor in self.networks_.state_dict().items()}
        arrays = {"mean": self.mean_} | ({} if self.faces_ is None else {"faces": self.faces_})
        return state, tensors | {name: torch.tensor(array) for name, array in arrays.items()}

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Self:
        for name in _PLAIN:
            setattr(self, f"{name}_", state[name])
        self.history_ = pd.DataFrame(state["history"])
        weights = dict(tensors)
        self.mean_, self.faces_ = (
            weights.pop("mean").numpy(),
            weights.pop("faces").numpy() if "faces" in weights else None,
        )
        with seeded(0):
            self.networks_ = nn.ModuleList(Network(**self.design_) for _ in self.member_calibrations_ or [1])
        self.networks_.to(device).eval().load_state_dict(weights)
        return self


_PLAIN = ("design", "seed", "scale", "in_world", "calibration", "member_calibrations")

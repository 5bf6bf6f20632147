"""The one training loop: both burn-ins, early stopping, and checkpoints to resume from."""

import copy
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lucid import storage
from lucid.device import resolve_device, seeded
from lucid.progress import progress_bar
from lucid.shape.frames import augment
from lucid.shape.layers import Draw
from lucid.shape.network import Network, objective

CHECKPOINT_SECONDS = 30.0
RATE_SPEED = 20  # a dropout rate is one number that must travel far, so it learns this much faster


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train."""

    epochs: int
    burn_in: int
    patience: int
    batch_size: int
    learning_rate: float
    beta: float
    likelihood_weight: float
    augmentation: float

    def blend(self, epoch: int) -> float:
        """The weight of the probabilistic loss: none during the burn-in, and full after twice as long."""
        return self.likelihood_weight * min(max((epoch + 1 - self.burn_in) / max(self.burn_in, 1), 0.0), 1.0)


class Examples(NamedTuple):
    """Images (n, 1, *size) and points (n, M, 3) in their frames. The network predicts (points - mean) / scale."""

    images: Tensor
    points: Tensor
    mean: Tensor
    normals: Tensor  # of the mean shape, scaled by the root of their weight in the L2 term
    scale: float

    def target(self, points: Tensor) -> Tensor:
        """What the network should give for these points."""
        return ((points - self.mean) / self.scale).flatten(1)


def _epoch(network: Network, optimizer: Any, data: Examples, schedule: Schedule, epoch: int, seed: int) -> float:
    network.train()
    device, n, blend = data.images.device, len(data.images), schedule.blend(epoch)
    generator = torch.Generator(device).manual_seed(seed * 100_003 + epoch)  # so that a resumed fit is the same
    batches = torch.randperm(n, generator=generator, device=device).tensor_split(max(n // schedule.batch_size, 1))
    total = torch.zeros((), device=device)
    for step, batch in enumerate(batches):
        done = (epoch + (step + 0.5) / len(batches)) / schedule.epochs
        rate = schedule.learning_rate * min(done / 0.02, 1) * (1 + math.cos(math.pi * done)) / 2
        weights, dropout = optimizer.param_groups
        weights["lr"], dropout["lr"] = rate, rate * RATE_SPEED * (blend > 0)
        images, points = data.images[batch], data.points[batch]
        if schedule.augmentation:
            images, points = augment(images, points, schedule.augmentation, generator)
        # The members of a batch ensemble share out the batch, so a step costs what a single network's does.
        draw = Draw((torch.arange(len(batch), device=device) + epoch + step) % network.members, generator)
        loss = objective(network, images, data.target(points), draw, blend, schedule.beta, n, data.normals)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        total += loss.detach()
    return float(total) / len(batches)


@torch.no_grad()
def _validate(network: Network, data: Examples, batch_size: int) -> float:
    """The RMSE of the members' mean, without dropout, relative to that of the mean shape in training."""
    network.eval()
    errors = []
    for images, points in zip(data.images.split(batch_size), data.points.split(batch_size), strict=True):
        members = torch.arange(network.members, device=images.device)[:, None].expand(-1, len(images))
        mean = torch.cat([network(images, Draw(member), sample=False)[0] for member in members], dim=1).mean(1)
        errors.append(mean - data.target(points))
    return float(torch.cat(errors).square().mean().sqrt())


def _save(path: Path, network: Network, best: dict[str, Tensor], optimizer: Any, history: list[Any]) -> None:
    groups = {"now": network.state_dict(), "best": best} | optimizer.state_dict()["state"]
    tensors = {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}
    storage.write(path, {"kind": "checkpoint", "history": history}, tensors)


def _resume(path: Path, network: Network, optimizer: Any) -> tuple[dict[str, Tensor], list[Any]]:
    header, tensors = storage.read(path)
    groups: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = tensor
    network.load_state_dict(groups.pop("now"))
    best = groups.pop("best", {})
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    # Fused Adam needs its moments laid out in memory as their parameters are.
    state = {
        int(k): {name: torch.empty_like(parameters[int(k)]).copy_(t) if t.ndim else t for name, t in named.items()}
        for k, named in groups.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return best, header["history"]


def train(
    network: Network, data: Examples, held: Examples, schedule: Schedule, seed: int, checkpoint: Path | None, show: bool
) -> list[Any]:
    """Train, and leave the network as it was at its best epoch after the burn-in.

    Returns each epoch's training loss and validation error.
    """
    named = list(network.named_parameters())
    groups = [{"params": [p for name, p in named if name.endswith("logit") == rates]} for rates in (False, True)]
    optimizer = torch.optim.Adam(groups, fused=True)
    best, history = _resume(checkpoint, network, optimizer) if checkpoint and checkpoint.exists() else ({}, [])
    saved, ready = time.monotonic(), max(2 * schedule.burn_in - 1, 0)

    def waited() -> int:
        errors = [error for _, error in history[ready:]]
        return len(errors) - 1 - errors.index(min(errors)) if errors else -1

    for epoch in progress_bar(range(len(history), schedule.epochs), "ShapeNet", show):
        if waited() >= schedule.patience:
            break
        loss = _epoch(network, optimizer, data, schedule, epoch, seed)
        history.append([loss, _validate(network, held, schedule.batch_size)])
        if not math.isfinite(sum(history[-1])):
            raise ValueError(f"Training diverged in epoch {epoch}. Lower learning_rate.")
        if waited() == 0:
            best = copy.deepcopy(network.state_dict())
        if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
            _save(checkpoint, network, best, optimizer, history)
            saved = time.monotonic()
    network.load_state_dict(best)
    network.eval()
    return history


def train_new(
    design: dict[str, Any],
    arrays: Any,
    scale: float,
    schedule: Schedule,
    seed: int,
    file: Path | None,
    show: bool,
    device: str,
) -> tuple[Network, list[Any]]:
    """Train one network wherever joblib runs this, and hand it back on the CPU."""
    target = resolve_device(device)
    with seeded(seed):
        network = Network(**design).to(target)
    data, held = (
        Examples._make([*(torch.tensor(array, dtype=torch.float32, device=target) for array in side), scale])
        for side in arrays
    )
    history = train(network, data, held, schedule, seed, file, show)
    return network.cpu(), history

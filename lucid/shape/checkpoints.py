"""The progress of a fit in a file, from which the same fit resumes to the same result."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lucid import storage
from lucid.storage import Tensors

CHECKPOINT_SECONDS = 30.0  # between writes: little is lost to an interruption, and little time to writing
NAME_DIGITS = 16  # of the fit's hash, in a file's name

# A tensor's name in the file is GROUP/NAME. The other groups are the numbers of Adam's parameters.
CURRENT_WEIGHTS = "now"
BEST_WEIGHTS = "best"


class Losses(NamedTuple):
    """One epoch's mean training loss and validation error."""

    training: float
    validation: float


def checkpoint_paths(
    folder: str | os.PathLike[str], settings: list[Any], arrays: Iterable[NDArray], n_networks: int
) -> list[Path]:
    """A file for each network, named by a hash of the settings and the data, so that no other fit resumes from it."""
    digest = hashlib.sha256(repr(settings).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    name = digest.hexdigest()[:NAME_DIGITS]
    return [Path(folder).expanduser() / f"{name}-{number}.safetensors" for number in range(n_networks)]


def _flatten(groups: dict[Any, Tensors]) -> Tensors:
    return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


def _unflatten(tensors: Tensors) -> dict[str, Tensors]:
    groups: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, name = key.split("/")
        groups[group][name] = tensor
    return groups


def _laid_out_like(parameter: Tensor, tensor: Tensor) -> Tensor:
    """Fused Adam needs each moment laid out in memory as its parameter is. Its count of steps is a scalar."""
    if tensor.ndim == 0:
        return tensor
    return torch.empty_like(parameter).copy_(tensor)


def _load_optimizer(optimizer: torch.optim.Adam, groups: dict[str, Tensors]) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state = {}
    for group, tensors in groups.items():
        number = int(group)
        state[number] = {name: _laid_out_like(parameters[number], tensor) for name, tensor in tensors.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


class Checkpoint:
    """Keeps one network's training in a file. Without a path it keeps nothing."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.last_saved = time.monotonic()

    def resume(self, network: nn.Module, optimizer: torch.optim.Adam) -> tuple[list[Losses], Tensors]:
        """Load the network and its optimizer from the file, if there is one. Returns the history and best weights."""
        if self.path is None or not self.path.exists():
            return [], {}
        header, tensors = storage.read(self.path)
        groups = _unflatten(tensors)
        network.load_state_dict(groups.pop(CURRENT_WEIGHTS))
        best_weights = groups.pop(BEST_WEIGHTS, {})  # there are none during the burn-in
        _load_optimizer(optimizer, groups)
        return [Losses(*losses) for losses in header["history"]], best_weights

    def save_if_due(
        self, network: nn.Module, optimizer: torch.optim.Adam, history: list[Losses], best_weights: Tensors
    ) -> None:
        """Write the file, unless it was written less than `CHECKPOINT_SECONDS` ago."""
        if self.path is None or time.monotonic() - self.last_saved < CHECKPOINT_SECONDS:
            return
        weights = {CURRENT_WEIGHTS: network.state_dict(), BEST_WEIGHTS: best_weights}
        tensors = _flatten(weights | optimizer.state_dict()["state"])
        storage.write(self.path, {"kind": "checkpoint", "history": history}, tensors)
        self.last_saved = time.monotonic()

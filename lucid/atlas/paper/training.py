"""The paper's training loop (Table S.9): Adam, a cosine schedule and early stopping.

`Atlas` has that table's learning rate of 0.01 and its 500 epochs as defaults.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lucid.progress import progress_bar

MAX_GRADIENT_NORM = 1.0  # Ours: a row with a tiny variance can give a huge gradient
AVERAGED_STEPS = 100  # how far back the running average of the weights reaches
WARM_UP_STEPS = 5  # early on, it reaches back over a fifth of the steps so far, and soon forgets the random start
EVALUATION_BATCH = 4096  # rows at a time when nothing is trained; bounds the memory

RowLoss = Callable[[Tensor], Tensor]  # from the numbers of some rows to one loss each


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. It stops once `patience` epochs have brought no better validation loss."""

    max_epochs: int
    patience: int
    learning_rate: float
    batch_size: int
    progress: bool
    seed: int


class Losses(NamedTuple):
    """The mean loss of a row, in one epoch."""

    training: float
    validation: float


class WeightAverage:
    """Ours: a running average of a module's weights. At the paper's learning rate they jitter from step to step.

    torch's `AveragedModel` keeps a copy of the module, which a loss that calls the original would not see.
    """

    def __init__(self, module: nn.Module) -> None:
        self.weights = [parameter.detach() for parameter in module.parameters()]
        self.average = [weight.clone() for weight in self.weights]
        self.steps = 0

    def update(self) -> None:
        """Move the average towards the current weights."""
        share = max(1 / AVERAGED_STEPS, WARM_UP_STEPS / (WARM_UP_STEPS + self.steps))
        torch._foreach_lerp_(self.average, self.weights, share)
        self.steps += 1

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the module the averaged weights for a while."""
        current = [weight.clone() for weight in self.weights]
        torch._foreach_copy_(self.weights, self.average)
        yield
        torch._foreach_copy_(self.weights, current)


def _shuffled_batches(rows: Tensor, batch_size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """The rows in a random order, in batches of nearly equal size."""
    order = torch.randperm(len(rows), generator=generator, device=rows.device)
    return rows[order].tensor_split(math.ceil(len(rows) / batch_size))


@torch.no_grad()
def _mean_loss(nll: RowLoss, rows: Tensor) -> float:
    return float(torch.cat([nll(batch) for batch in rows.split(EVALUATION_BATCH)]).mean())


def train(module: nn.Module, nll: RowLoss, rows: Tensor, held: Tensor, schedule: Schedule, label: str) -> list[Losses]:
    """Minimise `nll` over `rows`, and leave the module with the averaged weights that did best on the `held` rows.

    Everything stays on the device, and the host reads two numbers an epoch.
    """
    optimizer = torch.optim.Adam(module.parameters(), lr=schedule.learning_rate, fused=True)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, schedule.max_epochs)
    generator = torch.Generator(rows.device).manual_seed(schedule.seed)
    average = WeightAverage(module)
    history = []
    best_loss = math.inf
    best_epoch = 0
    best_weights = None

    for epoch in progress_bar(range(schedule.max_epochs), label, schedule.progress):
        total_loss = torch.zeros((), device=rows.device)
        for batch in _shuffled_batches(rows, schedule.batch_size, generator):
            loss = nll(batch).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(module.parameters(), MAX_GRADIENT_NORM, foreach=True)
            optimizer.step()
            average.update()
            total_loss += loss.detach() * len(batch)
        cosine.step()

        with average.applied():
            validation_loss = _mean_loss(nll, held)
            history.append(Losses(float(total_loss) / len(rows), validation_loss))
            if validation_loss < best_loss:
                best_loss = validation_loss
                best_epoch = epoch
                best_weights = copy.deepcopy(module.state_dict())
        if epoch - best_epoch >= schedule.patience:
            break

    if best_weights is None:
        raise ValueError(f"Training the {label} diverged. Lower learning_rate, and look for extreme values.")
    module.load_state_dict(best_weights)
    return history

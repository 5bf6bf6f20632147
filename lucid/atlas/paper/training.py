"""The paper's training loop (Table S.9): Adam, a cosine schedule and early stopping."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lucid.progress import progress_bar

AVERAGED_STEPS = 100


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train."""

    max_epochs: int
    patience: int
    learning_rate: float
    batch_size: int
    progress: bool
    seed: int


def train(
    module: nn.Module,
    nll: Callable[[Tensor], Tensor],
    rows: Tensor,
    held: Tensor,
    schedule: Schedule,
    label: str,
) -> list[tuple[float, float]]:
    """Minimise `nll` over `rows`, and leave the module as it was when it did best on the `held` rows.

    At the paper's learning rate the weights jitter from step to step, so it is their running average that is
    validated and kept. `nll` maps row numbers to one loss each. Everything stays on the device, and the host reads
    two numbers an epoch. Returns each epoch's training and validation loss.
    """
    optimizer = torch.optim.Adam(module.parameters(), lr=schedule.learning_rate, fused=True)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, schedule.max_epochs)
    generator = torch.Generator(rows.device).manual_seed(schedule.seed)
    weights = [parameter.detach() for parameter in module.parameters()]
    average, steps = [weight.clone() for weight in weights], 0
    history: list[tuple[float, float]] = []
    best, best_epoch, best_state = math.inf, 0, None
    for epoch in progress_bar(range(schedule.max_epochs), label, schedule.progress):
        total = torch.zeros((), device=rows.device)
        shuffled = rows[torch.randperm(len(rows), generator=generator, device=rows.device)]
        for batch in shuffled.tensor_split(math.ceil(len(rows) / schedule.batch_size)):
            loss = nll(batch).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
            optimizer.step()
            total += loss.detach() * len(batch)
            steps += 1
            torch._foreach_lerp_(average, weights, max(1 / AVERAGED_STEPS, 5 / (steps + 4)))
        cosine.step()
        latest = [weight.clone() for weight in weights]
        torch._foreach_copy_(weights, average)
        with torch.no_grad():
            validation = float(torch.cat([nll(batch) for batch in held.split(4096)]).mean())
        history.append((float(total) / len(rows), validation))
        if validation < best:
            best, best_epoch, best_state = validation, epoch, copy.deepcopy(module.state_dict())
        elif epoch - best_epoch >= schedule.patience:
            break
        torch._foreach_copy_(weights, latest)
    if best_state is None:
        raise ValueError(f"Training the {label} diverged. Lower learning_rate, and look for extreme values.")
    module.load_state_dict(best_state)
    return history

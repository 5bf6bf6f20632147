"""Where tensors live, and where their random numbers come from."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch

_GLOBAL_GENERATOR = threading.RLock()


def resolve_device(device: str) -> torch.device:
    """The device that a name stands for. "auto" is CUDA where there is one, and otherwise the CPU.

    >>> resolve_device("cpu")
    device(type='cpu')
    """
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdigit():
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise ValueError(f"PyTorch sees no device {device!r} on this machine. Use device='auto' or 'cpu'.")
    return torch.device(device)


def resolve_seed(random_state: Any) -> int:
    """An integer seed. None takes a fresh one from the system, and leaves the global generators alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise ValueError(f"random_state must be None or an integer from 0 to 2**32 - 1, not {random_state!r}.")
    return int(random_state)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator while layers initialise themselves, then give the caller's state back."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

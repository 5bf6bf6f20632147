"""Where tensors live, and where their random numbers come from."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch

from lucid.checks import warn

DEVICE_NAME = re.compile(r"(?P<kind>cpu|cuda)(:(?P<number>\d+))?")
SEED_LIMIT = 2**32  # numpy's and scikit-learn's seeds lie below this
DRAWN_SEED_LIMIT = 2**31  # a drawn seed fits a signed 32-bit integer, which every library takes

# torch has one global generator, so threads that seed it must take turns.
_GLOBAL_GENERATOR = threading.RLock()


def _cuda_works() -> bool:
    """Whether there is a GPU that this build of torch has kernels for. Only running one tells."""
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device="cuda").sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        warn(f"PyTorch sees a GPU but can't compute on it ({cause}), so the CPU is used. Install a torch built for it.")
        return False
    return True


def resolve_device(device: str) -> torch.device:
    """The device that a name stands for. "auto" is CUDA where that works, and otherwise the CPU.

    >>> resolve_device("cpu")
    device(type='cpu')
    """
    if device == "auto":
        return torch.device("cuda" if _cuda_works() else "cpu")
    name = DEVICE_NAME.fullmatch(str(device))
    if name is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if name["kind"] == "cuda" and int(name["number"] or 0) >= torch.cuda.device_count():
        raise ValueError(f"PyTorch sees no device {device!r} on this machine. Use device='auto' or 'cpu'.")
    return torch.device(device)


def device_or_cpu(device: str) -> torch.device:
    """The device that a pickled model names, or the CPU if this machine lacks it."""
    try:
        return resolve_device(device)
    except ValueError:
        warn(f"This model was made for the device {device!r}, which this machine lacks. It runs on the CPU.")
        return torch.device("cpu")


def resolve_seed(random_state: Any) -> int:
    """An integer seed. None takes a fresh one from the system, and leaves the global generators alone.

    >>> resolve_seed(7)
    7
    """
    if random_state is None:
        return int(np.random.default_rng().integers(DRAWN_SEED_LIMIT))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(DRAWN_SEED_LIMIT - 1))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < SEED_LIMIT:
        raise ValueError(f"random_state must be None or an integer from 0 to 2**32 - 1, not {random_state!r}.")
    return int(random_state)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator while layers initialise themselves, then give the caller's state back."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield

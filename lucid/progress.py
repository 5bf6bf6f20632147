"""Progress bars."""

import os
from collections.abc import Iterable
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")


def progress_bar(items: Iterable[Item], label: str, show: bool) -> Iterable[Item]:
    """A bar that appears after a second and clears itself. TQDM_DISABLE hides it, in notebooks too."""
    return tqdm(items, label, leave=False, delay=1) if show and not os.environ.get("TQDM_DISABLE") else items

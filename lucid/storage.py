"""Saved models: one safetensors file whose header holds the JSON. docs/formats.md describes it."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import safetensors.torch
from safetensors import SafetensorError, safe_open
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lucid.device import resolve_device

FORMAT_VERSION = 1


class Saveable(BaseEstimator):
    """An estimator whose fitted state is JSON and tensors. Pickling and copying use that state too."""

    def _export(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        raise NotImplementedError

    def _restore(self, state: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        return self.get_params(deep=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model for `lucid.load`. An earlier file stays whole until the new one is."""
        check_is_fitted(self)
        state, tensors = self._export()
        write(path, {"kind": type(self).__name__, "params": self._settings(), "state": state}, tensors)

    def __getstate__(self) -> dict[str, Any]:
        fitted = any(name.endswith("_") for name in vars(self))
        return {"params": self.get_params(deep=False), "fit": self._export() if fitted else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__init__(**state["params"])  # type: ignore[misc]
        if state["fit"]:
            self._restore(*state["fit"])


Model = TypeVar("Model", bound=Saveable)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` only if the block ends without an error."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write(path: str | os.PathLike[str], header: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write tensors and their JSON header in one step."""
    text = json.dumps({"format_version": FORMAT_VERSION, **header}, default=_plain)
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as partial:
        partial.write_bytes(safetensors.torch.save(copies, {"lucid": text}))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and tensors that `write` wrote."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There is no saved model at {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["lucid"])
            version = int(header["format_version"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is cut short, or is not a model saved by lucid. Copy or save it again.") from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this lucid reads up to {FORMAT_VERSION}. Upgrade lucid."
        )
    return header, tensors


def load(path: str | os.PathLike[str], kinds: Mapping[str, type[Model]], device: str) -> Model:
    """Rebuild the estimator in a file, given the classes that it may hold."""
    resolve_device(device)
    header, tensors = read(path)
    try:
        model = kinds[header["kind"]](
            **{name: device if name == "device" else own for name, own in header["params"].items()}
        )
        return model._restore(header["state"], tensors)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged, or holds a model that this lucid does not know ({error}).") from error

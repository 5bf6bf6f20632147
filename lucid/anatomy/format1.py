"""What a `Segmenter` in format 1 leaves unsaid. Saved files depend on these values, so they never change."""

from typing import Any

from lucid.storage import State, Tensors

UNET = {
    "spatial_dims": 3,
    "out_channels": 1,
    "kernel_size": 3,
    "up_kernel_size": 3,
    "num_res_units": 2,
    "act": "prelu",
    "norm": "batch",
    "bias": True,
    "adn_ordering": "NDA",
}
PREDICTION = {
    "antialiasing": 0.5,
    "intensity_limit": 8,
    "side_multiple": 8,
    "max_window": 128,
    "window_overlap": 0.25,
    "threshold": 0.5,
    "max_size_ratio": 100,
}
NETWORK_NAMES = {"0": "coarse", "1": "fine"}  # format 1 numbers the networks in its tensors' names


def _design(saved: dict[str, Any]) -> dict[str, Any]:
    width = saved["width"]
    coarse_spacing, fine_spacing = saved["spacings"]
    coarse_unet = {"in_channels": 1, "channels": [width, 2 * width, 4 * width, 4 * width], "strides": [2, 2, 2]}
    fine_unet = {"in_channels": 2, "channels": [width, 2 * width, 4 * width], "strides": [2, 2]}
    return {
        "coarse": {"spacing": coarse_spacing, "unet": UNET | coarse_unet},
        "fine": {"spacing": fine_spacing, "unet": UNET | fine_unet},
        "in_world": saved["in_world"],
        **PREDICTION,
    }


def _tensor_name(saved_name: str) -> str:
    number, _, rest = saved_name.partition(".")
    return f"{NETWORK_NAMES[number]}.{rest}"


def complete(state: State, tensors: Tensors) -> tuple[State, Tensors]:
    """A segmenter's state and tensors of format 1, as format 2 holds them."""
    renamed = {_tensor_name(name): tensor for name, tensor in tensors.items()}
    return {"design": _design(state["design"]), "history": state["history"]}, renamed

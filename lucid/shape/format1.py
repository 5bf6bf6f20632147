"""What a `ShapeNet` saved in format 1 depends on, and does not say. These values never change."""

from lucid.storage import State

INTENSITY_LIMIT = 8

_CONSTANTS = {
    "decoder_widths": [128, 128],
    "log_variance_shift": -3,
    "log_variance_range": [-14, 4],
    "latent_draws": 30,
    "dropout_masks": 30,
    "temperature": 0.1,
    "variance_floor": 1e-4,
}

_ENCODERS: dict[str, State] = {
    "compact": {
        "convolutions": [
            {"channels": 8, "kernel": 3, "stride": 2, "padding": 1, "pool": 1},
            {"channels": 16, "kernel": 3, "stride": 2, "padding": 1, "pool": 1},
            {"channels": 24, "kernel": 3, "stride": 1, "padding": 1, "pool": 1},
            {"channels": 48, "kernel": 3, "stride": 1, "padding": 1, "pool": 1},
        ],
        "landmarks": True,
        "signed": False,
        "head_widths": [],
    },
    "strided": {
        "convolutions": [
            {"channels": 8, "kernel": 3, "stride": 2, "padding": 1, "pool": 1},
            {"channels": 16, "kernel": 3, "stride": 2, "padding": 1, "pool": 1},
            {"channels": 48, "kernel": 3, "stride": 2, "padding": 1, "pool": 1},
            {"channels": 96, "kernel": 3, "stride": 2, "padding": 1, "pool": 1},
        ],
        "landmarks": False,
        "signed": False,
        "head_widths": [256],
    },
    "paper": {
        "convolutions": [
            {"channels": 12, "kernel": 5, "stride": 1, "padding": 0, "pool": 2},
            {"channels": 24, "kernel": 5, "stride": 1, "padding": 0, "pool": 1},
            {"channels": 48, "kernel": 5, "stride": 1, "padding": 0, "pool": 2},
            {"channels": 96, "kernel": 5, "stride": 1, "padding": 0, "pool": 1},
            {"channels": 192, "kernel": 5, "stride": 1, "padding": 0, "pool": 2},
        ],
        "landmarks": False,
        "signed": True,
        "head_widths": [256],
    },
}


def complete(state: State) -> State:
    """A state of format 1, with the sizes and constants that format 2 writes down."""
    architecture = _ENCODERS[state["design"]["encoder"]] | _CONSTANTS
    return state | {"architecture": architecture, "intensity_limit": INTENSITY_LIMIT}

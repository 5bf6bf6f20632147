"""Which tests may skip."""

import os

import pytest
import torch


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    # With LUCID_DATA set, a missing file is a failure and never a skip.
    if item.get_closest_marker("real_data") and not os.environ.get("LUCID_DATA"):
        pytest.skip("needs the real cohorts: set LUCID_DATA (docs/data.md)")

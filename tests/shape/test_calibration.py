"""The factor on the variances."""

import numpy as np
import pytest

from lucid.shape.calibration import calibration_factor


def test_calibration_recovers_a_known_factor():
    rng = np.random.default_rng(0)
    variance = rng.uniform(1, 5, 100_000)
    assert calibration_factor(rng.normal(0, np.sqrt(3 * variance)), variance) == pytest.approx(3, rel=0.03)

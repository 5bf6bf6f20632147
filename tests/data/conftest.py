import pytest

from lucid.data import simulate_airway


@pytest.fixture(scope="module")
def airway():
    return simulate_airway(n_depths=101)

"""Checks of the settings."""

import pytest


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"variant": "becd"}, "mean 'be-cd'"), ({"encoder": "paper"}, "at least 60"), ({"burn_in": 5}, "twice burn_in")],
)
def test_bad_settings(setting, message, quick, train):
    with pytest.raises(ValueError, match=message):
        quick(**setting).fit(*train)

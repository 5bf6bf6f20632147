import numpy as np
import pytest

from lucid.study.settings import Study


@pytest.fixture
def people(simulate, tmp_path, monkeypatch):
    """40 controls and 6 patients, of whom the last is far too low. Saved as all.csv."""
    monkeypatch.chdir(tmp_path)
    X, y = simulate(46, positions=4)
    table = X.assign(id=X["id"].str[2:], x=(3 * X["x"]).round().astype(int), y=y - 6 * (X["id"] == "p0045")).round(4)
    table["group"] = np.where(table["id"] < "040", "control", "case")
    table.to_csv("all.csv", index=False)
    return table


@pytest.fixture
def settings():
    """The settings of a study of `people` that takes everyone for healthy."""
    return {"table": "all.csv", "subject": "id", "position": "x", "response": "y", "covariates": ["age", "sex"]}


@pytest.fixture
def study_of(settings):
    """Makes a study of `people`, with the controls as its reference."""

    def build(**changes):
        return Study(**settings | {"reference_if": {"group": ["Control"]}} | changes)

    return build

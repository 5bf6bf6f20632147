import functools
import http.server
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

from lucid import Atlas

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


def simulate_study(n=80, positions=8, seed=0):
    """Profiles that depend on age, a size that follows age, sex and a coded site."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(1, 15, n)
    sex = rng.choice(["F", "M"], n)
    people = pd.DataFrame(
        {
            "id": [f"p{k:04d}" for k in range(n)],
            "age": age,
            "size": 80 + 6 * age + 8 * (sex == "M") + rng.normal(0, 6, n),
            "sex": sex,
            "site": rng.choice([3, 7, 12], n),
        }
    )
    X = people.merge(pd.DataFrame({"x": np.linspace(0, 1, positions)}), how="cross")
    y = 20 + 3 * np.sin(3 * X["x"]) + 0.3 * X["age"] + 0.05 * X["size"] + (X["site"] == 7)
    return X, (y + rng.normal(size=len(X))).rename("y")


@pytest.fixture(scope="session")
def simulate():
    return simulate_study


@pytest.fixture(scope="session")
def study():
    return simulate_study()


@pytest.fixture(scope="session", params=["lowrank", "paper"])
def make(request):
    """Makes a quick atlas for `study`, of each architecture in turn."""

    def build(**changes):
        roles = {"position": "x", "subject": "id", "categorical": ["site"], "monotonic": {"age": 1}}
        quick = {"max_epochs": 25, "batch_size": 128} if request.param == "paper" else {}
        return Atlas(**roles | quick | {"architecture": request.param, "device": "cpu", "random_state": 0} | changes)

    return build


@pytest.fixture(scope="session")
def atlas(make, study):
    return make().fit(*study)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder served on the loopback address, with an empty cache and no LUCID_DATA."""
    served = tmp_path / "served"
    served.mkdir()
    monkeypatch.delenv("LUCID_DATA", raising=False)
    monkeypatch.setenv("LUCID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield served, f"http://127.0.0.1:{httpd.server_port}/"
        httpd.shutdown()

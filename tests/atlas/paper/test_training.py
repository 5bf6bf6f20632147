"""The training loop."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lucid.atlas.columns import Column
from lucid.atlas.paper.dependence import Dependence
from lucid.atlas.paper.networks import AdditiveTerms, Term, gaussian_nll
from lucid.atlas.paper.training import Schedule, train

NUMBER = Column.learn(pd.Series([0.0, 1.0], name="number"), False)


LABEL = Column.learn(pd.Series(list("abc"), name="label"), False)


def test_early_stopping_restores_the_best_epoch():
    weight = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(weight.weight)
    targets = torch.tensor([1.0, 0.3])  # training pulls the weight past what the held-back row wants
    schedule = Schedule(max_epochs=500, patience=5, learning_rate=0.01, batch_size=1, progress=False, seed=0)
    history = train(weight, lambda k: (weight.weight[0] - targets[k]) ** 2, *torch.arange(2).split(1), schedule, "")
    assert weight.weight.item() == pytest.approx(0.3, abs=0.01)
    assert len(history) == np.argmin(np.array(history)[:, 1]) + 6


def test_a_training_step_reads_nothing_back_to_the_host():
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.count += any(name in str(function) for name in ("_local_scalar_dense", "nonzero", "check_errors"))
            return function(*args, **(kwargs or {}))

    f, g = (
        AdditiveTerms([Term(NUMBER, 1, 1), Term(LABEL, 1, 0)]),
        Dependence([NUMBER, LABEL, NUMBER], 0, [0] * 3),
    )
    c, rows = torch.ones(40, 3), torch.arange(40)

    def reads(batch_size):
        with Reads() as mode:
            schedule = Schedule(1, 1, 0.01, batch_size, False, 0)
            both = torch.nn.ModuleList([f, g])
            train(
                both,
                lambda k: gaussian_nll(c[k, 2], *f(c[k], c[k, :1])) + g.nll(c[k]),
                rows,
                rows,
                schedule,
                "",
            )
        return mode.count

    assert reads(4) == reads(40) > 0

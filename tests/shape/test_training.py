"""The burn-ins and early stopping."""

import pytest

from lucid.shape import training


def test_burn_ins_and_train_mode(monkeypatch, quick, train):
    rates_by_blend, objective = {}, training.objective

    def spy(network, x, y, draw, blend, *rest):
        assert all(module.training for module in network.modules())
        rates_by_blend.setdefault(blend, []).append(network.head.layers[0].dropout.rate.item())
        return objective(network, x, y, draw, blend, *rest)

    monkeypatch.setattr(training, "objective", spy)
    quick(max_epochs=5, burn_in=2, likelihood_weight=1).fit(*train)
    assert {blend: len(rates) // 9 for blend, rates in rates_by_blend.items()} == {0: 2, 0.5: 1, 1: 2}
    assert rates_by_blend[0] == pytest.approx([0.2] * 18)
    assert abs(rates_by_blend[1][-1] - 0.2) > 1e-3


def test_early_stopping_waits_for_the_burn_in(monkeypatch, quick, train):
    errors = iter([0.1, 0.9, 0.8, 0.5, 0.6, 0.7, 0.1])
    monkeypatch.setattr(training, "_validate", lambda *_: next(errors))
    assert len(quick("vib", max_epochs=20, burn_in=1, patience=2).fit(*train).history_) == 6

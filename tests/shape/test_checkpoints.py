"""Resuming a fit."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import lucid
from lucid.shape import checkpoints, training
from lucid.shape.settings import network_design, training_schedule


def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path, monkeypatch, quick, train, unseen):
    before = torch.get_rng_state()
    whole = quick(max_epochs=5).fit(*train)
    assert torch.equal(before, torch.get_rng_state())
    epochs, epoch = [], training._train_epoch

    def interrupted(*arguments):
        epochs.append(arguments[4])
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return epoch(*arguments)

    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "_train_epoch", interrupted)
    resumed = quick(max_epochs=5, checkpoint_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(*train)
    resumed.fit(*train)
    assert epochs == [0, 1, 2, 3, 3, 4]
    assert_array_equal(
        resumed.predict(unseen.images[:2], train.affine).points, whole.predict(unseen.images[:2], train.affine).points
    )
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_has_the_name_that_the_first_release_gave_it(tmp_path):
    """So a fit that was interrupted under that release resumes."""
    settings = lucid.ShapeNet().get_params()
    fit = [network_design(settings, n_points=8), training_schedule(settings, n_images=100), [0]]
    (path,) = checkpoints.checkpoint_paths(tmp_path, fit, [np.arange(6, dtype=np.uint8)], n_networks=1)
    assert path.name == "d7244f7908cb453d-0.safetensors"

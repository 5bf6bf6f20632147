"""`Segmenter`, on balls that are quick to learn."""

import pickle

import numpy as np
import pytest
import torch

import lucid
from lucid import storage
from lucid.anatomy.segmentation import dice

SPACING = np.diag([1, 1, 2.0, 1])


def balls(count, seed):
    """Noisy images of various sizes and scales, and their masks."""
    rng = np.random.default_rng(seed)
    images = []
    masks = []
    for _ in range(count):
        shape = rng.integers([18, 18, 10], [25, 25, 13])
        offsets = (np.moveaxis(np.indices(shape), 0, -1) - shape * rng.uniform(0.4, 0.6, 3)) * [1, 1, 2]
        masks.append(np.linalg.norm(offsets, axis=-1) < rng.uniform(4, 7))
        images.append((masks[-1] + 0.3 * rng.standard_normal(shape)) * 10 ** rng.uniform(0, 4))
    return images, masks


def make(**changes):
    return lucid.Segmenter(n_steps=60, width=8, learning_rate=0.02, device="cpu", random_state=0).set_params(**changes)


@pytest.fixture(scope="module")
def segmenter():
    return make().fit(*balls(8, 0), SPACING)


def test_it_beats_a_threshold_on_new_images_of_any_scale(segmenter):
    images, masks = balls(4, 1)
    found = segmenter.predict(images, SPACING)
    threshold = [dice(image > image[mask].mean() / 2, mask) for image, mask in zip(images, masks, strict=True)]
    assert np.mean(list(map(dice, found, masks))) > max(0.85, np.mean(threshold))


def test_the_order_of_the_voxels_and_a_save_make_no_difference(segmenter, tmp_path):
    (image,), _ = balls(1, 2)
    segmenter.save(tmp_path / "s.safetensors")
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = len(image) - 1
    (swapped,) = lucid.load(tmp_path / "s.safetensors").predict([image[::-1].T], (SPACING @ flip)[:, [2, 1, 0, 3]])
    assert np.array_equal(swapped.T[::-1], segmenter.predict([image], SPACING)[0])


def test_the_same_seed_twice_and_the_callers_state():
    state = torch.get_rng_state()
    first, second = (make(n_steps=2).fit(*balls(2, 0)).history_ for _ in range(2))
    assert first.equals(second)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "change", [{"threshold": 0.9}, {"intensity_limit": 0.5}, {"max_window": 8}, {"antialiasing": 5}], ids=str
)
def test_a_mask_follows_the_constants_in_the_file(segmenter, change, tmp_path):
    images, _ = balls(1, 2)
    segmenter.save(tmp_path / "s.safetensors")
    header, tensors = storage.read(tmp_path / "s.safetensors")
    header["state"]["design"] |= change
    storage.write(tmp_path / "s.safetensors", header, tensors)
    changed = lucid.load(tmp_path / "s.safetensors")
    assert not np.array_equal(changed.predict(images, SPACING), segmenter.predict(images, SPACING))


def test_a_pickle_needs_neither_the_settings_nor_the_device_of_the_fit(segmenter):
    images, _ = balls(1, 2)
    changed = pickle.loads(pickle.dumps(segmenter)).set_params(width=2, device="cuda:99")
    with pytest.warns(UserWarning, match="runs on the CPU"):
        opened = pickle.loads(pickle.dumps(changed))
    assert np.array_equal(opened.predict(images, SPACING), segmenter.predict(images, SPACING))


def test_bad_input(segmenter):
    images, masks = balls(2, 0)
    for bad_masks, message in [
        (masks[:1], "2 images but 1 masks"),
        (masks[::-1], "and its mask"),
        ([m & False for m in masks], "Mask 0 is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            make().fit(images, bad_masks)
    with pytest.raises(ValueError, match="fitted with affines"):
        segmenter.predict(images)


@pytest.mark.gpu
def test_a_fit_on_cuda_opens_on_the_cpu(tmp_path):
    images, masks = balls(8, 0)
    make(device="cuda").fit(images, masks).save(tmp_path / "s.safetensors")
    assert dice(lucid.load(tmp_path / "s.safetensors", device="cpu").predict(images[:1])[0], masks[0]) > 0.8

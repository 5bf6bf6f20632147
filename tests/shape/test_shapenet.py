"""`ShapeNet` on small images of boxes, whose corners are its points."""

import pickle
from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import lucid
from lucid import ShapeNet
from lucid.shape import estimator, training
from lucid.shape.frames import augment, frame
from lucid.surfaces import to_world

AFFINE = np.array([[0.65, 0, 0, 900], [0, 0.65, 0, -700], [0, 0, 2.5, 1500], [0, 0, 0, 1]])


def boxes(n, seed):
    rng = np.random.default_rng(seed)
    images, points = [], []
    for _ in range(n):
        image, low = rng.normal(0, 0.1, rng.integers(12, 15, 3)), rng.integers(1, 5, 3)
        high = low + rng.integers(4, 8, 3)
        image[tuple(map(slice, low, high))] += 1
        images.append(image)
        points.append(to_world(AFFINE, np.array(list(product(*zip(low - 0.5, high - 0.5, strict=True))))))
    return images, np.array(points)


TRAIN, TEST = boxes(160, 0), boxes(80, 1)


def quick(variant="be-cd", **changes):
    settings = {"image_size": 12, "latent_size": 8, "max_epochs": 2, "device": "cpu", "random_state": 0}
    return ShapeNet(variant, **settings | changes)


@pytest.fixture(scope="module")
def net():
    return quick(max_epochs=60, augmentation=0.5, validation_fraction=0.3).fit(*TRAIN, AFFINE, faces=[[0, 1, 2]])


@pytest.fixture(scope="module")
def prediction(net):
    return net.predict(TEST[0], AFFINE)


def test_it_beats_the_mean_shape_and_covers(prediction):
    error = prediction.points - TEST[1]
    assert error.std() < 0.7 * (TEST[1] - TRAIN[1].mean(0)).std()
    assert 0.87 < np.mean(np.abs(error) < 1.96 * np.sqrt(prediction.variance)) < 0.995


def test_variances_are_consistent(net, prediction):
    assert_allclose(np.einsum("nmii->nmi", prediction.covariance), prediction.aleatoric + prediction.epistemic)
    assert (np.linalg.eigvalsh(prediction.covariance) > 0).all()
    raw = net.predict(TEST[0][:2], AFFINE, calibrated=False)
    assert_allclose(raw.variance * net.calibration_, prediction.variance[:2], rtol=1e-3)


def test_a_prediction_does_not_depend_on_its_batch_or_intensity_scale(net, prediction):
    alone = net.predict([1e4 * TEST[0][20] + 300], AFFINE)
    assert_allclose(alone.points[0], prediction.points[20], atol=1e-3)
    assert_allclose(alone.covariance[0], prediction.covariance[20], rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_the_order_of_voxels_does_not_matter(net, prediction, order):
    image = TEST[0][0]
    flip = np.diag([-1.0, -1, 1, 1])
    flip[:2, 3] = np.array(image.shape[:2]) - 1
    other = net.predict([image[::-1, ::-1].transpose(order)], (AFFINE @ flip)[:, [*order, 3]])
    assert_allclose(other.points[0], prediction.points[0], atol=1e-3)
    assert_allclose(other.covariance[0], prediction.covariance[0], rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(("variant", "samples"), [*zip(estimator.VARIANTS, [1, 30, 4, 4, 120, 120], strict=True)])
def test_each_variant_takes_the_papers_number_of_weight_samples(variant, samples, monkeypatch):
    fitted, counts, decompose = quick(variant).fit(TRAIN[0][:20], TRAIN[1][:20], AFFINE), [], estimator.decompose
    monkeypatch.setattr(estimator, "decompose", lambda draws: decompose(counts.append(1) or d for d in draws))
    epistemic = fitted.predict(TEST[0][:1], AFFINE).epistemic
    assert len(counts) == samples
    assert (epistemic == 0).all() if variant == "vib" else (epistemic > 0).all()


def test_a_naive_ensemble_is_the_mixture_of_its_members(tmp_path):
    ensemble = quick("ne").fit(*TRAIN, AFFINE)
    ensemble.members()[2].save(tmp_path / "member")
    singles = np.array([single.predict(TEST[0], AFFINE).points for single in ensemble.members()])
    together = ensemble.predict(TEST[0], AFFINE, calibrated=False)
    assert_allclose(together.points, singles.mean(0), atol=1e-4)
    assert_allclose(together.epistemic, singles.var(0), atol=1e-4)
    assert_array_equal(lucid.load(tmp_path / "member", device="cpu").predict(TEST[0], AFFINE).points, singles[2])


def test_saved_and_pickled_networks_predict_the_same(net, prediction, tmp_path):
    net.save(tmp_path / "net")
    for copy in (lucid.load(tmp_path / "net", device="cpu"), pickle.loads(pickle.dumps(net))):
        assert_array_equal(copy.predict(TEST[0], AFFINE).covariance, prediction.covariance)
        assert copy.faces_.tolist() == [[0, 1, 2]]


def test_burn_ins_and_train_mode(monkeypatch):
    seen, objective = {}, training.objective

    def spy(network, x, y, draw, blend, *rest):
        assert all(module.training for module in network.modules())
        seen.setdefault(blend, []).append(network.head.layers[0].dropout.rate.item())
        return objective(network, x, y, draw, blend, *rest)

    monkeypatch.setattr(training, "objective", spy)
    quick(max_epochs=5, burn_in=2, likelihood_weight=1).fit(*TRAIN, AFFINE)
    assert {blend: len(rates) // 9 for blend, rates in seen.items()} == {0: 2, 0.5: 1, 1: 2}
    assert seen[0] == pytest.approx([0.2] * 18)
    assert abs(seen[1][-1] - 0.2) > 1e-3


def test_early_stopping_waits_for_the_burn_in(monkeypatch):
    errors = iter([0.1, 0.9, 0.8, 0.5, 0.6, 0.7, 0.1])
    monkeypatch.setattr(training, "_validate", lambda *_: next(errors))
    assert len(quick("vib", max_epochs=20, burn_in=1, patience=2).fit(*TRAIN, AFFINE).history_) == 6


def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path, monkeypatch):
    before = torch.get_rng_state()
    whole = quick(max_epochs=5).fit(*TRAIN, AFFINE)
    assert torch.equal(before, torch.get_rng_state())
    epochs, epoch = [], training._epoch

    def interrupted(*arguments):
        epochs.append(arguments[4])
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return epoch(*arguments)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "_epoch", interrupted)
    resumed = quick(max_epochs=5, checkpoint_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        resumed.fit(*TRAIN, AFFINE)
    resumed.fit(*TRAIN, AFFINE)
    assert epochs == [0, 1, 2, 3, 3, 4]
    assert_array_equal(resumed.predict(TEST[0][:2], AFFINE).points, whole.predict(TEST[0][:2], AFFINE).points)
    assert not list(tmp_path.iterdir())


def test_framing_moves_image_and_points_together():
    spot, size = np.array([22.0, 12.0, 9.0]), np.array([32, 28, 24])
    image = np.exp(-np.sum((np.moveaxis(np.indices((36, 30, 20)), 0, -1) - spot) ** 2, axis=-1) / 8)
    framed = frame([image], AFFINE, size)
    found = np.array(ndimage.center_of_mass((framed.voxels[0] - 1).clip(0)))
    assert_allclose((2 * found + 1) / size - 1, framed.inside(to_world(AFFINE, spot))[0, 0], atol=0.01)


def test_augmentation_moves_image_and_points_together():
    """Each voxel holds its own coordinates, so the moved image must show a point's old place at its new one."""
    size = np.array([32, 28, 24])
    places = (2 * np.indices(size) + 1) / size[:, None, None, None] - 1
    channels = torch.tensor(np.stack([*places, np.zeros(size), np.ones(size)])).float().expand(6, -1, -1, -1, -1)
    points = torch.rand(6, 20, 3, generator=torch.Generator().manual_seed(1)) - 0.5
    images, moved = augment(channels, points, 1, torch.Generator().manual_seed(0))
    for image, old, new in zip(images.numpy(), points.numpy(), moved.numpy(), strict=True):
        *seen, zero, one = (ndimage.map_coordinates(c, ((new + 1) * size - 1).T / 2, order=1) for c in image)
        assert_allclose((np.array(seen) - zero) / (one - zero), old.T, atol=0.005)
    assert (moved - points).abs().max() > 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": TRAIN[1][:-1]}, "160 images but 159"),
        ({"points": [*TRAIN[1][:-1], TRAIN[1][-1][:5]]}, "image 159 has 5 and image 0 has 8"),
        ({"affines": None}, "lie outside it"),
        ({"affines": np.zeros((4, 4))}, "invertible"),
        ({"images": [image[0] for image in TRAIN[0]]}, "3D volumes"),
        ({"images": [image * np.nan for image in TRAIN[0]]}, "NaN"),
        ({"images": [image * 0 for image in TRAIN[0]]}, "blank"),
        ({"faces": [[0, 1, 8]]}, "from 0 to 7"),
        ({"subjects": [1, 2] * 80}, "at least 8 subjects"),
    ],
)
def test_bad_data(change, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(**{"images": TRAIN[0], "points": TRAIN[1], "affines": AFFINE} | change)


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"variant": "becd"}, "mean 'be-cd'"), ({"encoder": "paper"}, "at least 60"), ({"burn_in": 5}, "twice burn_in")],
)
def test_bad_settings(setting, message):
    with pytest.raises(ValueError, match=message):
        quick(**setting).fit(*TRAIN, AFFINE)


def test_forgetting_the_affines_is_an_error(net):
    with pytest.raises(ValueError, match="give the images' affines"):
        net.predict(TEST[0])


@pytest.mark.gpu
def test_cuda_trains_and_agrees_with_the_cpu(tmp_path):
    on_gpu = quick(max_epochs=60, augmentation=0.5, device="cuda").fit(*TRAIN, AFFINE)
    on_gpu.save(tmp_path / "net")
    first, second = (one.predict(TEST[0], AFFINE) for one in (on_gpu, lucid.load(tmp_path / "net", device="cpu")))
    assert (first.points - TEST[1]).std() < 0.7 * (TEST[1] - TRAIN[1].mean(0)).std()
    assert_allclose(first.points, second.points, atol=0.02)
    assert_allclose(first.variance, second.variance, rtol=0.02)

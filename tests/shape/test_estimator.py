"""`ShapeNet` on small images of boxes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lucid
from lucid.shape import estimator
from lucid.shape.uncertainty import decompose


@pytest.fixture(scope="module")
def net(quick, train):
    return quick(max_epochs=60, augmentation=0.5, validation_fraction=0.3).fit(*train, faces=[[0, 1, 2]])


@pytest.fixture(scope="module")
def prediction(net, train, unseen):
    return net.predict(unseen.images, train.affine)


def test_it_beats_the_mean_shape_and_covers(prediction, train, unseen):
    error = prediction.points - unseen.points
    assert error.std() < 0.7 * (unseen.points - train.points.mean(0)).std()
    assert 0.87 < np.mean(np.abs(error) < 1.96 * np.sqrt(prediction.variance)) < 0.995


def test_variances_are_consistent(net, prediction, train, unseen):
    assert_allclose(np.einsum("nmii->nmi", prediction.covariance), prediction.aleatoric + prediction.epistemic)
    assert (np.linalg.eigvalsh(prediction.covariance) > 0).all()
    raw = net.predict(unseen.images[:2], train.affine, calibrated=False)
    assert_allclose(raw.variance * net.calibration_, prediction.variance[:2], rtol=1e-3)


def test_a_prediction_does_not_depend_on_its_batch_or_intensity_scale(net, prediction, train, unseen):
    alone = net.predict([1e4 * unseen.images[20] + 300], train.affine)
    assert_allclose(alone.points[0], prediction.points[20], atol=1e-3)
    assert_allclose(alone.covariance[0], prediction.covariance[20], rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_the_order_of_voxels_does_not_matter(net, prediction, order, train, unseen):
    image = unseen.images[0]
    flip = np.diag([-1.0, -1, 1, 1])
    flip[:2, 3] = np.array(image.shape[:2]) - 1
    other = net.predict([image[::-1, ::-1].transpose(order)], (train.affine @ flip)[:, [*order, 3]])
    assert_allclose(other.points[0], prediction.points[0], atol=1e-3)
    assert_allclose(other.covariance[0], prediction.covariance[0], rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize(("variant", "samples"), [*zip(estimator.VARIANTS, [1, 30, 4, 4, 120, 120], strict=True)])
def test_each_variant_takes_the_papers_number_of_weight_samples(variant, samples, monkeypatch, quick, train, unseen):
    fitted = quick(variant).fit(train.images[:20], train.points[:20], train.affine)
    counts = []

    def counting(weight_samples, floor):
        weight_samples = list(weight_samples)
        counts.append(len(weight_samples))
        return decompose(weight_samples, floor)

    monkeypatch.setattr("lucid.shape.prediction.decompose", counting)
    epistemic = fitted.predict(unseen.images[:1], train.affine).epistemic
    assert counts == [samples]
    assert (epistemic == 0).all() if variant == "vib" else (epistemic > 0).all()


def test_a_naive_ensemble_is_the_mixture_of_its_members(tmp_path, quick, train, unseen):
    ensemble = quick("ne").fit(*train)
    ensemble.members()[2].save(tmp_path / "member")
    singles = np.array([single.predict(unseen.images, train.affine).points for single in ensemble.members()])
    together = ensemble.predict(unseen.images, train.affine, calibrated=False)
    assert_allclose(together.points, singles.mean(0), atol=1e-4)
    assert_allclose(together.epistemic, singles.var(0), atol=1e-4)
    assert_array_equal(
        lucid.load(tmp_path / "member", device="cpu").predict(unseen.images, train.affine).points, singles[2]
    )


def test_saved_and_pickled_networks_predict_the_same(net, prediction, tmp_path, train, unseen):
    net.save(tmp_path / "net")
    for copy in (lucid.load(tmp_path / "net", device="cpu"), pickle.loads(pickle.dumps(net))):
        assert_array_equal(copy.predict(unseen.images, train.affine).covariance, prediction.covariance)
        assert copy.faces_.tolist() == [[0, 1, 2]]


def test_forgetting_the_affines_is_an_error(net, unseen):
    with pytest.raises(ValueError, match="give the images' affines"):
        net.predict(unseen.images)


@pytest.mark.gpu
def test_cuda_trains_and_agrees_with_the_cpu(tmp_path, quick, train, unseen):
    on_gpu = quick(max_epochs=60, augmentation=0.5, device="cuda").fit(*train)
    on_gpu.save(tmp_path / "net")
    first, second = (
        one.predict(unseen.images, train.affine) for one in (on_gpu, lucid.load(tmp_path / "net", device="cpu"))
    )
    assert (first.points - unseen.points).std() < 0.7 * (unseen.points - train.points.mean(0)).std()
    assert_allclose(first.points, second.points, atol=0.02)
    assert_allclose(first.variance, second.variance, rtol=0.02)

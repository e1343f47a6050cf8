"""The `Learned` prior: its field against closed forms, and its results on scenes that are hard for one global τ."""

import numpy as np
import pytest
from scipy import ndimage

import napari_retrodiction as nr
from napari_retrodiction import datasets
from napari_retrodiction.deconvolution.learned.estimator import Estimate
from napari_retrodiction.deconvolution.learned.points import _compute_source_probabilities
from napari_retrodiction.deconvolution.samplers.langevin import tuning

pytestmark = pytest.mark.slow
COUNTER = nr.Detector(trust=True)


def deconvolve_scene(rng, truth, sigma, prior=None, **options):
    counts = rng.poisson(ndimage.gaussian_filter(truth, sigma))
    return nr.deconvolve(counts, nr.GaussianWidth(sigma), prior, detector=COUNTER, **options)


def compute_coverage(truth, maps, mask=...):
    return np.mean(((maps.lower <= truth) & (truth <= maps.upper))[mask])


@pytest.fixture
def set_estimate(monkeypatch):
    """Replace the network's estimate by a constant one."""

    def apply(root, std):
        def estimate_image(problem, *_):
            return Estimate(np.full(problem.shape, float(root)), np.full(problem.shape, float(std)))

        monkeypatch.setattr(tuning, "estimate_image", estimate_image)

    return apply


@pytest.mark.parametrize(("root", "std"), [(0.5, 0.1), (2, 0.4), (20, 4)])
@pytest.mark.parametrize("shape", [(48, 48), (12, 16, 16)])
def test_draws_have_estimated_mean_and_error(rng, set_estimate, shape, root, std):
    set_estimate(root, std)
    psf = nr.gaussian_psf((1.2,) * len(shape))
    draws = nr.deconvolve(rng.poisson(root**2, shape), psf, detector=COUNTER, boundary="periodic").draws
    assert np.sqrt(draws).std((0, 1)).mean() == pytest.approx(0.92 * std, rel=0.1)
    assert np.sqrt(np.mean((np.sqrt(draws.mean((0, 1))) - root) ** 2)) < 0.35 * std


def test_total_has_poisson_error(rng):
    counts = rng.poisson(3 * datasets.make_filaments(48, 3))
    totals = nr.deconvolve(counts, nr.GaussianWidth(1), boundary="periodic", check_psf=False).draws.sum((2, 3))
    assert totals.mean() == pytest.approx(counts.sum(), abs=np.sqrt(counts.sum()))
    assert totals.std() == pytest.approx(np.sqrt(counts.sum()), rel=0.25)


def test_counts_correct_wrong_estimate(rng, set_estimate):
    set_estimate(3, 0.3)
    truth = 9 + 600 * np.pad(nr.gaussian_psf(2), 14)
    counts = rng.poisson(ndimage.gaussian_filter(truth, 1))
    mean = nr.deconvolve(counts, nr.GaussianWidth(1), detector=COUNTER).mean()
    assert np.sum((mean - 9)[14:-14, 14:-14]) == pytest.approx(600, rel=0.3)


def test_dim_image_beats_curvature(rng):
    truth = 0.5 * datasets.make_cells(96, 3) / datasets.make_cells(96, 3).mean()
    counts = rng.poisson(ndimage.gaussian_filter(truth, 1))
    learned, curvature = (nr.deconvolve(counts, nr.GaussianWidth(1), prior).mean() for prior in (None, nr.Curvature()))
    assert nr.psnr(truth, learned) > nr.psnr(truth, curvature) + 0.5


@pytest.mark.parametrize("photons", [150, 2000, 30000])
def test_point_sources_are_covered(rng, photons):
    truth = np.full((72, 72), 2.0)
    truth[7::14, 7::14] += photons
    maps = deconvolve_scene(rng, truth, 1.3).summary()
    assert compute_coverage(truth, maps, truth > 2) >= 0.7
    assert compute_coverage(truth, maps) > 0.92


def test_faint_narrow_spots_are_not_taken_for_points(rng):
    truth = np.zeros((84, 84))
    truth[7::14, 7::14] = 120
    is_centre = truth > 0
    truth = 1 + ndimage.gaussian_filter(truth, 0.7)
    assert compute_coverage(truth, deconvolve_scene(rng, truth, 1.3).summary(), is_centre) >= 0.8


def test_ambiguous_spot_is_a_point_only_in_a_population():
    log_likelihoods = np.array([0, 0, -0.3, -1.7, -5])[None, :, None]
    points = np.tile(np.array([0, -3, -9, -20, -40])[:, None], (10, 1, 1))
    assert _compute_source_probabilities(log_likelihoods)[0, :2].sum() < 0.4
    assert _compute_source_probabilities(np.r_[log_likelihoods, points])[0, :2].sum() > 0.9


def test_wide_saturated_area_has_no_hole(rng):
    truth = 20 + 20000 * np.exp(-np.square(np.mgrid[-24:25, -24:25]).sum(0) / 40)
    counts = np.minimum(rng.poisson(ndimage.gaussian_filter(truth, 1.4)), 255)
    maps = nr.deconvolve(counts, nr.GaussianWidth(1.4), detector=nr.Detector(saturation=255, trust=True)).summary()
    assert maps.mean[22:27, 22:27].mean() > 0.8 * maps.mean[counts == 255].mean()
    assert np.mean((maps.lower <= truth)[counts == 255]) > 0.98


@pytest.mark.parametrize("radius", [3, 4])
def test_bright_disc_is_not_two_spots(rng, radius):
    truth = 2 + 800 * (np.hypot(*np.mgrid[-16:17, -16:17]) <= radius)
    assert nr.resolve_pair(deconvolve_scene(rng, 1.0 * truth, 1.5), (16, 14), (16, 18)).evidence < 13


def test_close_pair_is_resolved(rng):
    truth = np.full((33, 33), 2.0)
    truth[16, [14, 18]] += 4000
    assert nr.resolve_pair(deconvolve_scene(rng, truth, 1.5), (16, 14), (16, 18)).evidence > 13


@pytest.mark.parametrize("level", [0.3, 30, 3000])
def test_noise_gives_no_structure(rng, level):
    truth = np.full((64, 64), float(level))
    maps = deconvolve_scene(rng, truth, 1.3).summary()
    assert compute_coverage(truth, maps) > 0.99
    assert maps.mean.std() < 0.15 * np.sqrt(level) + 0.002 * level


@pytest.mark.parametrize("size", [5, 12])
def test_region_intervals_cover(rng, size):
    truth = 8 * datasets.make_filaments(120, 4)
    draws = deconvolve_scene(rng, truth, 1.3).draws

    def sum_blocks(image):
        return image.reshape(-1, 120 // size, size, 120 // size, size).sum((2, 4))

    lower, upper = np.quantile(sum_blocks(draws), [0.025, 0.975], 0)
    assert np.mean((lower <= sum_blocks(truth)) & (sum_blocks(truth) <= upper)) > 0.87


@pytest.mark.parametrize(("axes", "shape"), [("X", (300,)), ("ZX", (40, 48)), ("ZYX", (3, 30, 30)), ("YX", (6, 150))])
def test_thin_images_are_covered(rng, axes, shape):
    texture = ndimage.gaussian_filter(rng.normal(size=shape), 2.5)
    truth = 20 * np.exp(0.6 * texture / texture.std())
    psf = nr.gaussian_psf([0.5 if size < 9 else 1.2 for size in shape])
    maps = nr.deconvolve(rng.poisson(ndimage.convolve(truth, psf)), psf, detector=COUNTER, axes=axes).summary()
    assert compute_coverage(truth, maps) > 0.9
    assert np.std(maps.mean - truth) < np.sqrt(truth.mean())


def test_progress_is_reported_and_cancels_the_network(rng):
    class CancelledError(Exception):
        pass

    def cancel(fraction):
        if fraction > 0.1:
            raise CancelledError

    posterior = nr.deconvolve(rng.poisson(5, (32, 32)), nr.GaussianWidth(1), defer=True)
    with pytest.raises(CancelledError):
        posterior.resume(cancel)
    assert not posterior.diagnostics
    assert posterior.resume().converged


def test_saved_result_names_network(rng, tmp_path):
    nr.save(nr.deconvolve(rng.poisson(5, (16, 16)), nr.GaussianWidth(1)), tmp_path / "result.ome.tif")
    assert nr.load_settings(tmp_path / "result.ome.tif")["prior"] == nr.Learned(network="v1")

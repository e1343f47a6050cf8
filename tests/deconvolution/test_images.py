"""Deconvolution of simulated images, and invalid input."""

import numpy as np
import pytest
from scipy import ndimage

import napari_retrodiction as nr
from napari_retrodiction import datasets

PSF = nr.gaussian_psf(1.2)


def make_point_source(shape, index, photons, background):
    truth = np.full(shape, float(background))
    truth[index] += photons
    return truth


def compute_centroid(image, background):
    excess = image - background
    return np.array(ndimage.center_of_mass(np.maximum(excess - 0.1 * excess.max(), 0)))


@pytest.fixture(scope="module", params=[1, 30, 5000])
def filaments(request):
    """The truth, the counts and the default maps, for a crop of a larger scene."""
    scene = request.param * datasets.make_filaments(88, 2)
    counts = np.random.default_rng(7).poisson(ndimage.convolve(scene, PSF))[8:-8, 8:-8]
    return scene[8:-8, 8:-8], counts, nr.deconvolve(counts, PSF).summary()


@pytest.mark.slow
def test_default_intervals_cover(filaments):
    truth, _, maps = filaments
    is_covered = (maps.lower <= truth) & (truth <= maps.upper)
    is_edge = np.pad(np.zeros((70, 70), bool), 1, constant_values=True)
    assert min(is_covered.mean(), is_covered[is_edge].mean()) > 0.88
    assert is_covered[truth > np.quantile(truth, 0.98)].mean() > 0.75


@pytest.mark.slow
def test_default_intervals_are_not_too_wide(filaments):
    truth, _, maps = filaments
    # For a Gaussian error, calibrated 95% intervals are 3.9 times its root mean square.
    assert np.sqrt(np.mean(maps.width**2) / np.mean((maps.mean - truth) ** 2)) < 2.5 * 3.9


@pytest.mark.slow
def test_default_conserves_flux(filaments):
    truth, _, maps = filaments
    assert maps.mean.sum() == pytest.approx(truth.sum(), rel=0.05)


@pytest.mark.slow
def test_default_beats_gaussian_filter(filaments):
    truth, counts, maps = filaments
    baseline = max(nr.psnr(truth, ndimage.gaussian_filter(1.0 * counts, sigma)) for sigma in (0, 0.6, 1.2))
    assert nr.psnr(truth, maps.mean) > baseline + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "prior"),
    [
        ("mean", None),
        *[("mean", prior) for prior in (nr.Curvature(), nr.TotalVariation(), nr.Wavelet())],
        *[("map", prior) for prior in (nr.TotalVariation(), nr.Wavelet())],
    ],
    ids=str,
)
def test_edge_spot_does_not_wrap_around(rng, method, prior):
    counts = rng.poisson(ndimage.convolve(make_point_source((48, 48), (16, 0), 1000, 20), PSF))
    image = nr.deconvolve(counts, PSF, prior).mean() if method == "mean" else nr.map_estimate(counts, PSF, prior)
    assert image[12:21, -3:].mean() == pytest.approx(20, rel=0.15)
    assert np.mean([image[:3], image[-3:], image.T[-3:]]) == pytest.approx(20, rel=0.08)


@pytest.mark.parametrize(
    "psf", [PSF, PSF[:-1, :-1], 1000 * PSF, np.pad(PSF, 6)], ids=["odd", "even", "scaled", "padded"]
)
def test_psf_is_normalized(rng, psf):
    counts = rng.poisson(ndimage.convolve(make_point_source((25, 25), (11, 13), 5000, 2), PSF))
    mean = nr.deconvolve(counts, psf, nr.Curvature(0.2)).mean()
    np.testing.assert_allclose(compute_centroid(mean, 2), (11, 13), atol=0.15)
    assert np.sum(mean - 2) == pytest.approx(5000, rel=0.06)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::napari_retrodiction.ConvergenceWarning")
@pytest.mark.parametrize(
    "sampler", [nr.Langevin(), nr.SPA(chains=1, iterations=1500), nr.MYULA(chains=1, iterations=1500), None]
)
def test_asymmetric_psf_preserves_position(rng, sampler):
    psf = sum(0.7**k * np.roll(np.pad(nr.gaussian_psf(0.7), 5), (k // 2, k), (0, 1)) for k in range(6))
    counts = rng.poisson(ndimage.convolve(make_point_source((24, 24), (9, 8), 3000, 1), psf / psf.sum()))
    prior = nr.TotalVariation(0.02)
    image = nr.deconvolve(counts, psf, prior, sampler).mean() if sampler else nr.map_estimate(counts, psf, prior)
    np.testing.assert_allclose(compute_centroid(image, 1), (9, 8), atol=0.3)


@pytest.mark.slow
def test_volume_is_deblurred_along_z(rng):
    psf = nr.gaussian_psf((1.5, 1, 0.8))
    counts = rng.poisson(ndimage.convolve(make_point_source((14, 16, 18), (6, 7, 9), 8000, 1), psf))
    mean = nr.deconvolve(counts, psf, nr.Curvature(0.15)).mean()
    np.testing.assert_allclose(compute_centroid(mean, 1), (6, 7, 9), atol=0.2)
    assert mean[6].sum() > 1.25 * counts[6].sum()


@pytest.mark.slow
def test_psf_deeper_than_stack(rng):
    truth = make_point_source((5, 16, 16), (2, 7, 9), 8000, 1)
    psf = nr.gaussian_psf((2, 1, 1))
    counts = rng.poisson(ndimage.convolve(truth - 1, psf, mode="constant") + 1)
    mean = nr.deconvolve(counts, psf, detector=nr.Detector(trust=True)).mean()
    np.testing.assert_allclose(compute_centroid(mean, 1), (2, 7, 9), atol=0.3)


def test_axis_order_does_not_matter(rng):
    counts = rng.poisson(9, (7, 8, 9))
    psf = nr.gaussian_psf((0.8, 0.6, 0.4))
    expected = nr.deconvolve(counts, psf, nr.Curvature(0.5)).mean()
    np.testing.assert_array_equal(nr.deconvolve(counts.T, psf.T, nr.Curvature(0.5), axes="XYZ").mean(), expected.T)


@pytest.mark.slow
def test_missing_pixels_get_wider_intervals(rng):
    counts = rng.poisson(ndimage.convolve(30.0 * (np.indices((40, 40))[1] >= 20), PSF)).astype(float)
    counts[17:23, 27:33] = np.nan
    maps = nr.deconvolve(counts, PSF).summary()
    assert np.isfinite([maps.mean, maps.lower, maps.upper]).all()
    assert maps.width[19:21, 29:31].mean() > 1.15 * maps.width[5:12, 27:33].mean()
    assert maps.mean[:, :12].mean() < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::napari_retrodiction.ConvergenceWarning")
@pytest.mark.parametrize(
    ("prior", "sampler"),
    [
        (None, nr.Langevin()),
        (nr.Curvature(0.3), nr.Langevin()),
        (nr.TotalVariation(0.1), nr.Langevin()),
        (nr.TotalVariation(0.1), nr.SPA(chains=1, iterations=400)),
        (nr.TotalVariation(0.1), nr.MYULA(chains=1, iterations=400)),
        (nr.TotalVariation(0.1), None),
    ],
)
def test_saturated_pixels_are_lower_bounds(rng, prior, sampler):
    truth = 5 + 70000 * np.pad(nr.gaussian_psf(2), 6)
    counts = np.minimum(rng.poisson(ndimage.convolve(truth, PSF)), 255)
    arguments = {"counts": counts, "psf": PSF, "prior": prior, "detector": nr.Detector(saturation=255)}
    image = nr.deconvolve(**arguments, sampler=sampler).mean() if sampler else nr.map_estimate(**arguments)
    assert ndimage.convolve(image, PSF)[counts == 255].min() > 200
    assert image[13, 13] > 255


@pytest.mark.slow
def test_saturated_spot_has_no_hole(rng):
    psf = nr.gaussian_psf(1.5)
    counts = np.minimum(rng.poisson(ndimage.convolve(5 + 70000 * np.pad(nr.gaussian_psf(2), 6), psf)), 255)
    mean = nr.deconvolve(counts, psf, nr.Curvature(0.1), detector=nr.Detector(saturation=255)).mean()
    assert mean[13, 13] > 0.6 * mean.max()


@pytest.mark.slow
def test_tau_search_is_bounded(rng):
    fractions = []
    posterior = nr.deconvolve(rng.poisson(1000, (32, 32)), PSF, nr.Curvature(), progress=fractions.append)
    assert posterior.prior.tau < 5
    assert len({fraction for fraction in fractions if fraction < 0.5}) > 50


@pytest.mark.parametrize("counts", [np.zeros((12, 12)), np.pad([[1]], 6), [[4]], [[0, 3, 1, 2]]])
def test_degenerate_images(counts):
    maps = nr.deconvolve(counts, [[1]]).summary()
    assert np.isfinite([maps.mean, maps.upper]).all()
    assert (maps.upper > 0).all()


@pytest.mark.slow
def test_detector_is_corrected(rng):
    efficiency = 0.1 + 0.3 * (np.indices((32, 32))[0] > 15)
    mean = nr.deconvolve(rng.poisson(50 * efficiency + 4), PSF, detector=nr.Detector(efficiency, 4)).mean()
    np.testing.assert_allclose([mean[:14].mean(), mean[18:].mean()], 50, rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("expected_class", [nr.TotalVariation, nr.Curvature])
def test_rank_priors(rng, expected_class):
    blocks = np.kron(rng.choice([30, 55], (4, 4)), rng.poisson(5, (16, 16)))
    truth = blocks if expected_class is nr.TotalVariation else 3 * datasets.make_spots(64, width=2)
    ranking = nr.rank_priors(rng.poisson(ndimage.convolve(truth, PSF)), PSF)
    classes = [type(entry.prior) for entry in ranking]
    assert expected_class is nr.TotalVariation or classes[0] is nr.Learned
    classes.remove(nr.Learned)
    assert classes[0] is expected_class
    assert ranking[0].behind == 0 < ranking[1].behind


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"psf": np.fft.ifftshift(PSF)}, "corner"),
        ({"psf": PSF - 0.01}, "negative"),
        ({"psf": 0 * PSF}, "all zero"),
        ({"psf": PSF * np.nan}, "NaN"),
        ({"psf": np.pad(PSF, 9)}, "larger than the image"),
        ({"psf": np.ones((3, 3, 3))}, "3 axes"),
        ({"prior": nr.Curvature(), "sampler": nr.SPA()}, "SPA needs a convex prior, and Curvature"),
        ({"prior": nr.Curvature(), "sampler": nr.MYULA()}, "Curvature"),
        ({"prior": nr.TotalVariation(1), "sampler": nr.MYULA(1, 5)}, "step"),
        ({"prior": "tv"}, "prior"),
        ({"sampler": nr.SPA}, "sampler"),
        ({"boundary": "mirror"}, "boundary"),
        ({"seed": -1}, "seed"),
    ],
)
def test_invalid_arguments(rng, arguments, message):
    with pytest.raises(ValueError, match=message):
        nr.deconvolve(rng.poisson(5, (16, 16)), **{"psf": PSF} | arguments)


def test_map_estimate_rejects_curvature(rng):
    with pytest.raises(ValueError, match=r"PIDAL .* Curvature"):
        nr.map_estimate(rng.poisson(5, (16, 16)), PSF, nr.Curvature())


@pytest.mark.slow
def test_insufficient_memory_raises():
    with pytest.raises(ValueError, match="would fit"):
        nr.deconvolve(np.zeros((4, 4096, 4096), bool), PSF, detector=nr.Detector(trust=True))

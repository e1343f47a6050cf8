"""Simulated measurements for the `Learned` prior, in (Z, Y, X). No real image is used."""

import numpy as np
import random_scenes
from random_scenes import sample_log_uniform
from scipy import fft, ndimage, special

from napari_retrodiction._utils.parallel import Executor
from napari_retrodiction.deconvolution.learned.denoising import denoise_counts
from napari_retrodiction.deconvolution.learned.estimator import Measurement

MAX_PEAK_COUNT = 1e6


def make_points(rng, shape):
    """Return point sources, each in one pixel or interpolated between adjacent pixels."""
    count = 1 + int(np.prod(shape) / sample_log_uniform(rng, 40, 8000))
    indices = rng.integers(0, shape, (count, 3))
    if rng.random() < 0.3:  # clusters
        indices = (indices[rng.integers(0, 1 + count // 2, count)] + rng.integers(-4, 5, (count, 3))) % shape
    image = np.zeros(shape)
    np.add.at(image, tuple(indices.T), rng.lognormal(0, rng.uniform(0, 1.2), count))
    if rng.random() < 0.5:
        return image
    if rng.random() < 0.5:
        return ndimage.shift(image, rng.uniform(-0.5, 0.5, 3), order=1, mode="grid-wrap")
    return ndimage.gaussian_filter(image, sample_log_uniform(rng, 0.4, 2.5))


def make_balls(rng, shape):
    """Return uniform or hollow balls, which are discs or rings in a plane."""
    typical_radius = sample_log_uniform(rng, 1.5, 9)
    coordinates = np.ix_(*map(np.arange, shape))
    edge_width = sample_log_uniform(rng, 0.02, 0.6)
    inner_fraction = rng.uniform(0.4, 0.9) if rng.random() < 0.3 else -10
    image = np.zeros(shape)
    for _ in range(int(sample_log_uniform(rng, 2, 120 / typical_radius))):
        centre = rng.uniform(0, np.subtract(shape, 1))
        distance = np.sqrt(sum((axis - value) ** 2 for axis, value in zip(coordinates, centre, strict=True)))
        radius = typical_radius * rng.lognormal(0, 0.2)
        outer, inner = (special.expit((bound - distance) / edge_width) for bound in (radius, inner_fraction * radius))
        image += rng.lognormal(0, 0.5) * (outer - inner)
    return image


def make_curves(rng, shape):
    count = int(sample_log_uniform(rng, 2, 40))
    directions = rng.normal(size=(count, 1, 3)) + rng.normal(
        0, sample_log_uniform(rng, 0.005, 0.1), (count, 200, 3)
    ).cumsum(1)
    directions *= [rng.uniform(0.1, 1), 1, 1]
    paths = rng.uniform(0, shape, (count, 1, 3)) + 0.4 * (
        directions / np.linalg.norm(directions, axis=2, keepdims=True)
    ).cumsum(1)
    image = np.zeros(shape)
    np.add.at(image, tuple(np.moveaxis(paths.astype(int) % shape, 2, 0)), rng.lognormal(0, 0.5, (count, 1)))
    return ndimage.gaussian_filter(image, sample_log_uniform(rng, 0.3, 2))


def make_texture(rng, shape):
    """Return a function of a Gaussian random field: a cloud, solid regions, or their membranes."""
    sigmas = sample_log_uniform(rng, 1, 7) * np.array([sample_log_uniform(rng, 0.3, 1.5), 1, 1])
    coarse, fine = (ndimage.gaussian_filter(rng.normal(size=shape), sigmas / k, mode="wrap") for k in (1, 3))
    field = coarse / coarse.std() + rng.uniform(0, 0.5) * fine / fine.std()
    level = (field - rng.uniform(-0.5, 1.5)) * sample_log_uniform(rng, 2, 15)
    return [np.exp(rng.uniform(0.05, 1.2) * field), 1 + np.tanh(level), np.exp(-np.square(level / 2))][rng.integers(3)]


def add_grain(rng, scene, min_contrast):
    """Return `scene` with texture that is finer than most PSFs, in all of it or in its dim parts alone."""
    grain = ndimage.gaussian_filter(rng.standard_normal(scene.shape, np.float32), rng.uniform(0, 1.1))
    grain *= sample_log_uniform(rng, min_contrast, 0.6) / grain.std()
    textured_part = scene if rng.random() < 0.4 else np.minimum(scene, np.median(scene))
    return scene + textured_part * np.expm1(grain)


def make_scene(rng, shape):
    """Return an intensity field of mean 1."""
    is_volume = shape[0] > 1
    kind = rng.choice(["general", "sky", "objects"], p=[0.3, 0, 0.7] if is_volume else [0.67, 0.09, 0.24])
    generators = [make_points] if rng.random() < 0.08 else []
    if kind == "general":
        scene = random_scenes.make_scene(rng, shape[-1], shape[0])
    elif kind == "sky":
        scene = random_scenes.make_blobs(rng, shape[-1])[None] + sample_log_uniform(rng, 0.005, 0.15)
        scene = add_grain(rng, scene / scene.mean(), 0.15)
    else:
        scene = np.ones(shape) if rng.random() < 0.7 else make_texture(rng, shape) + 1e-6
        scene *= sample_log_uniform(rng, 0.001, 5) / scene.mean()
        probabilities = [0.3, 0.2, 0.25, 0.25] if is_volume else [0.55, 0.25, 0.2, 0]
        layer_count = rng.choice([0, 1, 2], p=[0.04, 0.78, 0.18])
        generators = rng.choice([make_points, make_balls, make_curves, make_texture], layer_count, p=probabilities)
    for generate in generators:
        layer = generate(rng, shape)
        scene = scene + sample_log_uniform(rng, 0.2, 1.5) * layer / (layer.mean() + 1e-12)
    if rng.random() < 0.06:
        scene = add_grain(rng, scene, 0.04)
    return (scene / scene.mean()).astype(np.float32)


def make_transfer_function(seed, shape, width_factor=1.0):
    """Return the real FFT of a Gaussian, Airy, box or multi-lobed PSF, which may widen with defocus."""
    rng = np.random.default_rng(seed)
    z, y, x = np.ix_(*(fft.fftfreq(size, 1 / size).astype(np.float32) / width_factor for size in shape))
    sigma = (
        sample_log_uniform(rng, 0.8, 2.5)
        if rng.random() < 0.7
        else sample_log_uniform(rng, 0.25, 5 if shape[0] == 1 else 3)
    )
    sigma_z = sample_log_uniform(rng, 0.4, 3.5)
    widening = np.sqrt(1 + np.square(z / sigma_z * rng.choice([0, 0, 0.6])))
    axial = np.exp(-0.5 * np.square(z / sigma_z / widening**0.7)) / widening**2

    def compute_radius(offset=(0, 0)):
        angle = rng.uniform(0, np.pi)
        stretch = sample_log_uniform(rng, 0.6, 1.6) if rng.random() < 0.25 else 1
        along = (y - offset[0]) * np.cos(angle) + (x - offset[1]) * np.sin(angle)
        across = (x - offset[1]) * np.cos(angle) - (y - offset[0]) * np.sin(angle)
        return np.hypot(along * stretch, across / stretch) / (sigma * widening)

    radius = compute_radius()
    kind = rng.choice(["gaussian", "airy", "halo", "lobes", "box"], p=[0.55, 0.15, 0.14, 0.12, 0.04])
    lateral = np.exp(-0.5 * radius**2)
    if kind == "airy":
        lateral = np.square(special.j1(1.35 * radius + 1e-9) / (1.35 * radius + 1e-9)) * (radius < rng.uniform(3, 12))
    elif kind == "halo":
        lateral = (1 + 0.5 * radius**2) ** -rng.uniform(1.2, 3) * (radius < 10)
    elif kind == "lobes":
        for _ in range(rng.integers(1, 4)):
            lateral = lateral + rng.uniform(0.1, 0.7) * np.exp(
                -0.5 * compute_radius(rng.normal(0, 1.3 * sigma, 2)) ** 2
            )
    elif kind == "box":
        lateral = 1.0 * (np.maximum(abs(y), abs(x)) < 1.7 * sigma)
    psf = axial * lateral
    return fft.rfftn(psf / psf.sum()).astype(np.complex64)


def make_exposure(rng, shape):
    """Return an exposure map with an unobserved margin, and sometimes uneven efficiency or missing pixels."""
    exposure = np.ones(shape)
    if rng.random() < 0.1:
        exposure = make_texture(rng, shape) + 1e-6
        exposure = np.maximum(exposure / exposure.max(), sample_log_uniform(rng, 0.05, 0.9))
    if rng.random() < 0.05:
        exposure *= rng.uniform(rng.uniform(0.5, 1), 1, shape)
    if rng.random() < 0.08:
        exposure *= rng.random(shape) > sample_log_uniform(rng, 0.001, 0.3)
    if rng.random() < 0.08:
        exposure *= make_balls(rng, shape) < 0.5
    is_open = rng.random() < 0.8
    for axis, size in enumerate(shape):
        if is_open and size > 1:
            before = rng.integers(2, 5 + size // 16)
            after = rng.integers(before, size - before - 1) if rng.random() < 0.04 else before + rng.integers(3)
            np.moveaxis(exposure, axis, 0)[np.r_[:before, -after:0]] = 0
    return exposure.astype(np.float32)


def simulate_measurement(rng, scene):
    """Return a `Measurement` of `scene` at a random brightness, with a random PSF and detector, and the true x."""
    level = sample_log_uniform(rng, *((0.15, 200) if rng.random() < 0.8 else (0.005, 5e4)))
    truth = scene * np.float32(min(level, MAX_PEAK_COUNT / scene.max()))
    exposure = make_exposure(rng, scene.shape)
    dark_level = np.sqrt(level) * sample_log_uniform(rng, 0.02, 10) if rng.random() < 0.15 else 0
    dark = np.float32(dark_level) * (exposure > 0)
    psf_seed = rng.integers(2**63)
    transfer_function = true_transfer_function = make_transfer_function(psf_seed, scene.shape)
    if rng.random() < 0.2:  # The stated width is slightly wrong, as a measured one is.
        true_transfer_function = make_transfer_function(psf_seed, scene.shape, rng.lognormal(0, 0.04))
    blurred = fft.irfftn(fft.rfftn(truth.astype(float)) * true_transfer_function, scene.shape)
    counts = rng.poisson(exposure * np.maximum(blurred, 0) + dark)
    saturation = np.inf
    if rng.random() < 0.08:
        saturation = np.ceil(max(counts.max() * sample_log_uniform(rng, 0.05, 1), 1.2 * level + dark_level + 3))
    clipped_counts = np.minimum(counts, saturation).astype(np.float32)
    denoised = denoise_counts(clipped_counts, exposure, dark, Executor(1)).astype(np.float32)
    return Measurement(clipped_counts, exposure, dark, counts >= saturation, denoised, transfer_function), truth

"""The numba kernels against NumPy and SciPy references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage, stats

import napari_retrodiction as nr
from napari_retrodiction.deconvolution import blur, haar
from napari_retrodiction.deconvolution.grid import Grid
from napari_retrodiction.deconvolution.learned.field import BENDING_WEIGHT, GaussianField
from napari_retrodiction.deconvolution.problem import Problem
from napari_retrodiction.deconvolution.samplers.langevin import kernels
from napari_retrodiction.deconvolution.samplers.langevin.tuning import tune_dynamics
from napari_retrodiction.deconvolution.samplers.splitting import potentials

SHAPES = st.tuples(st.sampled_from([1, 1, 3, 6]), st.integers(1, 20), st.integers(2, 40))
SEEDS = st.integers(0, 10**6)


def make_problem(counts, psf=None, exposure=1.0, dark=0.0, spacing=(1.0, 1.0, 1.0), is_censored=False):
    psf = np.ones((1, 1, 1)) if psf is None else psf
    maps = (np.broadcast_to(values, counts.shape).astype(float) for values in (counts, exposure, dark))
    is_censored = np.broadcast_to(is_censored, counts.shape)
    return Problem(*maps, is_censored, psf, np.s_[:, :, :], efficiency=1.0, spacing=spacing, is_open=False)


def compute_difference(image, axis):
    return np.roll(image, -1, axis) - image


def decompose_haar(image):
    bands = [image]
    for level in range(3):
        indices = [0]
        for axis in np.flatnonzero(np.array(image.shape) > 1):
            for index in list(indices):
                shifted = np.roll(bands[index], -(2**level), axis)
                indices.append(len(bands))
                bands.append((bands[index] - shifted) / 2)
                bands[index] = (bands[index] + shifted) / 2
    return np.array(bands)


@given(SHAPES, st.integers(0, 7))
def test_halo_is_periodic(shape, halo_size):
    image = np.arange(np.prod(shape)).reshape(shape)
    grid = Grid.from_shape(shape, [halo_size] * 3)
    expected = np.pad(image, [(size, size) for size in grid.halo], "wrap")
    indices = grid.halo_start + np.tensordot([grid.plane_stride, grid.row_stride, 1], np.indices(expected.shape), 1)
    np.testing.assert_array_equal(grid.make_buffers(image)[0, indices], expected)


@pytest.mark.parametrize("adjoint", [False, True])
@given(SHAPES, SEEDS, st.sampled_from([1, 2, 30]))
def test_blur_matches_ndimage(adjoint, shape, seed, rank):
    rng = np.random.default_rng(seed)
    sides = [1 + 2 * rng.integers(0, 1 + min(size // 2, 5)) for size in shape]
    psf = np.einsum("rz,ry,rx->zyx", *(rng.random((rank, side)) for side in sides))
    image = rng.random(shape)
    grid = Grid.from_shape(shape, np.array(sides) // 2)
    operator = blur.Blur.from_psf(psf, grid)
    buffers = grid.make_buffers(image, empty_count=blur.BLUR_BUFFER_COUNT - 1)
    blur.apply_blur.py_func(operator.adjoint if adjoint else operator, grid, buffers[blur.SOURCE], buffers)
    expected = (ndimage.correlate if adjoint else ndimage.convolve)(image, psf, mode="wrap")
    np.testing.assert_allclose(grid.get_view(buffers[blur.TARGET]), expected, rtol=2e-4)


@given(SHAPES, SEEDS)
def test_haar_decomposition_matches_numpy(shape, seed):
    image = np.random.default_rng(seed).random(shape)
    frame = haar.HaarFrame(Grid.from_shape(shape, [haar.HALO_SIZE] * 3))
    np.testing.assert_allclose(frame.compute_coefficients(image), decompose_haar(image), atol=1e-6)


@given(SHAPES, SEEDS)
def test_haar_reconstruction_is_adjoint_inverse(shape, seed):
    rng = np.random.default_rng(seed)
    frame = haar.HaarFrame(Grid.from_shape(shape, [haar.HALO_SIZE] * 3))
    image = rng.random(shape)
    bands = decompose_haar(image)
    other_bands = rng.random(bands.shape)
    np.testing.assert_allclose(frame.compute_image(bands), image, atol=1e-5)
    assert np.vdot(bands, other_bands) == pytest.approx(np.vdot(image, frame.compute_image(other_bands)), rel=1e-4)


def compute_data_energy(image, problem):
    rate = problem.exposure * ndimage.convolve(image, problem.psf, mode="wrap") + problem.dark
    return np.sum(rate - problem.counts * np.log(rate))


def compute_energy(position, problem, prior, threshold):
    """Return the negative log posterior from its definition, with the norm quadratic below `threshold`."""
    scales = 1 / np.array(problem.spacing)
    if isinstance(prior, GaussianField):
        image = position[0] ** 2
        deviation = position[0] - prior.centre
        scaled = prior.scale * deviation
        slopes = [scales[axis] * compute_difference(scaled, axis) for axis in range(3)]
        laplacian = sum(scales[axis] * (slope - np.roll(slope, 1, axis)) for axis, slope in enumerate(slopes))
        squares = np.square(slopes).sum(0) + BENDING_WEIGHT * laplacian**2 + prior.diagonal * deviation**2
        return compute_data_energy(image, problem) + np.sum(squares / 2 + prior.linear * position + prior.tilt * image)
    if isinstance(prior, nr.Wavelet):
        image = haar.HaarFrame(problem.make_grid(haar.HALO_SIZE)).compute_image(position)
        norm = abs(position)
    elif isinstance(prior, nr.TotalVariation):
        image = position[0]
        norm = np.sqrt(sum((scales[axis] * compute_difference(image, axis)) ** 2 for axis in range(3)))
    else:
        image = position[0] ** 2
        square = 0
        for first, second in np.ndindex(3, 3):
            entry = compute_difference(compute_difference(position[0], first), second) * scales[first] * scales[second]
            square = square + (np.roll(entry, 1, first) if first == second else entry) ** 2
        norm = np.sqrt(square)
    huber = np.where(norm < threshold, norm**2 / (2 * threshold), norm - threshold / 2)
    return compute_data_energy(image, problem) + prior.tau * huber.sum()


@pytest.mark.parametrize("shape", [(1, 9, 19), (5, 6, 7)])
@pytest.mark.parametrize("prior", [nr.TotalVariation(0.4), nr.Curvature(0.4), nr.Wavelet(0.4), nr.Learned()], ids=repr)
def test_langevin_force_is_energy_gradient(rng, prior, shape):
    psf = rng.random((min(shape[0], 3), 3, 5))
    problem = make_problem(rng.poisson(9, shape), psf / psf.sum(), rng.uniform(0.5, 1, shape), 0.3, (2.0, 1.2, 1.0))
    tuning = tune_dynamics(problem, prior, 0.2)
    dynamics = tuning.make_dynamics(problem)._replace(persistence=1.0)  # no noise
    grid = dynamics.grid
    image = tuning.field.centre + rng.normal(0, tuning.field.std / 5) if tuning.field else rng.uniform(3, 6, shape)
    position = decompose_haar(image) if isinstance(prior, nr.Wavelet) else image[None]
    momenta = grid.make_buffers(empty_count=len(position))
    scratch = grid.make_buffers(empty_count=kernels.DUALS + 22)
    kernels.advance_chain(dynamics, grid.make_buffers(*position), momenta, scratch, np.ones(64, np.uint32), 1)
    force = grid.get_view(momenta) / grid.get_view(dynamics.fields[kernels.STEP])
    direction = 1e-3 * np.sign(force) * rng.random(force.shape)
    before, after = (
        compute_energy(position + sign * direction, problem, tuning.field or prior, dynamics.huber_threshold)
        for sign in (-1, 1)
    )
    assert np.vdot(force, direction) == pytest.approx((before - after) / 2, rel=2e-3)


@pytest.mark.parametrize("bound", [1, 7, 255, 4095])
def test_censored_force_matches_scipy(bound):
    rates = np.maximum(bound + np.sqrt(bound) * np.linspace(-6, 6, 40), bound / 3).reshape(1, 1, -1)
    problem = make_problem(np.full(rates.shape, bound), is_censored=True)
    expected = stats.poisson.pmf(bound - 1, rates) / stats.poisson.sf(bound - 1, rates)
    np.testing.assert_allclose(problem.impute_counts(rates) / rates - 1, expected, atol=1e-9)
    dynamics = tune_dynamics(problem, nr.TotalVariation(1e-8), 1).make_dynamics(problem)
    scratch = dynamics.grid.make_buffers(empty_count=kernels.DUALS + kernels.MAX_DUAL_COUNT)
    buffers = dynamics.grid.make_buffers(rates, empty_count=1)
    kernels.advance_chain(dynamics, buffers[:1], buffers[1:], scratch, np.ones(64, np.uint32), 1)
    force = dynamics.grid.get_view(scratch[blur.TARGET])
    np.testing.assert_allclose(force, expected, rtol=0.05, atol=0.01 / np.sqrt(bound))


@pytest.mark.parametrize("shape", [(1, 9, 19), (4, 6, 7)])
def test_chambolle_matches_numpy(rng, shape):
    image = rng.random(shape)
    theta = 0.3
    axes = np.flatnonzero(np.array(shape) > 1)
    step = 0.99 / (2 * len(axes))
    duals = np.zeros((len(axes), *shape))
    for _ in range(11):
        expected = image - theta * sum(dual - np.roll(dual, 1, axis) for dual, axis in zip(duals, axes, strict=True))
        change = -step * np.array([compute_difference(expected / theta, axis) for axis in axes])
        duals = (duals + change) / (1 + np.linalg.norm(change, axis=0))
    potential = potentials.TotalVariationPotential(make_problem(image), theta, warm_start=False)
    np.testing.assert_allclose(potential.compute_prox(image, 1), expected, atol=1e-5)


@pytest.mark.parametrize("mean", [-9.0, -1.0, 0.0, 3.0])
def test_positivity_draws_match_truncnorm(rng, mean):
    values = np.full((1, 50, 100), mean)
    draws = potentials.PositivityPotential(make_problem(np.ones(values.shape))).draw_sample(values, 4.0, rng)
    assert stats.kstest(draws.ravel(), stats.truncnorm(-mean / 2, np.inf, mean, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("count", "mean"), [(0, 1.0), (1, -3.0), (12, 5.0)])
def test_poisson_draws_match_quadrature(rng, count, mean):
    problem = make_problem(np.full((1, 50, 100), count), exposure=0.7, dark=0.2)
    draws = potentials.PoissonPotential(problem).draw_sample(np.full(problem.shape, mean), 4.0, rng)
    z = np.linspace(0, 30, 6000)
    density = stats.poisson.pmf(count, 0.7 * z + 0.2) * stats.norm.pdf(z, mean, 2)
    cdf = integrate.cumulative_trapezoid(density, z, initial=0)
    assert stats.kstest(draws.ravel(), lambda x: np.interp(x, z, cdf / cdf[-1])).pvalue > 1e-3

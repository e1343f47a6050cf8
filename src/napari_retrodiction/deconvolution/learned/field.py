"""The prior that an `Estimate` defines: a Gaussian Markov random field on u, where x = u².

Its negative log density is ½·vᵀ(L + κL²)v + ½·Σ d·(u − c)² + Σ (g·u + t·u²), where v = a·(u − c) and L is the negated
Laplacian. The first term is flat for smooth changes, so the counts alone determine the total of a large region.

The estimate is a posterior, which already reflects the counts. So the prior is that posterior divided by the
likelihood: a and d give the estimate's variance together with the likelihood, and t cancels the likelihood's gradient.
Where the estimate does not fit the counts, t does not cancel it, and the counts correct the estimate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from skimage import morphology

from ..._typing import Array
from ..problem import Problem
from .estimator import Estimate
from .points import sharpen_point_sources

#: κ, which makes the error smooth over a few pixels.
BENDING_WEIGHT = 0.5
#: The range of a². The sampler's run time grows with the largest a.
_MIN_WEIGHT = 1e-7
_MAX_WEIGHT = 300.0
#: d is this multiple of a², up to a tenth of the likelihood's precision for a smooth change.
_DIAGONAL_RATIO = 2.0
_MAX_DIAGONAL = 0.4
#: The network's error is trained to cover the brightest pixels, and is this much too wide for the rest.
_STD_FACTOR = 0.92
#: A background may have texture that is too fine for the PSF to show. The error of u grows towards this fraction of the
#: background's u, by at most the given factor.
_TEXTURE_RELATIVE_STD = 0.16
_MAX_TEXTURE_FACTOR = 3.0
#: The least error of u inside a saturated or missing area, relative to u.
_UNBOUNDED_RELATIVE_STD = 0.25
#: A missing pixel may hide any structure, so its error is larger than the estimate's by this factor.
_MISSING_STD_FACTOR = 1.4
#: A pixel is a point if it exceeds the mean of its 3×3 neighbourhood by this factor.
_POINT_RATIO = 2.5
#: The counts always determine the mean in a Gaussian window of this standard deviation, in pixels.
_FLUX_SIGMA = 8.0
#: The local power of the residuals, relative to shot noise, above which the estimate does not fit.
_MAX_RESIDUAL_POWER = 2.0


@dataclass(frozen=True)
class GaussianField:
    """The maps of the field, over the domain of a `Problem`."""

    #: c, a, d, g and t.
    centre: Array
    scale: Array
    diagonal: Array
    linear: Array
    tilt: Array
    #: The standard deviation of u that the posterior is expected to have.
    std: Array
    #: The largest eigenvalue of L + κL².
    max_eigenvalue: float

    @classmethod
    def from_estimate(cls, problem: Problem, estimate: Estimate) -> "GaussianField":
        estimate = sharpen_point_sources(problem, _fill_saturated_holes(estimate, problem.is_censored))
        mean = estimate.root**2
        expected = problem.predict_counts(mean) + 1e-6
        exact_exposure = problem.exposure * ~problem.is_censored
        # It rises from 0 to 1 with the distance from any exact count, as the likelihood ceases to bound x from above.
        exact_sensitivity = problem.apply_blur(exact_exposure, adjoint=True)
        unbounded_weight = np.clip(1 - exact_sensitivity / 0.3, 0, 1) * (exact_exposure == 0)
        target_std = _compute_target_std(problem, estimate, unbounded_weight)
        # The likelihood's precision for u, relative to that of a uniform scene on an ideal detector.
        information = mean * problem.apply_blur(exact_exposure**2 / expected, adjoint=True)
        information = np.maximum(information, 1e-3 / (target_std**2 + 0.1))
        table = _StationaryPosteriors.from_problem(problem)
        log_weight = np.interp(-np.log(information * target_std**2), -table.log_variance, table.log_weight)
        log_weight = np.minimum(log_weight, np.log(_MAX_WEIGHT / information))
        variance, effective_dof = (
            np.exp(np.interp(log_weight, table.log_weight, values))
            for values in (table.log_variance, table.log_effective_dof)
        )
        variance = np.minimum(variance / information, mean)
        centre = np.sqrt(mean - variance)
        # Light that a point gains is lost by its neighbours, so its a is negative.
        is_point = mean > _POINT_RATIO * ndimage.uniform_filter(mean, (1, 3, 3), mode="wrap")
        return cls(
            centre=centre,
            scale=np.sqrt(information * np.exp(log_weight)) * np.where(is_point, -1, 1),
            diagonal=information * _compute_diagonal(np.exp(log_weight)) + 0.2 * unbounded_weight / variance,
            linear=effective_dof * centre / mean,  # cancels the bias from the likelihood's curvature in u
            tilt=_compute_noise_gradient(problem, expected),
            std=np.sqrt(variance),
            max_eigenvalue=table.max_eigenvalue,
        )


def _fill_saturated_holes(estimate: Estimate, is_censored: Array) -> Estimate:
    """Raise the inside of each saturated area to its rim. The counts cannot show that it is dimmer."""
    if not is_censored.any() or is_censored.all():
        return estimate
    seed = np.where(is_censored, estimate.root.max(), estimate.root)
    return estimate._replace(root=morphology.reconstruction(seed, estimate.root, "erosion"))


def _compute_target_std(problem: Problem, estimate: Estimate, unbounded_weight: Array) -> Array:
    root, std = estimate
    texture_std = _TEXTURE_RELATIVE_STD * np.minimum(root, np.median(root[problem.frame]))
    # White texture above this level would exceed the shot noise after the blur, so the network would have detected it.
    texture_std = np.minimum(texture_std, 0.5 / np.linalg.norm(problem.psf))
    std = np.clip(texture_std, _STD_FACTOR * std, _MAX_TEXTURE_FACTOR * std)
    is_missing = np.zeros(problem.shape, bool)
    is_missing[problem.frame] = problem.exposure[problem.frame] == 0
    std[is_missing] *= _MISSING_STD_FACTOR
    unbounded_std = _UNBOUNDED_RELATIVE_STD * root * unbounded_weight * (problem.is_censored | is_missing)
    return np.minimum(np.hypot(std, unbounded_std), root)


def _compute_diagonal(weight: Array) -> Array:
    return np.minimum(_DIAGONAL_RATIO * weight, _MAX_DIAGONAL)


class _StationaryPosteriors(NamedTuple):
    """The Gaussian approximation of the posterior of a uniform scene, for a range of constant a²."""

    log_weight: Array
    log_variance: Array
    #: The fraction of the degrees of freedom that the likelihood determines.
    log_effective_dof: Array
    max_eigenvalue: float

    @classmethod
    def from_problem(cls, problem: Problem) -> "_StationaryPosteriors":
        frequencies = np.ix_(*(fft.fftfreq(size) for size in problem.shape[:2]), fft.rfftfreq(problem.shape[2]))
        laplacian = sum(
            np.square(2 * np.sin(np.pi * frequency) / size)
            for frequency, size in zip(frequencies, problem.spacing, strict=True)
        )
        prior_precision = laplacian + BENDING_WEIGHT * laplacian**2
        likelihood_precision = 4 * abs(problem.transfer_function) ** 2
        # The real FFT omits the negative frequencies along X.
        multiplicity = np.where(frequencies[2] % 0.5 == 0, 1, 2) / problem.counts.size
        weights = np.geomspace(_MIN_WEIGHT, 100 * _MAX_WEIGHT, 40)
        rows = []
        for weight in weights:
            variance = multiplicity / (likelihood_precision + weight * prior_precision + _compute_diagonal(weight))
            rows.append((weight, variance.sum(), np.vdot(variance, likelihood_precision)))
        log_weight, log_variance, log_effective_dof = np.log(rows).T
        return cls(log_weight, log_variance, log_effective_dof, float(np.max(prior_precision)))


def _apply_gaussian(image: Array, sigma: float) -> Array:
    return ndimage.gaussian_filter(image, [sigma * (size > 1) for size in image.shape], mode="wrap", truncate=3)


def _compute_noise_gradient(problem: Problem, expected: Array) -> Array:
    """Return the part of the log likelihood's gradient in x that shot noise explains, given the `expected` counts."""
    is_exact = (problem.exposure > 0) & ~problem.is_censored
    residual = (problem.counts - expected) * is_exact
    level = _apply_gaussian(expected * is_exact, _FLUX_SIGMA) + 1e-9
    residual -= expected * is_exact * _apply_gaussian(residual, _FLUX_SIGMA) / level
    smoothed = _apply_gaussian(residual / np.sqrt(expected + 0.5), 1)
    noise_power = (2 * np.sqrt(np.pi)) ** -len(problem.axes)
    misfit = np.maximum(_apply_gaussian(smoothed**2, 3) / (noise_power * _MAX_RESIDUAL_POWER), 1)
    # Below −1, the tilt would outweigh the likelihood's own bound on x.
    return problem.apply_blur(problem.exposure * np.maximum(residual / expected / misfit, -1), adjoint=True)

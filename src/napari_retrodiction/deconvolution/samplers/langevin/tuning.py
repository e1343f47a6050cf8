"""The potential and the integrator's parameters for each prior.

Step sizes are limited by the curvature of the prior and the likelihood. The friction follows the slowest mode.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...._typing import Array, Map
from ...._utils.parallel import DEFAULT_EXECUTOR, Executor, Progress, ignore_progress
from ... import haar
from ...blur import Blur
from ...learned.field import BENDING_WEIGHT, GaussianField
from ...learned.network import estimate_image
from ...priors import Curvature, Learned, PenaltyPrior, Prior, TotalVariation
from ...problem import Problem
from .kernels import CURVATURE, GAUSSIAN_FIELD, TOTAL_VARIATION, WAVELET, Dynamics

_MIN_AUTOCORRELATION_TIME = 4.0


@dataclass(frozen=True)
class Tuning:
    """The prior-specific part of `Dynamics`, with its maps in (Z, Y, X)."""

    prior_kind: int
    weight: Array
    linear: Array
    quadratic: Array
    step: Map
    huber_threshold: float
    autocorrelation_time: float
    #: The field of the `Learned` prior.
    field: GaussianField | None = None

    def draw_initial_image(self, problem: Problem, rng: np.random.Generator) -> Array:
        """Return a chain's initial x. It is random, so that R̂ can detect slow mixing."""
        if self.field:
            return np.square(self.field.centre + rng.uniform(-1, 1) * self.field.std)
        return problem.initial_image * rng.lognormal(0, 0.5 / np.sqrt(problem.initial_image.mean() + 4))

    def make_dynamics(self, problem: Problem) -> Dynamics:
        grid = problem.make_grid(haar.HALO_SIZE if self.prior_kind == WAVELET else 2)
        blur = Blur.from_psf(problem.psf, grid)
        counts = np.where(problem.is_censored, -problem.counts, problem.counts)
        maps = [counts, problem.exposure, problem.dark, self.weight, self.linear, self.quadratic, self.step]
        return Dynamics(
            prior_kind=self.prior_kind,
            grid=grid,
            fields=grid.make_buffers(*maps, *([self.field.centre] if self.field else [])),
            has_censored_counts=bool(problem.is_censored.any()),
            blur=blur,
            adjoint_blur=blur.adjoint,
            inverse_spacing=tuple(1 / size for size in problem.spacing),
            huber_threshold=float(self.huber_threshold),
            bending_weight=BENDING_WEIGHT,
            persistence=float(np.exp(-1.5 / self.autocorrelation_time)),
            filter_bank=haar.plan_filter_bank(grid),
        )


def _compute_stencil_norm(problem: Problem) -> float:
    """Return Σ 1/spacing² over the axes, which is 2 for a plane of square pixels."""
    return max(sum((1 / problem.spacing[axis]) ** 2 for axis in problem.axes), 1.0)


def _compute_min_power_gain(problem: Problem) -> float:
    """Return the 10% quantile of the squared transfer function, which describes the highest frequencies."""
    return float(np.quantile(abs(problem.transfer_function), 0.1)) ** 2


def _tune_curvature(problem: Problem, tau: float, step_scale: float) -> Tuning:
    stencil_norm = _compute_stencil_norm(problem)
    estimate = np.sqrt(problem.smoothed_image)
    margin_stiffness = problem.compute_margin_stiffness(estimate)
    step = step_scale / np.sqrt((4.2 * stencil_norm * tau) ** 2 + 6)
    min_frequency = min(0.8, np.sqrt(6 * tau**2 + 4 * _compute_min_power_gain(problem)))
    return Tuning(
        prior_kind=CURVATURE,
        weight=tau * problem.make_stencil_mask(1),
        linear=-margin_stiffness * estimate,
        quadratic=margin_stiffness,
        step=step,
        huber_threshold=4 * (stencil_norm * step) ** 2 * tau,
        autocorrelation_time=max(float(1 / (step * min_frequency)), _MIN_AUTOCORRELATION_TIME),
    )


def _tune_convex_prior(problem: Problem, prior_kind: int, tau: float, step_scale: float) -> Tuning:
    stencil_norm = _compute_stencil_norm(problem)
    estimate = problem.smoothed_image
    margin_stiffness = problem.compute_margin_stiffness(estimate)
    if prior_kind == TOTAL_VARIATION:
        prior_stiffness = 12.5 * stencil_norm * tau**2
        mask = problem.make_stencil_mask(0)
    else:
        prior_stiffness = 6 * tau**2
        mask = np.ones(problem.shape)
    min_rate = ndimage.minimum_filter(estimate, 5, mode="wrap") + 0.5
    max_margin_stiffness = ndimage.maximum_filter(margin_stiffness, 3, mode="wrap")
    step = step_scale / np.sqrt(prior_stiffness + 1.5 / min_rate + 3 / min_rate**2 + max_margin_stiffness)
    max_std = np.sqrt(estimate + 1 / (3.3 * tau**2 + _compute_min_power_gain(problem) / estimate))
    return Tuning(
        prior_kind=prior_kind,
        weight=tau * mask,
        linear=-margin_stiffness * estimate,
        quadratic=margin_stiffness,
        step=step,
        huber_threshold=1.5 * stencil_norm / 2 * step_scale**2 * tau / prior_stiffness,
        autocorrelation_time=max(float(np.quantile((max_std / step)[problem.frame], 0.95)), _MIN_AUTOCORRELATION_TIME),
    )


def _tune_field(problem: Problem, field: GaussianField, step_scale: float) -> Tuning:
    # BAOAB samples a Gaussian exactly at any stable step, which is up to 2 over the highest frequency.
    step = step_scale / np.sqrt(field.scale**2 * field.max_eigenvalue / 2.8 + field.diagonal + 6)
    # Where the field is stiff, the slowest modes are wide, and only the likelihood restores them.
    periods = 2 * np.hypot(field.std, 0.12) / step
    return Tuning(
        prior_kind=GAUSSIAN_FIELD,
        weight=field.scale,
        linear=field.linear - field.diagonal * field.centre,
        quadratic=field.diagonal + 2 * field.tilt,
        step=step,
        huber_threshold=0,
        autocorrelation_time=max(float(np.quantile(periods[problem.frame], 0.98)), _MIN_AUTOCORRELATION_TIME),
        field=field,
    )


def tune_dynamics(
    problem: Problem,
    prior: Prior,
    step_scale: float,
    executor: Executor = DEFAULT_EXECUTOR,
    progress: Progress = ignore_progress,
) -> Tuning:
    if isinstance(prior, Learned):
        estimate = estimate_image(problem, prior.network, executor, progress)
        return _tune_field(problem, GaussianField.from_estimate(problem, estimate), step_scale)
    assert isinstance(prior, PenaltyPrior)
    tau = prior.get_scaled_tau(problem)
    if isinstance(prior, Curvature):
        return _tune_curvature(problem, tau, step_scale)
    prior_kind = TOTAL_VARIATION if isinstance(prior, TotalVariation) else WAVELET
    return _tune_convex_prior(problem, prior_kind, tau, step_scale)

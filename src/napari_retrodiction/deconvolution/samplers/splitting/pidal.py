"""PIDAL (Figueiredo and Bioucas-Dias): the maximum a posteriori image, by ADMM over the same splits as SPA."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ...._typing import Array
from ...._utils.parallel import map_in_threads
from ....counts.spatial_view import SpatialView
from ....detector.detector import Detector
from ...input import DeconvolutionInput
from ...priors import PenaltyPrior, Prior
from ...problem import Problem
from ...psf.models import PSFModel
from ..base import validate_prior
from .splits import CONVEX_PRIORS, Splitting

_MAX_ITERATIONS = 3000
_CHECK_INTERVAL = 20
_TOLERANCE = 1e-4


def _compute_norm(arrays: Sequence[Array]) -> float:
    return float(np.sqrt(sum(np.square(array).sum() for array in arrays))) + 1e-300


def _subtract_arrays(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    return [a - b for a, b in zip(first, second, strict=True)]


def _run_pidal(problem: Problem, prior: PenaltyPrior) -> Array:
    """Return the minimising x. The penalty weight balances the two residuals: Boyd et al. (2011), Section 3.4.1."""
    splitting = Splitting.from_prior(problem, prior, warm_start=True)
    z = splitting.apply_operators(splitting.to_unknown(problem.initial_image))
    u = [np.zeros_like(part) for part in z]
    weight = float(problem.smoothed_image.mean()) / (1 + 3 * prior.get_scaled_tau(problem))
    for iteration in range(1, _MAX_ITERATIONS + 1):
        x = splitting.solve_least_squares(_subtract_arrays(z, u))
        images = splitting.apply_operators(x)
        previous_z = z
        z = [
            split.potential.compute_prox(image + dual, weight)
            for split, image, dual in zip(splitting.splits, images, u, strict=True)
        ]
        residuals = _subtract_arrays(images, z)
        u = [dual + residual for dual, residual in zip(u, residuals, strict=True)]
        if iteration % _CHECK_INTERVAL:
            continue
        primal_residual = _compute_norm(residuals) / (_compute_norm(z) + 1e-3)
        dual_residual = _compute_norm(_subtract_arrays(z, previous_z)) / _compute_norm(u) / 10
        if max(primal_residual, dual_residual) < _TOLERANCE:
            break
        if iteration < _MAX_ITERATIONS / 3:  # ADMM converges only once the weight is constant
            factor = float(np.clip(np.sqrt(dual_residual / primal_residual), 0.5, 2))
            weight *= factor
            u = [dual * factor for dual in u]
    return np.maximum(splitting.to_image(x), 0)


def map_estimate(
    counts: ArrayLike,
    psf: ArrayLike | PSFModel,
    prior: Prior | None = None,
    boundary: str = "open",
    detector: Detector | None = None,
    *,
    seed: int = 0,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
) -> Array:
    """Return the maximum a posteriori estimate of the unblurred intensity λ, by PIDAL [1]_. It has no error bars.

    Parameters
    ----------
    counts, psf, boundary, detector, seed, axes, spacing
        As for `deconvolve`.
    prior : TotalVariation or Wavelet, optional
        The default is `TotalVariation()`. If its `tau` is None, it is chosen as by `deconvolve`.

    Returns
    -------
    ndarray
        λ, with the shape of `counts`.

    References
    ----------
    .. [1] M. A. T. Figueiredo and J. M. Bioucas-Dias, "Restoration of Poissonian images using alternating direction
           optimization", IEEE Trans. Image Process. 19, 3133 (2010).

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (16, 16))
    >>> image = nr.map_estimate(counts, nr.GaussianWidth(1), nr.TotalVariation(1))
    >>> bool(image.std() < 0.2 * counts.std())
    True
    """
    valid_prior = validate_prior(prior, CONVEX_PRIORS, "PIDAL")
    source = DeconvolutionInput.from_arguments(counts, psf, detector, boundary, seed, axes, spacing)
    result = np.empty(source.stack.layout.shape)

    def solve_view(view: SpatialView) -> None:
        problem = source.make_problem(view)
        image = _run_pidal(problem, cast(PenaltyPrior, source.choose_tau(view, valid_prior)))
        source.stack.layout.as_canonical(result)[view.index] = image[problem.frame] / problem.efficiency

    map_in_threads(solve_view, source.stack.get_views())
    return result

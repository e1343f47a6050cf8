"""Point sources, recognised by pooling the widths of all spots of an image.

One faint spot cannot show whether its source is a point or is a pixel wide, and the network sees each spot alone. Beads
and single molecules come in populations, so the distribution of widths is estimated from all spots together.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special

from ..._typing import Array
from ..problem import Problem
from .estimator import Estimate

#: The standard deviations in pixels of the sources that are fitted to each spot. The first two count as points.
_SIGMAS = (0.0, 0.55, 0.9, 1.4, 2.3)
_POINT_SIGMA_COUNT = 2
#: The prior frequency of each width. A lone spot of ambiguous width is then not taken for a point.
_PRIOR_FREQUENCIES = np.array([0.07, 0.07, 0.28, 0.29, 0.29])
#: A spot's peak is at least this multiple of the mean around it.
_MIN_PEAK_RATIO = 1.8
_MIN_SIGNAL_TO_NOISE = 5.0
#: A spot counts only if one of the sources is at most this far behind the network's estimate, in log likelihood.
_MAX_LIKELIHOOD_GAP = 8.0
#: The fitted sources replace the estimate of a spot that is a point with at least this probability.
_MIN_POINT_PROBABILITY = 0.6
#: The weight that the network's estimate keeps, for sources of other shapes.
_NETWORK_WEIGHT = 0.07


class _Spot(NamedTuple):
    #: The open mesh of the indices of the spot's box, and the light above the background within it.
    box: tuple[Array, ...]
    excess: Array
    #: The best total and the log likelihood of each source, as (width, position).
    totals: Array
    log_likelihoods: Array


class _SpotFitter:
    """Fits a source of each width, at a pixel and at its neighbours, in place of the estimate's light there."""

    def __init__(self, problem: Problem, mean: Array) -> None:
        self._problem = problem
        self._mean = mean
        self._expected = problem.predict_counts(mean) + 1e-6
        is_axis = np.array(problem.shape) > 1
        peaks = np.array([np.moveaxis(problem.psf, axis, 0).sum((1, 2)).max() for axis in range(3)])
        radii = np.clip(np.rint(0.8 / peaks), 2, 6).astype(int) * is_axis  # 2σ of a Gaussian with these peaks
        impulse = np.pad(np.ones((1, 1, 1)), np.c_[radii, radii])
        self.box_shape = impulse.shape
        self._is_border = ~ndimage.binary_erosion(np.ones(impulse.shape), np.ones(1 + 2 * is_axis))
        impulses = [impulse, *(np.roll(impulse, shift, axis) for axis in problem.axes for shift in (-1, 1))]
        sources = np.array(
            [
                [ndimage.gaussian_filter(item, sigma * is_axis, mode="constant") for item in impulses]
                for sigma in _SIGMAS
            ]
        )
        #: Images of unit total, as (width, position, Z, Y, X).
        self.sources = sources / sources.sum((2, 3, 4), keepdims=True)
        self._profiles = signal.convolve(self.sources, problem.psf[None, None]).clip(min=0).astype(np.float32)

    def _make_box(self, index: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
        ranges = (np.arange(size) + centre - size // 2 for centre, size in zip(index, shape, strict=True))
        return np.ix_(*map(np.mod, ranges, self._problem.shape))

    def fit_spot(self, index: Array) -> _Spot | None:
        """Return the spot at `index`, or None if it is saturated, too faint, or not a single round source."""
        problem = self._problem
        box = self._make_box(index, self.box_shape)
        values = self._mean[box]
        excess = np.maximum(values - np.median(values[self._is_border]), 0)
        patch = self._make_box(index, self._profiles.shape[2:])
        counts, exposure, expected = (
            array[patch].ravel() for array in (problem.counts, problem.exposure, self._expected)
        )
        spot_counts = exposure * signal.convolve(excess, problem.psf).ravel()
        if problem.is_censored[patch].any() or np.sum(spot_counts**2 / expected) < _MIN_SIGNAL_TO_NOISE**2:
            return None
        background = np.maximum(expected - spot_counts, 1e-6)
        profiles = exposure * self._profiles.reshape(*self.sources.shape[:2], -1)
        recorded_fractions = profiles.sum(2) + 1e-9
        totals = np.full(recorded_fractions.shape, excess.sum())
        for _ in range(3):  # expectation–maximisation
            totals *= (profiles / (background + totals[..., None] * profiles)) @ counts / recorded_fractions
        rates = background + totals[..., None] * profiles
        log_likelihoods = np.log(rates / expected) @ counts - rates.sum(2) + expected.sum()
        return _Spot(box, excess, totals, log_likelihoods) if log_likelihoods.max() > -_MAX_LIKELIHOOD_GAP else None


def _compute_source_probabilities(log_likelihoods: Array) -> Array:
    """Return the posterior of each spot's source, given the frequencies of the widths among the other spots.

    The argument and the result are (spot, width, position). `_PRIOR_FREQUENCIES` count as one more spot.
    """
    likelihoods = special.softmax(log_likelihoods, (1, 2))
    width_probabilities = np.zeros(likelihoods.shape[:2])
    for _ in range(300):
        frequencies = _PRIOR_FREQUENCIES + width_probabilities.sum(0) - width_probabilities
        probabilities = likelihoods * frequencies[..., None]
        probabilities /= probabilities.sum((1, 2), keepdims=True)
        width_probabilities = probabilities.sum(2)
    return probabilities


def sharpen_point_sources(problem: Problem, estimate: Estimate) -> Estimate:
    """Return `estimate` with each probable point source replaced by the posterior of its fitted sources."""
    if not problem.axes:
        return estimate
    mean = estimate.root**2
    fitter = _SpotFitter(problem, mean)
    is_peak = (mean == ndimage.maximum_filter(mean, 5, mode="wrap")) & (problem.exposure > 0)
    is_peak &= mean > _MIN_PEAK_RATIO * ndimage.uniform_filter(mean, fitter.box_shape, mode="wrap")
    spots = [spot for index in np.argwhere(is_peak) if (spot := fitter.fit_spot(index))]
    if not spots:
        return estimate
    variance = estimate.std**2
    all_probabilities = _compute_source_probabilities(np.array([spot.log_likelihoods for spot in spots]))
    for spot, probabilities in zip(spots, all_probabilities, strict=True):
        if probabilities[:_POINT_SIGMA_COUNT].sum() >= _MIN_POINT_PROBABILITY:
            background = np.maximum(mean[spot.box] - spot.excess, 1e-6)
            fits = background + spot.totals[:, :, None, None, None] * fitter.sources
            images = np.array([mean[spot.box], *fits.reshape(-1, *fitter.box_shape)])
            weights = np.r_[_NETWORK_WEIGHT, (1 - _NETWORK_WEIGHT) * probabilities.ravel()]
            mean[spot.box] = np.tensordot(weights, images, 1)
            variance[spot.box] += np.maximum(mean[spot.box] - np.tensordot(weights, np.sqrt(images), 1) ** 2, 0)
    return Estimate(np.sqrt(mean), np.sqrt(np.minimum(variance, mean)))

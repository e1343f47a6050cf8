"""Estimates of the log ratio of two channels at several pooling scales, and features that compare them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage, special

from ..._numerics.filters import CORRELATION_STRIDE, correlate
from ..._typing import Array

#: The σ of the Gaussian pooling neighbourhoods in pixels, from coarse to fine. 0 is the pixel alone.
SCALES = 12.0, 7.5, 4.7, 2.9, 1.7, 0.9, 0.0
#: The σ of the windows over which differences between scales are averaged.
_WINDOW_SIGMAS = 3.0, 8.0, 22.0
_TRUNCATION = 2.5
#: The variance of a log ratio about which the counts say nothing.
MAX_VARIANCE = 10.0
_MIN_LIGHT_SCORE = 3.0
_EPSILON = 1e-6


def _get_radius(sigma: float) -> int:
    return round(_TRUNCATION * sigma)


HALO_SIZE = _get_radius(SCALES[0]) + 1 + _get_radius(_WINDOW_SIGMAS[-1])


def _make_kernel(sigma: float) -> Array:
    """Return a Gaussian whose peak is 1."""
    offsets = np.arange(-_get_radius(sigma), _get_radius(sigma) + 1)
    return np.exp(-0.5 * np.square(offsets / (sigma or 1)), dtype=np.float32)


def sum_neighbourhoods(image: Array, kernel: Array) -> Array:
    """Correlate the 2-D `image` with `kernel` along both axes in float32, with zeros outside the image."""
    radius = len(kernel) // 2
    height, width = image.shape
    row_length = width + radius
    start = (radius + 1) * row_length
    stop = start + height * row_length
    source, rows = np.zeros((2, stop + start + CORRELATION_STRIDE), np.float32)
    result = source[start:stop].reshape(height, row_length)[:, :width]
    result[...] = image
    offsets = np.arange(-radius, radius + 1)
    correlate(source, offsets * row_length, kernel, start, stop, rows, False)
    correlate(rows, offsets, kernel, start, stop, source, False)
    return result


@dataclass(frozen=True)
class Signal:
    """Unbiased estimates of a non-negative signal S, with the variance `event_size`·S + `dark_variance`."""

    total: Array
    event_size: Array
    dark_variance: Array
    #: The standard deviation of an error that neighbouring pixels share, such as that of a subtracted background.
    common_error: Array

    def pool(self, is_valid: Array, sigma: float) -> "Signal":
        """Return the sums over the valid pixels of a 2-D signal, weighted by a Gaussian of `sigma`."""
        kernel = _make_kernel(sigma)

        def sum_valid(values: Array, weights: Array) -> Array:
            return sum_neighbourhoods(np.where(is_valid, values, 0), weights) if values.any() else np.zeros((), "f4")

        # The event size of a weighted sum depends on where the light is.
        light = np.maximum(self.total, 0) + 1e-3 * self.event_size
        pooled_light = sum_valid(light, kernel)
        event_size = (sum_valid(light * self.event_size, kernel**2) + _EPSILON) / (pooled_light + _EPSILON)
        return Signal(
            np.broadcast_to(sum_valid(self.total, kernel), is_valid.shape),
            event_size,
            sum_valid(self.dark_variance, kernel**2),
            sum_valid(self.common_error, kernel),
        )

    def estimate_positive(self) -> Array:
        """Return an approximation to the mean of S under Jeffreys's prior, which is always positive."""
        shifted = self.total + 0.5 * self.event_size
        smooth_positive_part = (shifted + np.sqrt(np.square(shifted) + 2 * self.dark_variance)) / 2
        return np.maximum(smooth_positive_part, np.maximum(0.5 * self.event_size, 0.35 * np.sqrt(self.dark_variance)))

    def compute_variance(self, signal: Array) -> Array:
        """Return the variance of `total` if S is `signal`."""
        return self.event_size * signal + self.dark_variance


@dataclass(frozen=True)
class ScaleEstimate:
    """The log ratio of two pooled signals, and its variance from independent and from shared errors."""

    numerator: Signal
    denominator: Signal
    #: The positive estimate of the sum of both signals.
    total: Array
    log_ratio: Array
    variance: Array
    common_variance: Array

    @classmethod
    def from_signals(cls, numerator: Signal, denominator: Signal) -> "ScaleEstimate":
        top = numerator.estimate_positive()
        bottom = denominator.estimate_positive()
        variance = numerator.compute_variance(top) / top**2 + denominator.compute_variance(bottom) / bottom**2
        common_variance = np.square(numerator.common_error / top) + np.square(denominator.common_error / bottom)
        return cls(
            numerator,
            denominator,
            top + bottom,
            np.log(top / bottom),
            np.minimum(variance, MAX_VARIANCE),
            np.minimum(common_variance, MAX_VARIANCE),
        )

    def find_empty_pixels(self) -> Array:
        """Return the mask of the pixels at which the sum of both signals is not significant."""
        signals = self.numerator, self.denominator
        variance = sum(signal.dark_variance + np.square(signal.common_error) for signal in signals)
        return self.numerator.total + self.denominator.total <= _MIN_LIGHT_SCORE * np.sqrt(variance)

    def compute_score(self, log_ratio: Array) -> Array:
        """Return the score statistic for the hypothesis that the log ratio is `log_ratio`."""
        top_fraction = special.expit(log_ratio)
        bottom_fraction = special.expit(-log_ratio)
        residual = bottom_fraction * self.numerator.total - top_fraction * self.denominator.total
        variance = bottom_fraction**2 * self.numerator.compute_variance(top_fraction * self.total)
        variance += top_fraction**2 * self.denominator.compute_variance(bottom_fraction * self.total)
        return residual / np.sqrt(variance)


def estimate_scales(numerator: Signal, denominator: Signal, is_valid: Array) -> list[ScaleEstimate]:
    """Return the estimate at each of `SCALES`."""
    return [
        ScaleEstimate.from_signals(numerator.pool(is_valid, sigma), denominator.pool(is_valid, sigma))
        for sigma in SCALES
    ]


def compute_features(estimates: Sequence[ScaleEstimate], is_valid: Array, crop: tuple[slice, ...]) -> Array:
    """Return the features in `crop`, with the axes (feature, Y, X). Exchanging the channels does not change them."""
    features = [0.3 * np.log(estimate.variance[crop]) for estimate in estimates]
    kernels = [_make_kernel(sigma) for sigma in _WINDOW_SIGMAS]

    def average_power(power: Array, weight: Array, kernel: Array) -> Array:
        total = sum_neighbourhoods(weight * power, kernel)[crop]
        return np.log((total + 1) / (sum_neighbourhoods(weight, kernel)[crop] + 1))

    scores = [fine.compute_score(coarse.log_ratio) for coarse, fine in pairwise(estimates)]
    features += [np.arcsinh(coarse[crop] * fine[crop]) for coarse, fine in pairwise(scores)]
    weights = [is_valid / (1 + np.square(estimate.variance)) for estimate in estimates]
    for score, weight in zip(scores, weights[1:], strict=True):
        power = np.square(score)
        features.append(np.log1p(power[crop]))
        features += [average_power(power, weight, kernel) for kernel in kernels]
    # On an edge itself all scales agree, but the gradient is large.
    for sigma, estimate, weight in zip(SCALES[:-2], estimates, weights, strict=False):
        slopes = [ndimage.correlate1d(estimate.log_ratio, [-0.5, 0, 0.5], axis, mode="nearest") for axis in (0, 1)]
        power = sigma**2 * (np.square(slopes[0]) + np.square(slopes[1])) / estimate.variance
        features += [np.log1p(power[crop]), average_power(power, weight, kernels[-1])]
    return np.array(features, np.float32)

"""The denoised counts that guide the estimator. `Adaptive` fits itself to the image, which a fixed network cannot."""

import numpy as np

from ..._typing import Array
from ..._utils.parallel import Executor
from ...detector.detector import Detector
from ...retrodiction.api import retrodict


def denoise_counts(counts: Array, exposure: Array, dark: Array, executor: Executor) -> Array:
    """Return the posterior mean of the expected counts, and zero where `exposure` is zero. Arrays are (Z, Y, X).

    Censored counts are taken as exact.
    """
    result = np.zeros(counts.shape)
    if not counts.any():
        return result + dark
    bounds = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(exposure))
    counts, exposure, dark = counts[bounds], exposure[bounds], dark[bounds]
    is_observed = exposure > 0
    detector = Detector(
        efficiency=_reduce_to_scalar(np.where(is_observed, exposure, 1)),
        dark=_reduce_to_scalar(np.where(is_observed, dark, dark.max())),
        saturation=2 * float(counts.max()),
        trust=True,
    )
    posterior = retrodict(np.where(is_observed, counts, np.nan), detector=detector, axes="ZYX")
    result[bounds] = np.where(is_observed, exposure * posterior.as_eager(executor).mean() + dark, 0)
    return result


def _reduce_to_scalar(values: Array) -> Array | float:
    """Return a uniform map as its value, for which `Adaptive` is faster."""
    return values if np.ptp(values) else float(values.flat[0])

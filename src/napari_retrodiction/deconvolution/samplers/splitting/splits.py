"""The negative log posterior as a sum Σ fᵢ(Kᵢx), Eq. (7)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from ...._typing import Array
from ...haar import HALO_SIZE, HaarFrame
from ...priors import PenaltyPrior, TotalVariation, Wavelet
from ...problem import Problem
from .potentials import L1Potential, PoissonPotential, PositivityPotential, Potential, TotalVariationPotential

CONVEX_PRIORS = (TotalVariation, Wavelet)


@dataclass(frozen=True)
class Split:
    """A potential f and its operator K: a convolution of the image, or the identity on a frame's coefficients."""

    potential: Potential
    #: The real FFT of the convolution's kernel, or None for the identity.
    transfer_function: Array | None = None
    on_coefficients: bool = False


class Splitting:
    """A list of splits. The unknown is the image or, with a `frame` W, the coefficients β of the image Wβ."""

    def __init__(self, splits: Sequence[Split], shape: tuple[int, ...], frame: HaarFrame | None = None) -> None:
        self.splits = splits
        self._shape = shape
        self._frame = frame
        image_splits = [split for split in splits if not split.on_coefficients]
        self._coefficient_split_count = len(splits) - len(image_splits)
        #: The spectrum of ΣKᵢᵀKᵢ over the splits that act on the image.
        self._gram_spectrum = sum(
            1.0 if split.transfer_function is None else abs(split.transfer_function) ** 2 for split in image_splits
        )

    @classmethod
    def from_prior(cls, problem: Problem, prior: PenaltyPrior, warm_start: bool = False) -> "Splitting":
        """Return the three splits of Section 4.1: the likelihood, the prior and the positivity constraint."""
        likelihood = Split(PoissonPotential(problem), problem.transfer_function)
        positivity = Split(PositivityPotential(problem))
        tau = prior.get_scaled_tau(problem)
        if isinstance(prior, Wavelet):
            frame = HaarFrame(problem.make_grid(HALO_SIZE))
            return cls([likelihood, Split(L1Potential(tau), on_coefficients=True), positivity], problem.shape, frame)
        return cls([likelihood, Split(TotalVariationPotential(problem, tau, warm_start)), positivity], problem.shape)

    def to_unknown(self, image: Array) -> Array:
        return self._frame.compute_coefficients(image) if self._frame else image

    def to_image(self, unknown: Array) -> Array:
        return self._frame.compute_image(unknown) if self._frame else unknown

    def _convolve_image(self, image: Array, transfer_function: Array | None) -> Array:
        return image if transfer_function is None else fft.irfftn(fft.rfftn(image) * transfer_function, self._shape)

    def apply_operators(self, unknown: Array) -> list[Array]:
        """Return Kᵢ·`unknown` for each split."""
        image = self.to_image(unknown)
        return [
            unknown if split.on_coefficients else self._convolve_image(image, split.transfer_function)
            for split in self.splits
        ]

    def solve_least_squares(self, targets: Sequence[Array]) -> Array:
        """Return the unknown x that minimises Σ‖Kᵢx − ``targets[i]``‖², in closed form in the Fourier domain."""
        pairs = list(zip(self.splits, targets, strict=True))
        spectrum = fft.rfftn(
            sum(target for split, target in pairs if split.transfer_function is None and not split.on_coefficients)
        )
        for split, target in pairs:
            if split.transfer_function is not None:
                spectrum += fft.rfftn(target) * split.transfer_function.conj()
        if not self._frame:
            return fft.irfftn(spectrum / self._gram_spectrum, self._shape)
        # By the Woodbury identity and W·Wᵀ = I, x is the mean of the coefficient targets plus Wᵀ of a correction.
        mean_target = np.mean([target for split, target in pairs if split.on_coefficients], 0)
        residual = spectrum - self._gram_spectrum * fft.rfftn(self.to_image(mean_target))
        correction = fft.irfftn(residual / (self._coefficient_split_count + self._gram_spectrum), self._shape)
        return mean_target + self.to_unknown(correction)

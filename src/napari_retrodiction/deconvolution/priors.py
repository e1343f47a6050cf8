"""Priors for deconvolution."""

from dataclasses import dataclass
from typing import Any, ClassVar, TypeGuard

import numpy as np

from ..settings.base import Settings
from ..settings.fields import define_parameter
from .problem import Problem

MIN_TAU = 1e-8
MAX_TAU = 1e6


def _define_tau(help: str) -> Any:
    return define_parameter(
        None,
        "Strength τ",
        f"{help} Larger values smooth more.",
        at_least=MIN_TAU,
        at_most=MAX_TAU,
        special_values={"from the data": None},
    )


@dataclass(frozen=True)
class Prior(Settings):
    """A prior for the unblurred intensity λ."""


@dataclass(frozen=True)
class Learned(Prior, tag="Learned"):
    """A prior that adapts to the scene: stiff where it is smooth, and loose at points and edges. Nothing needs setting.

    A small network, trained on simulated images only, estimates λ and its local error from the counts and the PSF. They
    set a Gaussian Markov random field on √λ, which `Langevin` samples with the exact PSF and likelihood.

    Parameters
    ----------
    network : {"v1"}
        The version of the network, which saved results record.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (16, 16))
    >>> nr.deconvolve(counts, nr.GaussianWidth(1)).prior
    Learned(network='v1')
    """

    title = "Learned"
    description = "Adapts to the scene: smooth in the background, and sharp at spots, filaments and edges."

    network: str = define_parameter("v1", "Network", "The version of the network.", choices=("v1",), advanced=True)


@dataclass(frozen=True)
class PenaltyPrior(Prior):
    """A density exp(−τ·penalty) for the intensity λ ≥ 0. With `tau=None`, cross-validation chooses τ."""

    #: The penalty is homogeneous of this degree in λ.
    degree: ClassVar[float] = 1.0
    tau: float | None = None

    def get_scaled_tau(self, problem: Problem) -> float:
        """Return τ for the unknown x of `problem`."""
        assert self.tau is not None
        return self.tau / problem.efficiency**self.degree

    def compute_stiffness(self, problem: Problem) -> float:
        """Return the equivalent τ for √x, whose shot noise has a standard deviation of ½ at any intensity."""
        mean_level = float(problem.smoothed_image.mean())
        return self.get_scaled_tau(problem) * 2 * self.degree * mean_level ** (self.degree - 0.5)

    def estimate_initial_tau(self, problem: Problem) -> float:
        """Return the start of the search for τ, which is inversely proportional to the smoothed image's gradient."""
        image = (problem.smoothed_image[problem.frame] / problem.efficiency) ** self.degree
        mean_gradients = [np.abs(np.diff(image, axis=axis)).mean() for axis in problem.axes]
        return float(0.4 / (sum(mean_gradients) + 0.02 * image.mean()))


@dataclass(frozen=True)
class Curvature(PenaltyPrior, tag="Curvature"):
    """The penalty τ·Σ‖Hessian of √λ‖ + β·Σ√λ, as a density in √λ, whose shot noise is uniform.

    β is calibrated so that the draws conserve the total count.

    Parameters
    ----------
    tau : float, optional
        τ. Larger values smooth more. By default, cross-validation on held-out photons chooses it.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (16, 16))
    >>> nr.deconvolve(counts, nr.GaussianWidth(1), nr.Curvature(tau=1)).prior
    Curvature(tau=1.0)
    """

    title = "Curvature"
    description = "Favours smooth shapes and keeps spots and filaments."
    degree = 0.5

    tau: float | None = _define_tau("The penalty on the curvature of √λ.")


@dataclass(frozen=True)
class TotalVariation(PenaltyPrior, tag="TotalVariation"):
    """The penalty τ·Σ‖∇λ‖, isotropic, on forward differences. It is the analysis prior of [1]_.

    Parameters
    ----------
    tau : float, optional
        τ. Larger values smooth more. By default, cross-validation on held-out photons chooses it.

    References
    ----------
    .. [1] M. Vono, N. Dobigeon and P. Chainais, "Bayesian image restoration under Poisson noise and log-concave
           prior", IEEE ICASSP (2019).

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (16, 16))
    >>> nr.deconvolve(counts, nr.GaussianWidth(1), nr.TotalVariation(tau=0.3)).prior
    TotalVariation(tau=0.3)
    """

    title = "Total variation"
    description = "Favours flat patches with sharp edges. It flattens spots and filaments."

    tau: float | None = _define_tau("The penalty on the gradient of λ.")


@dataclass(frozen=True)
class Wavelet(PenaltyPrior, tag="Wavelet"):
    """The penalty τ·‖β‖₁ for λ = Wβ, where W is an undecimated Haar frame. It is the synthesis prior of [1]_.

    Parameters
    ----------
    tau : float, optional
        τ. Larger values smooth more. By default, cross-validation on held-out photons chooses it.

    References
    ----------
    .. [1] M. Vono, N. Dobigeon and P. Chainais, "Bayesian image restoration under Poisson noise and log-concave
           prior", IEEE ICASSP (2019).

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (16, 16))
    >>> nr.deconvolve(counts, nr.GaussianWidth(1), nr.Wavelet(tau=0.3)).prior
    Wavelet(tau=0.3)
    """

    title = "Wavelet"
    description = "Favours images made of few Haar wavelets. It is the slowest."

    tau: float | None = _define_tau("The penalty on the size of the wavelet coefficients.")


PRIORS = (Learned, Curvature, TotalVariation, Wavelet)


def get_tau(prior: Prior) -> float | None:
    """Return the strength τ of `prior`, or None if it is not set or `prior` has none."""
    return prior.tau if isinstance(prior, PenaltyPrior) else None


def needs_tau(prior: Prior) -> TypeGuard[PenaltyPrior]:
    """Return whether `prior` has a τ that cross-validation must choose."""
    return isinstance(prior, PenaltyPrior) and prior.tau is None

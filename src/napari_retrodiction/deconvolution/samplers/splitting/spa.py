"""The split-and-augmented Gibbs sampler, Eqs. (8) to (11) of Vono, Dobigeon and Chainais."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...._typing import Array
from ...._utils.parallel import DEFAULT_EXECUTOR, Executor, Progress, ignore_progress
from ....settings.fields import define_parameter
from ...priors import PenaltyPrior
from ...problem import Problem
from ..base import Chain, Sampler
from .myula import compute_smoothing_scale, take_myula_step
from .potentials import ExactlySampledPotential, Potential
from .splits import CONVEX_PRIORS, Splitting


def _define_scale(label: str, help: str) -> Any:
    return define_parameter(None, label, help, at_least=1e-6, at_most=1e6, special_values={"from the data": None})


@dataclass(frozen=True)
class SPA(Sampler, tag="SPA"):
    """The split-and-augmented Gibbs sampler [1]_. It supports `TotalVariation` and `Wavelet`.

    Each potential fᵢ(Kᵢx) of the posterior has a splitting variable zᵢ ≈ Kᵢx and an auxiliary variable uᵢ.

    Parameters
    ----------
    rho : float, optional
        ρ of Eq. (8), in counts. Smaller values are closer to the exact posterior, and mix more slowly. The default
        follows τ and the shot noise.
    alpha : float, optional
        α of Eq. (8), in counts. The default is a tenth of `rho`.
    exact : bool
        Draw the zᵢ of the likelihood and of the positivity constraint exactly. Otherwise each zᵢ takes one P-MYULA
        step, as in the paper.
    chains, iterations, burn_in : int, optional
        As for `Langevin`.

    References
    ----------
    .. [1] M. Vono, N. Dobigeon and P. Chainais, "Bayesian image restoration under Poisson noise and log-concave
           prior", IEEE ICASSP (2019).

    Examples
    --------
    >>> nr.SPA(rho=1, alpha=1, exact=False, iterations=4000).rho
    1.0
    """

    title = "SPA"
    description = "The paper's split-and-augmented Gibbs sampler. It is approximate, and far slower than Langevin."
    priors = CONVEX_PRIORS
    max_iterations = 40_000

    rho: float | None = _define_scale(
        "Coupling ρ", "The spread of the splitting variables, in counts. Larger is faster and less exact."
    )
    alpha: float | None = _define_scale("Slack α", "The spread of the auxiliary variables, in counts.")
    exact: bool = define_parameter(
        True,
        "Exact draws",
        "Draw two of the three splitting variables exactly. The paper does not.",
        choices=(False, True),
        advanced=True,
    )

    def create_chains(
        self,
        problem: Problem,
        prior: PenaltyPrior,
        generators: Sequence[np.random.Generator],
        executor: Executor = DEFAULT_EXECUTOR,
        progress: Progress = ignore_progress,
    ) -> list[Chain]:
        rho = self.rho or compute_smoothing_scale(problem, prior)
        alpha = self.alpha or 0.1 * rho
        return [
            SpaChain(Splitting.from_prior(problem, prior), problem.initial_image, rho, alpha, self.exact, rng)
            for rng in generators
        ]


class SpaChain:
    def __init__(
        self, splitting: Splitting, image: Array, rho: float, alpha: float, exact: bool, rng: np.random.Generator
    ) -> None:
        self._splitting = splitting
        self._rho = rho
        self._alpha = alpha
        self._exact = exact
        self._rng = rng
        self._x = splitting.to_unknown(image)
        self._z = splitting.apply_operators(self._x)
        self._u = [np.zeros_like(z) for z in self._z]
        self.autocorrelation_time = 5 + float(np.quantile(image, 0.95)) / (rho**2 + alpha**2)

    def _draw_splitting_variable(self, potential: Potential, z: Array, centre: Array) -> Array:
        """Return the next `z`, Eq. (9), where `centre` is Kᵢx + uᵢ."""
        variance = self._rho**2
        if self._exact and isinstance(potential, ExactlySampledPotential):
            return potential.draw_sample(centre, variance, self._rng)
        prox = potential.compute_prox(z, variance)
        return take_myula_step(z, (z - centre) / variance, prox, variance, variance / 4, self._rng)

    def advance(self, iteration_count: int) -> None:
        rho = self._rho
        splitting = self._splitting
        shrinkage = self._alpha**2 / (self._alpha**2 + rho**2)
        for _ in range(iteration_count):
            targets = []
            for i, image in enumerate(splitting.apply_operators(self._x)):
                z = self._draw_splitting_variable(splitting.splits[i].potential, self._z[i], image + self._u[i])
                u = shrinkage * (z - image) + rho * np.sqrt(shrinkage) * self._rng.standard_normal(z.shape)  # Eq. (10)
                self._z[i] = z
                self._u[i] = u
                targets.append(z - u + rho * self._rng.standard_normal(z.shape))
            self._x = splitting.solve_least_squares(targets)  # Eq. (11), by perturbation-optimisation

    def get_image(self) -> Array:
        return np.maximum(self._splitting.to_image(self._x), 0)

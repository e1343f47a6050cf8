"""P-MYULA, the proximal Moreau–Yosida unadjusted Langevin algorithm, on Anscombe-transformed counts: Section 4.2."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...._typing import Array
from ...._utils.parallel import DEFAULT_EXECUTOR, Executor, Progress, ignore_progress
from ....settings.fields import define_parameter
from ...priors import PenaltyPrior
from ...problem import Problem
from ..base import Chain, Sampler
from .splits import CONVEX_PRIORS, Splitting

_DOUGLAS_RACHFORD_ITERATIONS = 5
_ANSCOMBE_OFFSET = 3 / 8


def take_myula_step(
    x: Array, gradient: Array, prox: Array, smoothing: float, step: float, rng: np.random.Generator
) -> Array:
    """Return the next `x`, given the smooth term's `gradient` and the non-smooth term's proximal map `prox` at `x`."""
    return x - step * (gradient + (x - prox) / smoothing) + np.sqrt(2 * step) * rng.standard_normal(x.shape)


def compute_smoothing_scale(problem: Problem, prior: PenaltyPrior) -> float:
    """Return a scale in counts that is small relative to both 1/τ and the shot noise of the dark pixels."""
    dark_level = np.quantile(problem.smoothed_image[problem.frame], 0.1)
    return float(min(0.3 / prior.get_scaled_tau(problem), 0.5 * np.sqrt(dark_level + 0.5)))


@dataclass(frozen=True)
class MYULA(Sampler, tag="MYULA"):
    """Overdamped proximal Langevin dynamics, the baseline of [1]_. It supports `TotalVariation` and `Wavelet`.

    The Anscombe transform makes the likelihood smooth, but biases pixels of a few counts.

    Parameters
    ----------
    smoothing : float, optional
        λ of the Moreau–Yosida envelope, in counts squared. The default follows τ and the shot noise.
    step : float, optional
        γ, in counts squared. It must be below twice `smoothing`. The default is a quarter of `smoothing`.
    chains, iterations, burn_in : int, optional
        As for `Langevin`.

    References
    ----------
    .. [1] M. Vono, N. Dobigeon and P. Chainais, "Bayesian image restoration under Poisson noise and log-concave
           prior", IEEE ICASSP (2019).

    Examples
    --------
    >>> nr.MYULA(smoothing=1, step=0.25, iterations=6000).step
    0.25
    """

    title = "P-MYULA"
    description = "The paper's comparison. It is slow, and biased below a few counts a pixel."
    priors = CONVEX_PRIORS
    max_iterations = 60_000

    smoothing: float | None = define_parameter(
        None,
        "Smoothing λ",
        "How much the prior is smoothed.",
        at_least=1e-12,
        special_values={"from the data": None},
    )
    step: float | None = define_parameter(
        None,
        "Step γ",
        "Larger is faster and less exact.",
        at_least=1e-12,
        special_values={"λ/4": None},
        initial_value=0.25,
    )

    def create_chains(
        self,
        problem: Problem,
        prior: PenaltyPrior,
        generators: Sequence[np.random.Generator],
        executor: Executor = DEFAULT_EXECUTOR,
        progress: Progress = ignore_progress,
    ) -> list[Chain]:
        smoothing = self.smoothing or 2 * compute_smoothing_scale(problem, prior) ** 2
        step = self.step or smoothing / 4
        if step >= 2 * smoothing:
            raise ValueError(f"step (Step γ) must be below 2 × smoothing = {2 * smoothing:.3g}, got {step:g}.")
        return [MyulaChain(problem, Splitting.from_prior(problem, prior), smoothing, step, rng) for rng in generators]


class MyulaChain:
    def __init__(
        self, problem: Problem, splitting: Splitting, smoothing: float, step: float, rng: np.random.Generator
    ) -> None:
        self._problem = problem
        self._splitting = splitting
        self._smoothing = smoothing
        self._step = step
        self._rng = rng
        self._x = splitting.to_unknown(problem.initial_image)
        self.autocorrelation_time = 5 + float(np.quantile(problem.initial_image, 0.95)) / step

    def _compute_prox(self, x: Array) -> Array:
        """Return the proximal map of the prior plus the positivity constraint."""
        splitting = self._splitting
        weight = self._smoothing
        _, prior, positivity = splitting.splits
        if not prior.on_coefficients:
            return positivity.potential.compute_prox(prior.potential.compute_prox(x, weight), weight)
        state = x  # Douglas–Rachford splitting, with ‖· − x‖² included in the prior's term
        for _ in range(_DOUGLAS_RACHFORD_ITERATIONS):
            shrunk = prior.potential.compute_prox((state + x) / 2, weight / 2)
            reflected = 2 * shrunk - state
            image = splitting.to_image(reflected)
            feasible = reflected + splitting.to_unknown(positivity.potential.compute_prox(image, weight) - image)
            state = state + feasible - shrunk
        return feasible

    def advance(self, iteration_count: int) -> None:
        problem = self._problem
        for _ in range(iteration_count):
            # The data term is ½‖2√(counts + 3/8) − 2√(expected + 3/8)‖².
            expected = problem.predict_counts(self._splitting.to_image(self._x))
            root_counts = np.sqrt(problem.impute_counts(expected) + _ANSCOMBE_OFFSET)
            derivative = 2 * problem.exposure * (1 - root_counts / np.sqrt(expected + _ANSCOMBE_OFFSET))
            gradient = self._splitting.to_unknown(problem.apply_blur(derivative, adjoint=True))
            prox = self._compute_prox(self._x)
            self._x = take_myula_step(self._x, gradient, prox, self._smoothing, self._step, self._rng)

    def get_image(self) -> Array:
        return np.maximum(self._splitting.to_image(self._x), 0)

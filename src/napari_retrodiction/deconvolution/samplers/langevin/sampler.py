"""The Langevin sampler and its chains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...._numerics.simd import LANE_COUNT
from ...._typing import Array
from ...._utils.parallel import DEFAULT_EXECUTOR, Executor, Progress, ignore_progress
from ....settings.fields import define_parameter
from ...haar import HaarFrame
from ...priors import PRIORS, Curvature, Prior
from ...problem import Problem
from ..base import Chain, Sampler
from .kernels import IMAGE, LINEAR, MAX_DUAL_COUNT, TOTAL_VARIATION, WAVELET, Dynamics, advance_chain
from .tuning import Tuning, tune_dynamics

_BETA_UPDATE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class Langevin(Sampler, tag="Langevin"):
    """Kinetic Langevin dynamics on the posterior itself, with the BAOAB integrator [1]_. It supports every prior.

    Parameters
    ----------
    chains : int, optional
        The number of independent chains. The default is the number of CPU cores, clipped to [4, 8].
    iterations : int, optional
        The iterations of each chain, including `burn_in`. By default the chains run until they converge.
    burn_in : int, optional
        The initial iterations to discard. The default is 12 estimated autocorrelation times.
    step_scale : float
        A factor in (0, 1] on the step sizes. The discretisation error falls with it, and the run time rises.

    References
    ----------
    .. [1] B. Leimkuhler and C. Matthews, "Rational construction of stochastic numerical methods for molecular
           sampling", Appl. Math. Res. Express 2013, 34 (2013).

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (16, 16))
    >>> len(nr.deconvolve(counts, nr.GaussianWidth(1), nr.Curvature(1), nr.Langevin(chains=2)).draws)
    2
    """

    title = "Langevin"
    description = "Fast, close to exact, and takes every prior."
    priors = PRIORS
    max_iterations = 200_000

    step_scale: float = define_parameter(
        1.0,
        "Step scale",
        "Smaller steps are closer to exact, and slower in proportion.",
        at_least=0.01,
        at_most=1,
        advanced=True,
    )

    def create_chains(
        self,
        problem: Problem,
        prior: Prior,
        generators: Sequence[np.random.Generator],
        executor: Executor = DEFAULT_EXECUTOR,
        progress: Progress = ignore_progress,
    ) -> list[Chain]:
        tuning = tune_dynamics(problem, prior, self.step_scale, executor, progress)
        dynamics = tuning.make_dynamics(problem)
        chains = [LangevinChain(problem, dynamics, tuning, rng) for rng in generators]
        if isinstance(prior, Curvature):
            chains[0].calibrate_beta(prior.get_scaled_tau(problem))
        return list(chains)


class LangevinChain:
    def __init__(self, problem: Problem, dynamics: Dynamics, tuning: Tuning, rng: np.random.Generator) -> None:
        self._problem = problem
        self.dynamics = dynamics
        self.autocorrelation_time = tuning.autocorrelation_time
        grid = dynamics.grid
        image = tuning.draw_initial_image(problem, rng)
        if dynamics.prior_kind == WAVELET:
            self._frame = HaarFrame(grid)
            self._positions = grid.make_buffers(*self._frame.compute_coefficients(image))
            scratch_count = IMAGE + len(self._positions)
        else:
            self._positions = grid.make_buffers(image if dynamics.prior_kind == TOTAL_VARIATION else np.sqrt(image))
            scratch_count = IMAGE + 1 + MAX_DUAL_COUNT
        self._momenta = grid.make_buffers(empty_count=len(self._positions))
        self._scratch = grid.make_buffers(empty_count=scratch_count)
        self._random_words = rng.integers(1, 2**32, 4 * LANE_COUNT, np.uint32)

    def advance(self, iteration_count: int) -> None:
        advance_chain(self.dynamics, self._positions, self._momenta, self._scratch, self._random_words, iteration_count)

    def get_image(self) -> Array:
        positions = self.dynamics.grid.get_view(self._positions)
        if self.dynamics.prior_kind == WAVELET:
            return np.maximum(self._frame.compute_image(positions), 0)
        return positions[0] if self.dynamics.prior_kind == TOTAL_VARIATION else np.square(positions[0])

    def calibrate_beta(self, tau: float) -> None:
        """Set the β of `Curvature` in the shared dynamics, so that draws conserve the problem's flux.

        This is stochastic approximation with Newton's gain: the derivative of a pixel's x by β is about −√x/2.
        """
        problem = self._problem
        sensitivity = problem.sensitivity
        linear = self.dynamics.grid.get_view(self.dynamics.fields[LINEAR])
        margin_term = linear.copy()
        # β does not apply far from any observed pixel, nor at saturated ones, which it would pull to their lower bound.
        beta_weight = np.minimum(sensitivity / 0.02, 1) * ~problem.is_censored
        max_beta = 3 * tau + 1
        beta = 0.0
        for update_index in range(_BETA_UPDATE_COUNT):
            self.advance(int(2 * self.autocorrelation_time))
            image = self.get_image()
            slope = 0.5 * np.vdot(sensitivity, np.sqrt(image)) + 1e-9
            excess_flux = np.vdot(sensitivity, image) - problem.flux
            if problem.is_censored.any():
                excess_flux -= np.sum(problem.impute_counts(problem.predict_counts(image)) - problem.counts)
            beta = float(np.clip(beta + excess_flux / slope / max(1.5, update_index - 6), 0, max_beta))
            linear[...] = margin_term + beta * beta_weight

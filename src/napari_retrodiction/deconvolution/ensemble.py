"""The Markov chains of one plane, volume or tile, run to convergence in bounded memory."""

import math
import time

import numpy as np

from .._typing import Array
from .._utils.parallel import Executor, Progress, ignore_progress
from ..posterior.distributions.sampled import SampledDistributions
from .diagnostics import Convergence
from .priors import Prior
from .problem import Problem
from .samplers.base import Sampler

#: The range of the number of stored draws, over all chains. Large images store the fewest.
MIN_DRAW_COUNT = 720
MAX_DRAW_COUNT = 4096
#: The number of draws, over all chains, at the first convergence check.
_FIRST_CHECK_DRAW_COUNT = 512
#: The default burn-in and the initial thinning, in autocorrelation times.
_BURN_IN_FACTOR = 12
_THINNING_FACTOR = 0.5
_PROGRESS_INTERVAL_SECONDS = 0.2


def get_draw_capacity(pixel_count: int) -> int:
    """Return the number of float32 draws that fit in 1 GiB, clipped to [`MIN_DRAW_COUNT`, `MAX_DRAW_COUNT`]."""
    return int(np.clip(2**28 // pixel_count, MIN_DRAW_COUNT, MAX_DRAW_COUNT))


class ChainEnsemble:
    """Stores every `thinning`-th iteration. When the buffer is full, it drops every other draw and doubles `thinning`.

    `convergence` is None until the run has ended.
    """

    def __init__(
        self,
        problem: Problem,
        prior: Prior,
        sampler: Sampler,
        rng: np.random.Generator,
        draw_capacity: int,
        executor: Executor,
        progress: Progress = ignore_progress,
    ) -> None:
        self.problem = problem
        self.prior = prior
        self.chains = sampler.create_chains(problem, prior, rng.spawn(sampler.chain_count), executor, progress)
        self.shape = problem.counts[problem.frame].shape
        self.draw_count = 0
        self.iteration_count = 0
        self.convergence: Convergence | None = None
        chain_count = len(self.chains)
        self._chain_capacity = max(draw_capacity // chain_count // 2 * 2, 16)
        self._draws = np.empty((chain_count, self._chain_capacity, *self.shape), np.float32)
        self._trace = np.empty((chain_count, self._chain_capacity))
        self._max_iterations = sampler.iterations or sampler.max_iterations + (sampler.burn_in or 0)
        self._stop_on_convergence = sampler.iterations is None

        autocorrelation_time = self.chains[0].autocorrelation_time
        default_burn_in = min(int(_BURN_IN_FACTOR * autocorrelation_time), self._max_iterations // 4)
        self.burn_in = default_burn_in if sampler.burn_in is None else sampler.burn_in
        max_thinning = (self._max_iterations - self.burn_in) / self._chain_capacity
        if self._stop_on_convergence:
            self.thinning = max(int(min(_THINNING_FACTOR * autocorrelation_time, max_thinning)), 1)
        else:
            self.thinning = math.ceil(max_thinning)
        first_check_draw_count = min(max(_FIRST_CHECK_DRAW_COUNT // chain_count, 100), self._chain_capacity)
        #: In iterations after the burn-in.
        self._next_check = first_check_draw_count * self.thinning

    @property
    def draws(self) -> Array:
        """The stored draws of λ, as (chain, draw, Z, Y, X)."""
        return self._draws[:, : self.draw_count]

    @property
    def trace(self) -> Array:
        """The mean intensity of each stored draw, as (chain, draw)."""
        return self._trace[:, : self.draw_count]

    def get_distributions(self, slices: tuple[slice, ...]) -> SampledDistributions:
        """Return the distributions in `slices` of the frame. The run must have ended."""
        assert self.convergence
        return SampledDistributions(self.draws[:, :, *slices], self.convergence.effective_size[slices])

    def get_current_image(self, chain_index: int = 0) -> Array:
        """Return the current λ of one chain."""
        return self.chains[chain_index].get_image()[self.problem.frame] / np.float32(self.problem.efficiency)

    def extend(self) -> None:
        """Double the iteration limit. `run_chains` then continues until convergence or that limit."""
        self._max_iterations *= 2
        self._stop_on_convergence = True
        self._next_check = math.ceil(1.25 * (self.iteration_count - self.burn_in))
        self.convergence = None

    def run_chains(self, progress: Progress, executor: Executor) -> None:
        """Run until convergence or the iteration limit. If `progress` raises, a later call continues the run."""
        batch_size = 1
        while self.convergence is None:
            start_time = time.perf_counter()
            target_iteration = self._max_iterations
            if self._stop_on_convergence:
                target_iteration = min(self.burn_in + self._next_check, target_iteration)
            self._advance_chains(min(batch_size, target_iteration - self.iteration_count), executor)
            seconds = time.perf_counter() - start_time
            batch_size = int(np.clip(batch_size * _PROGRESS_INTERVAL_SECONDS / seconds, 1, 30 * batch_size))
            if self.iteration_count >= target_iteration:
                self._check_convergence(executor)
            executor.check_cancelled()
            progress(self._estimate_progress())

    def _estimate_progress(self) -> float:
        expected_count = self.burn_in + 1.3 * self._next_check if self._stop_on_convergence else self._max_iterations
        return min(self.iteration_count / expected_count, 1)

    def _thin_draws(self) -> None:
        self.draw_count //= 2
        self.thinning *= 2
        for index in range(self.draw_count):  # one draw at a time, so that no temporary copy is allocated
            self._draws[:, index] = self._draws[:, 2 * index + 1]
            self._trace[:, index] = self._trace[:, 2 * index + 1]

    def _advance_chains(self, iteration_count: int, executor: Executor) -> None:
        if self.draw_count == self._chain_capacity:
            self._thin_draws()
        stop = min(self.iteration_count + iteration_count, self.burn_in + self._chain_capacity * self.thinning)
        stored_iterations = range(self.burn_in + (self.draw_count + 1) * self.thinning, stop + 1, self.thinning)

        def advance_chain(chain_index: int) -> None:
            chain = self.chains[chain_index]
            current_iteration = self.iteration_count
            for draw_index, iteration in enumerate(stored_iterations, self.draw_count):
                chain.advance(iteration - current_iteration)
                current_iteration = iteration
                draw = self._draws[chain_index, draw_index]
                draw[...] = self.get_current_image(chain_index)
                self._trace[chain_index, draw_index] = draw.mean()
            chain.advance(stop - current_iteration)

        # Cancellation between two chains would leave them at different iterations, so this executor has no check.
        Executor(executor.thread_count).map(advance_chain, range(len(self.chains)))
        self.draw_count += len(stored_iterations)
        self.iteration_count = stop

    def _check_convergence(self, executor: Executor) -> None:
        """Test a sample of the pixels, then all pixels if the sample passes. On failure, schedule the next check."""
        is_last_check = self.iteration_count >= self._max_iterations
        stride = 1 if is_last_check else 1 + 2 * (math.prod(self.shape) // 8192)
        convergence = Convergence.from_draws(self.draws, stride, executor)
        if convergence.converged and stride > 1:
            convergence = Convergence.from_draws(self.draws, 1, executor)
        if convergence.converged or is_last_check:
            self.convergence = convergence
        else:
            self._next_check = int(self._next_check * np.clip(1.05 / max(convergence.completeness, 1e-3), 1.12, 2))

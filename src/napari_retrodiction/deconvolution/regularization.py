"""The choice of τ and the comparison of priors, by two-fold cross-validation on a binomial split of the photons."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, special

from .._typing import Array
from .._utils.parallel import Progress, ignore_progress, scale_progress
from ..counts.sampling import SAMPLE_PIXEL_COUNT, sample_chunks
from ..counts.spatial_view import SpatialView
from ..data.box import Box
from .priors import MAX_TAU, MIN_TAU, PenaltyPrior, Prior
from .problem import Problem
from .samplers.langevin.sampler import Langevin

#: A larger image is represented by its most detailed crop of about this many pixels.
_MAX_PIXEL_COUNT = 2**17
#: The ratio between consecutive values of τ in the search.
_TAU_STEP_FACTOR = 1.6
_MAX_TRIAL_COUNT = 14
#: The search has a maximum stiffness: a featureless image favours any larger one, which costs time in proportion.
#: A bright image has a small relative error anyway, so the maximum is interpolated in log₁₀ of the mean count.
_LOG_LEVELS = (0.0, 1.0, 3.0)
_MAX_STIFFNESSES = (60.0, 12.0, 5.0)
#: The initial estimate is far too stiff for a few sources on an empty field.
_MAX_INITIAL_STIFFNESS = 2.0
_REMAINING_PROGRESS_FACTOR = 0.75
#: The length of a trial's chain, in autocorrelation times.
_BURN_IN_DRAW_COUNT = 6
_DRAW_COUNT = 48
#: If two errors differ by less than this, the smaller τ is chosen.
_ERROR_TOLERANCE = 2e-4
#: A stiffness far above the shot noise biases bright features beyond their intervals, and one far below it admits noise
#: at frequencies that the PSF suppresses. So the best predictor's stiffness is shrunk towards this target.
_TARGET_STIFFNESS = 0.42
_SHRINKAGE_EXPONENT = 0.3
_MAX_TAU_INCREASE = 1.25


def find_detailed_crop(view: SpatialView, psf: Array, max_pixel_count: int) -> Box:
    """Return the box of at most about `max_pixel_count` pixels with the most band-pass power."""
    search_box = view.box
    if search_box.size > SAMPLE_PIXEL_COUNT:
        chunk_boxes = [box for _, box in sample_chunks([view])]
        brightest_box = max(chunk_boxes, key=lambda box: np.nansum(view.read_counts(box)))
        search_box = brightest_box.pad(psf.shape) & view.box
    shape = np.array(search_box.shape)
    min_shape = 2 * np.array(psf.shape) + 8
    while shape.prod() > max_pixel_count and (shape / min_shape).max() > 1.25:
        shape[(shape / min_shape).argmax()] *= 0.8
    if (shape == search_box.shape).all():
        return search_box
    smoothed = ndimage.uniform_filter(view.read_observations(search_box, np.float32).counts, (1, 3, 3))
    power = ndimage.uniform_filter(np.square(smoothed - ndimage.uniform_filter(smoothed, (1, 15, 15))), shape)
    valid_power = power[tuple(map(slice, shape // 2, shape // 2 + power.shape - shape + 1))]
    start = np.add(search_box.start, np.unravel_index(valid_power.argmax(), valid_power.shape))
    return Box(tuple(start.tolist()), tuple((start + shape).tolist()))


def _replace_tau(prior: PenaltyPrior, tau: float) -> PenaltyPrior:
    """Return `prior` with `tau` clipped to its valid range and rounded to three significant digits."""
    return replace(prior, tau=float(f"{np.clip(tau, MIN_TAU, MAX_TAU):.3g}"))


@dataclass(frozen=True)
class ValidationScore:
    #: The squared error, which bright pixels dominate, plus the deviance, which weights all pixels equally. Each is
    #: normalised by its value under shot noise alone.
    error: float
    #: The log likelihood of each pixel's held-out counts, up to a constant that is the same for all priors.
    log_likelihoods: Array


class TwoFoldCrossValidator:
    """One binomial split of the counts of `view`. Each fold is deconvolved, and scored on the other."""

    def __init__(self, view: SpatialView, psf: Array, boundary: str, rng: np.random.Generator) -> None:
        self._problem = Problem.from_view(view, find_detailed_crop(view, psf, _MAX_PIXEL_COUNT), psf, boundary)
        self._executor = view.executor
        self._folds = self._problem.split_photons(rng)
        self._seed = int(rng.integers(2**63))

    def _score_fold(self, prior: Prior, fold_index: int, progress: Progress) -> tuple[float, Array]:
        """Return the summed squared error and the log likelihoods of the other fold's counts."""
        problem = self._folds[fold_index]
        held_out = self._folds[1 - fold_index].counts
        rng = np.random.default_rng([self._seed, fold_index])
        (chain,) = Langevin().create_chains(problem, prior, [rng], replace(self._executor, thread_count=1))
        sums = np.zeros((2, *problem.shape))
        for draw_index in range(-_BURN_IN_DRAW_COUNT, _DRAW_COUNT):
            self._executor.check_cancelled()
            progress((draw_index + _BURN_IN_DRAW_COUNT) / (_BURN_IN_DRAW_COUNT + _DRAW_COUNT))
            chain.advance(int(chain.autocorrelation_time))
            if draw_index >= 0:
                sums[2 * draw_index // _DRAW_COUNT] += chain.get_image()
        # The two halves of the chain have independent Monte Carlo errors, so both scores can be corrected for them.
        first, second = (problem.predict_counts(total * (2 / _DRAW_COUNT)) + 1e-9 for total in sums)
        mean = (first + second) / 2
        log_likelihoods = special.xlogy(held_out, mean) - mean + held_out * np.square((first - second) / mean) / 8
        return float(((held_out - first) * (held_out - second)).sum()), log_likelihoods[problem.exposure > 0]

    def score_prior(self, prior: Prior, progress: Progress = ignore_progress) -> ValidationScore:
        callbacks = progress, ignore_progress
        results = self._executor.map(lambda index: self._score_fold(prior, index, callbacks[index]), (0, 1))
        squared_errors, fold_log_likelihoods = zip(*results, strict=True)
        log_likelihoods = np.sum(fold_log_likelihoods, 0)
        squared_error = sum(squared_errors) / max(sum(fold.counts.sum() for fold in self._folds), 1)
        return ValidationScore(squared_error - log_likelihoods.sum() / max(len(log_likelihoods), 1), log_likelihoods)

    def find_best_predictor(self, prior: PenaltyPrior, progress: Progress = ignore_progress) -> PenaltyPrior:
        """Return `prior` with the τ of least error, by a search on a geometric grid and parabolic interpolation."""
        unit_stiffness = replace(prior, tau=1).compute_stiffness(self._problem)
        initial_tau = min(prior.estimate_initial_tau(self._problem), _MAX_INITIAL_STIFFNESS / unit_stiffness)
        max_stiffness = np.interp(np.log10(self._problem.smoothed_image.mean()), _LOG_LEVELS, _MAX_STIFFNESSES)
        max_step = int(np.log(max_stiffness / (unit_stiffness * initial_tau)) / np.log(_TAU_STEP_FACTOR))
        errors: dict[int, float] = {}

        def make_candidate(step: float) -> PenaltyPrior:
            return _replace_tau(prior, initial_tau * _TAU_STEP_FACTOR**step)

        def get_error(step: int) -> float:
            if step not in errors:
                # The number of trials is unknown, so each takes a constant fraction of the remaining range.
                start, stop = 1 - _REMAINING_PROGRESS_FACTOR ** np.array([len(errors), len(errors) + 1])
                errors[step] = self.score_prior(make_candidate(step), scale_progress(progress, start, stop)).error
            return errors[step]

        best = 0
        direction = 1 if get_error(1) < get_error(0) - _ERROR_TOLERANCE else -1
        while (
            get_error(best + direction) < get_error(best) - direction * _ERROR_TOLERANCE
            and len(errors) < _MAX_TRIAL_COUNT
        ):
            best += direction
            if best == max_step:
                return make_candidate(best)
        below, centre, above = (get_error(best + step) for step in (-1, 0, 1))
        vertex = 0.5 * (below - above) / max(below + above - 2 * centre, 1e-9)
        return make_candidate(best + np.clip(vertex, -0.5, 0.5))

    def shrink_stiffness(self, predictor: PenaltyPrior) -> PenaltyPrior:
        """Return `predictor` with its τ moved part of the way towards `_TARGET_STIFFNESS`."""
        assert predictor.tau is not None
        factor = (predictor.compute_stiffness(self._problem) / _TARGET_STIFFNESS) ** -_SHRINKAGE_EXPONENT
        return _replace_tau(predictor, min(factor, _MAX_TAU_INCREASE) * predictor.tau)

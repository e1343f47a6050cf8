"""A deconvolution that keeps all its draws in memory."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._typing import Array
from .._utils.cache import ThreadSafeLRUCache
from .._utils.memory import require_memory
from .._utils.parallel import Executor, Progress, ignore_progress, scale_progress
from ..counts.spatial_view import SpatialView
from ..data.axes import Index
from ..data.box import Box
from ..posterior.query import Distributions
from .base import ImageDeconvolution, TileDiagnostics
from .ensemble import ChainEnsemble, get_draw_capacity
from .input import DeconvolutionInput
from .priors import Prior, get_tau
from .samplers.base import Sampler

#: The memory for a pixel's chain states and work arrays, besides its draws.
WORK_BYTES_PER_PIXEL = 600
#: The fraction of a plane's progress that fitting the prior takes.
_SETUP_PROGRESS_FRACTION = 0.5
_MIN_PREVIEW_DRAW_COUNT = 4
_MAX_PREVIEW_DRAW_COUNT = 32


@dataclass(frozen=True)
class SamplerState:
    """A preview of the plane that is being sampled. The maps cover `window` of the counts."""

    stage: str
    window: tuple[slice, ...]
    mean: Array
    std: Array | None
    #: The iteration number of each stored draw.
    iterations: Array
    #: The mean intensity of each stored draw, as (chain, draw).
    trace: Array


class Deconvolution(ImageDeconvolution):
    """The result of `deconvolve` without tiling. Each plane or volume has its own chains and its own fit of the prior.

    It has the methods of `Posterior`, and `draws`, `converged`, `verdict`, `convergence`, `diagnostics`, `prior` and
    `resume`.
    """

    def __init__(self, source: DeconvolutionInput, prior: Prior, sampler: Sampler) -> None:
        super().__init__(source.stack)
        pixel_count = source.stack.box.size
        self._draw_capacity = get_draw_capacity(pixel_count)
        bytes_per_pixel = 4 * self._draw_capacity + WORK_BYTES_PER_PIXEL
        require_memory(pixel_count, bytes_per_pixel, "Crop the image, or pass tiled=True.")
        self.sampler = sampler
        self._input = source
        self._prior = prior
        self._ensembles: dict[Index, ChainEnsemble] = {}
        self._current_index = source.stack.box.plane_index
        self._initial_images: ThreadSafeLRUCache[Array] = ThreadSafeLRUCache(1)

    def get_arguments(self) -> dict[str, Any]:
        return self._input.get_arguments(self._prior, self.sampler) | {"tiled": False}

    def get_findings(self) -> dict[str, Any]:
        return {"tau": [tile.tau for tile in self.diagnostics if tile.tau], "converged": self.converged}

    def get_distributions(self, view: SpatialView, box: Box) -> Distributions:
        return self._ensembles[view.index].get_distributions(box.to_slices(view.box))

    def are_independent(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        return first[:-3] != second[:-3]

    def get_ensemble(self, tile: Box) -> tuple[ChainEnsemble, Box]:
        return self._ensembles[tile.plane_index], tile.spatial

    def get_prior(self, plane_index: Index) -> Prior:
        return self._ensembles[plane_index].prior

    def get_diagnostics(self, box: Box) -> list[TileDiagnostics]:
        return [
            TileDiagnostics.from_ensemble(ensemble, self.layout.to_slices(tile))
            for tile in self.find_tiles(box)
            if (ensemble := self._ensembles.get(tile.plane_index)) and ensemble.convergence
        ]

    def copy_chains(self, box: Box) -> "Deconvolution":
        other = Deconvolution(self._input, self._prior, self.sampler)
        other._ensembles = dict(self._ensembles)
        for index in {tile.plane_index for tile in self.find_tiles(box)} & self._ensembles.keys():
            other._ensembles[index] = copy.deepcopy(self._ensembles[index])
        return other

    def sample(self, progress: Progress | None = None, box: Box | None = None) -> None:
        box = box or self.stack.box
        views = [SpatialView(self.stack, tile.plane_index) for tile in self.find_tiles(box)]
        diagnostics = self.get_diagnostics(box)
        if len(diagnostics) == len(views):
            for view, tile in zip(views, diagnostics, strict=True):
                if not tile.converged:
                    self._ensembles[view.index].extend()
                    self.revision += 1
        executor = Executor(check_cancelled=partial(progress or ignore_progress, 0))
        if not self._ensembles:
            for view in self.stack.get_views(executor):
                self._input.validate_psf(view)
        setup_fraction = 0 if get_tau(self._prior) else _SETUP_PROGRESS_FRACTION
        for position, view in enumerate(views):
            self._current_index = view.index
            plane_progress = scale_progress(progress, position / len(views), (position + 1) / len(views))
            if view.index not in self._ensembles:
                self._ensembles[view.index] = self._make_ensemble(
                    view, scale_progress(plane_progress, 0, setup_fraction)
                )
            self._ensembles[view.index].run_chains(scale_progress(plane_progress, setup_fraction, 1), view.executor)

    def _make_ensemble(self, view: SpatialView, progress: Progress) -> ChainEnsemble:
        """Create the chains of `view`. Either the search for τ or the network of `Learned` reports `progress`."""
        prior = self._input.choose_tau(view, self._prior, progress)
        problem = self._input.make_problem(view)
        rng = self._input.make_generator(view, 1)
        return ChainEnsemble(problem, prior, self.sampler, rng, self._draw_capacity, view.executor, progress)

    def get_state(self) -> SamplerState:
        """Return a preview. Call it from the `progress` callback of `sample`, while the chains are paused."""
        view = SpatialView(self.stack, self._current_index)
        ensemble = self._ensembles.get(view.index)
        box = view.box.with_plane_index(view.index)
        window = self.layout.to_slices(box)

        def to_image_axes(image: Array) -> Array:
            output = np.empty(self.layout.from_canonical_order(box.shape), np.float32)
            self.layout.as_canonical(output)[...] = image
            return output

        empty = np.empty((0, 0))
        if ensemble is None:
            image = self._initial_images.get_or_compute(view.index, lambda: self._compute_initial_image(view))
            return SamplerState("Fitting the prior to the image.", window, to_image_axes(image), None, empty, empty)
        if ensemble.draw_count < _MIN_PREVIEW_DRAW_COUNT:
            stage = f"Burn-in: iteration {ensemble.iteration_count:,}."
            return SamplerState(stage, window, to_image_axes(ensemble.get_current_image()), None, empty, empty)
        draws = ensemble.draws[:, :: 1 + ensemble.draw_count // _MAX_PREVIEW_DRAW_COUNT]
        return SamplerState(
            stage=f"Iteration {ensemble.iteration_count:,}. Converged chains overlap, with no drift.",
            window=window,
            mean=to_image_axes(draws.mean((0, 1))),
            std=to_image_axes(draws.std((0, 1))),
            iterations=ensemble.burn_in + ensemble.thinning * np.arange(1, ensemble.draw_count + 1),
            trace=ensemble.trace.copy(),
        )

    def _compute_initial_image(self, view: SpatialView) -> Array:
        problem = self._input.make_problem(view)
        return problem.initial_image[problem.frame] / problem.efficiency

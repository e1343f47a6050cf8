"""Deconvolution in overlapping tiles, in bounded memory."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

from .._utils.cache import ThreadSafeLRUCache
from .._utils.memory import require_memory
from .._utils.parallel import Progress, ignore_progress, map_in_threads
from ..counts.chunks import EMPTY_CHUNK_SOURCE
from ..counts.spatial_view import SpatialView
from ..data.axes import Index
from ..data.box import Box
from ..posterior.fitted import FittedPosterior
from ..posterior.fitter import Fitter
from ..posterior.query import Distributions
from .base import ImageDeconvolution, TileDiagnostics
from .diagnostics import ConvergenceWarning
from .ensemble import ChainEnsemble
from .input import DeconvolutionInput
from .posterior import WORK_BYTES_PER_PIXEL
from .priors import Prior
from .samplers.base import Sampler

_DRAW_CAPACITY = 1024
#: The largest tile without its halo, in (Z, Y, X).
_MAX_PLANE_TILE_SHAPE = (1, 384, 384)
_MAX_VOLUME_TILE_SHAPE = (40, 96, 96)
#: The halo is the PSF's size plus this many pixels, beyond which the boundary has no visible effect.
_EXTRA_HALO_SIZE = 8


def _choose_tile_shape(source: DeconvolutionInput) -> tuple[int, ...]:
    shape = source.stack.layout.plane_shape
    if source.options.boundary == "periodic":  # opposite edges interact, so the plane cannot be split
        return shape
    max_shape = _MAX_VOLUME_TILE_SHAPE if shape[0] > 1 else _MAX_PLANE_TILE_SHAPE
    return tuple(math.ceil(size / math.ceil(size / limit)) for size, limit in zip(shape, max_shape, strict=True))


def _describe_failure(diagnostics: TileDiagnostics) -> str:
    return f"The tile at {diagnostics.start}: {diagnostics.verdict}"


@dataclass(frozen=True, eq=False)
class _TileSampler:
    """The `Estimator` of a tiled deconvolution. It holds no counts, so that dask tasks can carry it."""

    source: DeconvolutionInput
    prior: Prior
    sampler: Sampler
    #: How often a tile that has not converged doubles its iteration limit.
    extension_count: int = 0
    #: The outcomes of the tiles that were sampled in this process or imported, by their bounds in (…, Z, Y, X).
    diagnostics: dict[Box, TileDiagnostics] = field(default_factory=dict)
    ensembles: ThreadSafeLRUCache[ChainEnsemble] = field(default_factory=lambda: ThreadSafeLRUCache(1))
    frame_radius: int = 0

    def get_halo_size(self, view: SpatialView) -> tuple[int, ...]:
        return tuple(size + _EXTRA_HALO_SIZE for size in self.source.psf.shape)

    def fit(self, views: Sequence[SpatialView]) -> "_TiledFit":
        self.source.validate_psf(views[0])
        return _TiledFit(self, self.source.choose_tau(views[0], self.prior))


@dataclass(frozen=True)
class _TiledFit:
    """One plane's τ, which all its tiles share."""

    estimator: _TileSampler
    prior: Prior

    def get_distributions(self, view: SpatialView, box: Box) -> Distributions:
        tile = box.align_to_grid(_choose_tile_shape(self.estimator.source)) & view.box
        ensemble, bounds = self.get_ensemble(view, tile)
        diagnostics = self.estimator.diagnostics[tile.with_plane_index(view.index)]
        if not diagnostics.converged:
            warnings.warn(_describe_failure(diagnostics), ConvergenceWarning, stacklevel=2)
        return ensemble.get_distributions(box.to_slices(bounds))

    def get_ensemble(self, view: SpatialView, tile: Box) -> tuple[ChainEnsemble, Box]:
        """Return the finished chains of `tile` and their bounds, and record their diagnostics."""
        estimator = self.estimator
        bounds = tile.pad(estimator.get_halo_size(view)) & view.box
        key = view.index, bounds, estimator.extension_count
        ensemble = estimator.ensembles.get_or_compute(key, lambda: self._sample(view, bounds))
        box = tile.with_plane_index(view.index)
        estimator.diagnostics[box] = TileDiagnostics.from_ensemble(ensemble, view.stack.layout.to_slices(box))
        return ensemble, bounds

    def _sample(self, view: SpatialView, bounds: Box) -> ChainEnsemble:
        source = self.estimator.source
        bytes_per_pixel = 4 * _DRAW_CAPACITY + WORK_BYTES_PER_PIXEL
        require_memory(bounds.size, bytes_per_pixel, "Use the open boundary, or a smaller PSF.")
        problem = source.make_problem(view, bounds)
        rng = source.make_generator(view, 2, *bounds.start)
        ensemble = ChainEnsemble(problem, self.prior, self.estimator.sampler, rng, _DRAW_CAPACITY, view.executor)
        for extension_index in range(1 + self.estimator.extension_count):
            if extension_index:
                ensemble.extend()
            ensemble.run_chains(ignore_progress, view.executor)
            if ensemble.convergence and ensemble.convergence.converged:
                break
        return ensemble


class TiledDeconvolution(FittedPosterior, ImageDeconvolution):
    """The result of `deconvolve` with tiling. It keeps diagnostics but no draws, so each map request samples again.

    It has the methods of `Posterior`, and `converged`, `verdict`, `convergence`, `diagnostics`, `prior` and `resume`.
    Sampling is deterministic, so all requests agree. `converged`, `verdict` and `diagnostics` sample only the tiles
    that no earlier request did.
    """

    def __init__(self, source: DeconvolutionInput, prior: Prior, sampler: Sampler) -> None:
        stack = source.stack
        self._estimator = _TileSampler(
            replace(source, stack=stack.with_chunk_source(EMPTY_CHUNK_SOURCE)), prior, sampler
        )
        super().__init__(Fitter(stack, self._estimator, share_fit=False))
        self._input = source
        self.sampler = sampler
        self.fixed_tile_shape = (1,) * len(stack.layout.stack_axes) + _choose_tile_shape(source)

    def _replace_estimator(self, extension_count: int, diagnostics: dict[Box, TileDiagnostics]) -> None:
        """Use a new estimator. Lazy maps that were requested earlier keep the old one, so they do not change."""
        self._estimator = replace(self._estimator, extension_count=extension_count, diagnostics=diagnostics)
        FittedPosterior.__init__(self, Fitter(self.stack, self._estimator, share_fit=False))
        self.revision = extension_count

    def get_arguments(self) -> dict[str, Any]:
        return self._input.get_arguments(self._estimator.prior, self.sampler) | {"tiled": True}

    def get_findings(self) -> dict[str, Any]:
        """Return the findings so far, without sampling. "converged" is None while it is undecided."""
        known = dict(self._estimator.diagnostics)
        tiles = self.find_tiles(self.stack.box)
        diagnostics = [known[tile] for tile in tiles if tile in known]
        failures = [_describe_failure(tile) for tile in diagnostics if not tile.converged]
        return {
            "tau": list(
                {tile.plane_index: known[tile].tau for tile in tiles if tile in known and known[tile].tau}.values()
            ),
            "converged": not failures if failures or len(diagnostics) == len(tiles) else None,
            "doubts": failures,
            "tiles": [{key: value for key, value in asdict(tile).items() if key != "verdict"} for tile in diagnostics],
        }

    def export_tile_findings(self, tile: Box) -> dict[str, Any]:
        return asdict(self._estimator.diagnostics[tile])

    def import_tile_findings(self, findings: Sequence[dict[str, Any]]) -> None:
        for values in findings:
            bounds: dict[str, Any] = {"start": tuple(values["start"]), "stop": tuple(values["stop"])}
            diagnostics = TileDiagnostics(**values | bounds)
            tile = self.layout.to_box(tuple(map(slice, diagnostics.start, diagnostics.stop)))
            is_new = tile not in self._estimator.diagnostics
            self._estimator.diagnostics[tile] = diagnostics
            if is_new and not diagnostics.converged:
                warnings.warn(_describe_failure(diagnostics), ConvergenceWarning, stacklevel=2)

    def get_ensemble(self, tile: Box) -> tuple[ChainEnsemble, Box]:
        view = SpatialView(self.stack, tile.plane_index)
        return cast(_TiledFit, self.get_fit(view)).get_ensemble(view, tile.spatial)

    def get_prior(self, plane_index: Index) -> Prior:
        return cast(_TiledFit, self.get_fit(SpatialView(self.stack, plane_index))).prior

    def get_diagnostics(self, box: Box) -> list[TileDiagnostics]:
        self._sample_missing_tiles(box)
        return [self._estimator.diagnostics[tile] for tile in self.find_tiles(box)]

    def copy_chains(self, box: Box) -> "TiledDeconvolution":
        other = TiledDeconvolution(self._input, self._estimator.prior, self.sampler)
        other._replace_estimator(self.revision, dict(self._estimator.diagnostics))
        return other

    def sample(self, progress: Progress | None = None, box: Box | None = None) -> None:
        box = box or self.stack.box
        # A tile without diagnostics may have failed in another process. A higher limit changes no tile that converges.
        converged_tiles = {tile: item for tile, item in self._estimator.diagnostics.items() if item.converged}
        if not converged_tiles.keys() >= set(self.find_tiles(box)):
            self._replace_estimator(self.revision + 1, converged_tiles)
        self._sample_missing_tiles(box, progress)

    def _sample_missing_tiles(self, box: Box, progress: Progress | None = None) -> None:
        def sample_tile(tile: Box) -> None:
            self.get_ensemble(tile)  # the draws are dropped, to bound the memory

        missing_tiles = [tile for tile in self.find_tiles(box) if tile not in self._estimator.diagnostics]
        map_in_threads(sample_tile, missing_tiles, progress)

"""The convergence interface that whole, tiled and sliced deconvolutions share."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from .._typing import Array
from .._utils.parallel import Executor, Progress
from ..data.axes import Index
from ..data.box import Box
from ..posterior.base import Posterior
from ..posterior.view import ImagePosterior, PosteriorView
from ..posterior.window import Window
from .diagnostics import Convergence, ConvergenceWarning
from .ensemble import ChainEnsemble
from .priors import Prior, get_tau


@dataclass(frozen=True)
class TileDiagnostics:
    """The outcome of the chains of one tile. Without tiling, a tile is a whole plane or volume.

    Attributes
    ----------
    start, stop : tuple of int
        The tile's bounds, along the axes of the counts.
    tau : float or None
        The prior's strength τ. `Learned` has none.
    iteration_count : int
        The iterations of each chain.
    converged : bool
        Whether `converged_fraction` reaches 0.99.
    converged_fraction : float
        The fraction of pixels whose R̂ and tail effective sample size pass.
    verdict : str
        The same as a sentence.
    """

    start: tuple[int, ...]
    stop: tuple[int, ...]
    tau: float | None
    iteration_count: int
    converged: bool
    converged_fraction: float
    verdict: str

    @classmethod
    def from_ensemble(cls, ensemble: ChainEnsemble, slices: tuple[slice, ...]) -> "TileDiagnostics":
        convergence = ensemble.convergence
        assert convergence is not None
        return cls(
            start=tuple(item.start for item in slices),
            stop=tuple(item.stop for item in slices),
            tau=get_tau(ensemble.prior),
            iteration_count=ensemble.iteration_count,
            converged=convergence.converged,
            converged_fraction=convergence.converged_fraction,
            verdict=str(convergence),
        )


class DeconvolutionPosterior(Posterior):
    """A `Posterior` that is estimated from Markov chains. Each property refers to the part that it covers."""

    @property
    def _source(self) -> "ImageDeconvolution":
        return cast(ImageDeconvolution, self.root)

    @property
    def diagnostics(self) -> list[TileDiagnostics]:
        """The outcome of each finished tile. A tiled deconvolution first samples the tiles that it has not yet."""
        return self._source.get_diagnostics(self.window.box)

    @property
    def converged(self) -> bool:
        """Whether the chains of every tile converged."""
        tile_count = len(self._source.find_tiles(self.window.box))
        return sum(tile.converged for tile in self.diagnostics) == tile_count

    @property
    def verdict(self) -> str:
        """A sentence on the convergence of the worst tile."""
        diagnostics = self.diagnostics
        if not diagnostics or len(diagnostics) < len(self._source.find_tiles(self.window.box)):
            return "Sampling has not finished."
        verdict = min(diagnostics, key=lambda tile: tile.converged_fraction).verdict
        failure_count = sum(not tile.converged for tile in diagnostics)
        if failure_count and len(diagnostics) > 1:
            return f"{failure_count} of {len(diagnostics)} tiles or planes did not converge. The worst: {verdict}"
        return verdict

    @property
    def prior(self) -> Prior:
        """The prior, with the τ that was used if it has one. For a stack, that of the first plane."""
        return self._source.get_prior(self.window.box.plane_index)

    @property
    def convergence(self) -> Convergence:
        """The maps of R̂ and of the tail effective sample size."""
        box = self.window.box
        maps = self.window.allocate((2,))
        for tile in self._source.find_tiles(box):
            ensemble, bounds = self._source.get_ensemble(tile)
            assert ensemble.convergence is not None
            part = tile & box
            arrays = ensemble.convergence.r_hat, ensemble.convergence.effective_size
            for output, array in zip(self.layout.as_canonical(maps), arrays, strict=True):
                output[part.to_slices(box)] = array[part.spatial.to_slices(bounds)]
        return Convergence(*self.window.squeeze(maps))

    @property
    def draws(self) -> Array:
        """The joint draws in time order, as (chain, draw, *shape). Every plane gives as many as the shortest run."""
        if self._source.fixed_tile_shape:
            raise AttributeError("A tiled deconvolution keeps no draws. Crop the counts, and pass tiled=False.")
        box = self.window.box
        ensembles = [self._source.get_ensemble(tile)[0] for tile in self._source.find_tiles(box)]
        draw_count = min(ensemble.draw_count for ensemble in ensembles)
        slices = box.spatial.to_slices(Box.from_shape(self.layout.plane_shape))
        planes = [ensemble.draws[:, -draw_count:, *slices] for ensemble in ensembles]
        leading_shape = planes[0].shape[:2]
        if self.layout.axes in ("X", "YX", "ZYX"):  # a view, since the draws may fill most of the memory
            return planes[0].reshape(leading_shape + self.shape)
        draws = self.window.allocate(leading_shape)
        for index, plane in zip(np.ndindex(box.shape[:-3]), planes, strict=True):
            self.layout.as_canonical(draws)[:, :, *index] = plane
        return self.window.squeeze(draws)

    def resume(self, progress: Progress | None = None) -> Self:
        """Continue the chains that did not converge, until they do or have run twice as long.

        It modifies this posterior in place, and returns it. A slice first copies its chains, so that its parent does
        not change.

        Warns
        -----
        ConvergenceWarning
            If the chains still have not converged.
        """
        self._source.sample(progress, self.window.box)
        if not self.converged:
            warnings.warn(f"{self.verdict} Call .resume() on the result to continue.", ConvergenceWarning, stacklevel=3)
        return self


class DeconvolutionView(PosteriorView, DeconvolutionPosterior):
    """A slice of a deconvolution."""

    def resume(self, progress: Progress | None = None) -> Self:
        self._parent = self._source.copy_chains(self.window.box)
        return super().resume(progress)


class ImageDeconvolution(ImagePosterior, DeconvolutionPosterior):
    """The deconvolution of a whole image. Boxes are in (…, Z, Y, X)."""

    @abstractmethod
    def sample(self, progress: Progress | None = None, box: Box | None = None) -> None:
        """Finish the tiles that intersect `box` or, if all are finished, extend those that did not converge."""

    @abstractmethod
    def get_ensemble(self, tile: Box) -> tuple[ChainEnsemble, Box]:
        """Return the chains of one of `find_tiles`, and the bounds in (Z, Y, X) of their draws."""

    @abstractmethod
    def get_diagnostics(self, box: Box) -> list[TileDiagnostics]: ...

    @abstractmethod
    def get_prior(self, plane_index: Index) -> Prior: ...

    @abstractmethod
    def copy_chains(self, box: Box) -> "ImageDeconvolution":
        """Return an equal deconvolution that can be resumed within `box` without changing this one."""

    def find_tiles(self, box: Box) -> list[Box]:
        """Return the tiles that intersect `box`."""
        layout = self.layout
        tile_shape = self.fixed_tile_shape or (1,) * len(layout.stack_axes) + layout.plane_shape
        return [tile & layout.box for tile in box.align_to_grid(tile_shape).split(tile_shape)]

    def make_view(self, window: Window, executor: Executor | None) -> DeconvolutionView:
        return DeconvolutionView(self, window, executor)

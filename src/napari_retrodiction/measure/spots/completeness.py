"""The spots that a search misses, measured by adding simulated spots to the image."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # its slow subpackages load on first use

from ..._typing import Array
from ..._utils import formatting
from ..._utils.parallel import Progress, map_in_threads
from ...counts.spatial_view import SpatialView
from ...data.box import Box
from .detection import detect_spots
from .null import NullDistribution
from .rendering import render_spots
from .scale_space import ScaleSpace
from .search_area import SearchArea
from .tile import Tile
from .width_prior import WidthPrior

_TILE_COUNT = 8
#: The number of spots to add at the typical brightness, and twice as many over a range of brightness.
_TARGET_COUNT = 200
_MAX_TRIAL_COUNT = 24
#: In units of σ: the axial and lateral distance between added spots, and that of a detection that counts as theirs.
_PITCH = np.array([8, 16, 16])
_MAX_MATCH_DISTANCE = 2.0
#: The range of the added spots' signal-to-noise ratio.
_MIN_SCORE = 2.0
_MAX_SCORE = 40.0


@dataclass(frozen=True)
class Completeness:
    """The result of `Spots.measure_completeness`. `str` gives it as text.

    Attributes
    ----------
    detection_limit : float
        The photons at which half of the added spots are found. It is infinite if no tested brightness reaches that.
    typical_photons : float
        The median photons of the spots found, or NaN if there are none.
    fraction : float
        The fraction of the added spots with `typical_photons` that are found, or NaN.
    fraction_error : float
        Its standard error.
    unit : str
        The unit of `detection_limit` and `typical_photons`.
    """

    detection_limit: float
    typical_photons: float
    fraction: float
    fraction_error: float
    unit: str

    def __str__(self) -> str:
        if math.isinf(self.detection_limit):
            return "Fewer than half of the spots would be found, at any brightness tested."
        limit = formatting.format_number(self.detection_limit, self.detection_limit)
        text = f"Half of the spots of {limit} {self.unit} would be found"
        if math.isnan(self.fraction):
            return f"{text}."
        typical = formatting.format_number(self.typical_photons, self.typical_photons)
        return f"{text}, and {self.fraction:.0%} ± {self.fraction_error:.0%} of typical ones, of {typical} {self.unit}."


@dataclass(frozen=True)
class SpotInjector:
    """Repeats a search of `area` with added spots. A candidate counts as found up to `max_false_density`."""

    area: SearchArea
    prior: WidthPrior
    null: NullDistribution
    max_false_density: float

    def measure_completeness(self, typical_photons: float, unit: str, progress: Progress | None) -> Completeness:
        """Return the completeness over a range of brightness, and at `typical_photons` unless that is NaN."""
        tiles = self.area.sample_tiles(_TILE_COUNT)
        spots_per_trial = np.mean([self.area.get_mask(*tile).sum() for tile in tiles]) / self._get_pitch().prod()
        trial_count = int(np.clip(math.ceil(_TARGET_COUNT / spots_per_trial), len(tiles), _MAX_TRIAL_COUNT))
        brightnesses = [None, None] if math.isnan(typical_photons) else [None, None, typical_photons]
        baselines = map_in_threads(lambda tile: self._find_spots(self.area.read_tile(*tile, self.prior)[0]), tiles)
        trials = [(k % len(tiles), photons) for photons in brightnesses for k in range(trial_count)]

        def run_trial(seed: int) -> Array:
            index, photons = trials[seed]
            return self._run_trial(*tiles[index], baselines[index], photons, seed)

        outcomes = map_in_threads(run_trial, range(len(trials)), progress)
        limit = _find_detection_limit(*np.concatenate(outcomes[: 2 * trial_count]).T)
        is_found = np.concatenate([np.zeros((0, 2)), *outcomes[2 * trial_count :]])[:, 1]
        if not len(is_found):
            return Completeness(limit, typical_photons, math.nan, math.nan, unit)
        smoothed = (is_found.sum() + 1) / (len(is_found) + 2)
        error = math.sqrt(smoothed * (1 - smoothed) / len(is_found))
        return Completeness(limit, typical_photons, float(is_found.mean()), error, unit)

    def _get_widths(self) -> Array:
        return np.array(self.prior.width)[[0, 1, 1]]

    def _get_pitch(self) -> Array:
        return np.clip(_PITCH * self._get_widths(), 1, self.area.stack.layout.plane_shape)

    def _run_trial(self, view: SpatialView, box: Box, baseline: Array, photons: float | None, seed: int) -> Array:
        """Return (photons, whether found) for each spot added to `box`. Without `photons` they vary.

        `baseline` is the result of `_find_spots` without the added spots.
        """
        rng = np.random.default_rng(seed)
        tile, outer = self.area.read_tile(view, box, self.prior)
        pitch = self._get_pitch()
        grid = np.argwhere(np.ones(np.ceil(box.shape / pitch).astype(int), bool))
        positions = (grid + (rng.random(3) + rng.uniform(0, 0.3, grid.shape)) % 1) * pitch + box.start - 0.5
        positions = positions[self.area.contains(view, box, positions)] - outer.start
        positions = positions[tile.exposure[tuple(np.rint(positions).astype(int).T)] > 0]
        if not len(positions):
            return np.zeros((0, 2))
        if photons is None:
            is_searched = np.zeros(tile.shape, bool)
            is_searched[box.to_slices(outer)] = self.area.get_mask(view, box)
            totals = self._sample_photons(tile, is_searched, len(positions), rng)
        else:
            totals = np.full(len(positions), photons)
        added = rng.poisson(tile.exposure * render_spots(tile.shape, positions, totals, self._get_widths()))
        counts = np.where(tile.clipped, tile.counts, tile.counts + added)
        injected = Tile.from_arrays(counts, tile.exposure, tile.dark, tile.clipped)
        # A spot that merges with a real one adds no row, and is therefore missed.
        before, after = (self._count_matches(found, positions) for found in (baseline, self._find_spots(injected)))
        return np.c_[totals, after > before]

    def _sample_photons(self, tile: Tile, is_searched: Array, count: int, rng: np.random.Generator) -> Array:
        """Return brightnesses over a range of signal-to-noise ratios on the background of the searched pixels."""
        is_valid = is_searched & (tile.exposure > 0)
        spot_volume = np.maximum(2 * math.sqrt(np.pi) * self._get_widths(), 1).prod()
        noise = math.sqrt(spot_volume * np.median(tile.counts[is_valid]) + 2) / tile.exposure[is_valid].mean()
        return noise * np.exp(rng.uniform(math.log(_MIN_SCORE), math.log(_MAX_SCORE), count))

    def _find_spots(self, tile: Tile) -> Array:
        """Return the positions of the spots that the search reports in `tile`."""
        spots, _ = detect_spots(ScaleSpace(tile, self.prior.width[0]), self.prior)
        return spots["position"][self.null.compute_false_density(spots) <= self.max_false_density]

    def _count_matches(self, found: Array, positions: Array) -> Array:
        units = np.maximum(self._get_widths(), 1)
        tree = scipy.spatial.KDTree(found / units)
        return tree.query_ball_point(positions / units, _MAX_MATCH_DISTANCE, return_length=True)


def _find_detection_limit(photons: Array, is_found: Array) -> float:
    """Return the photons at which an isotonic regression of `is_found` reaches 1/2."""
    if not len(photons):
        return math.inf
    order = np.argsort(photons)
    is_above = scipy.optimize.isotonic_regression(is_found[order]).x >= 0.5
    return float(photons[order][is_above.argmax()]) if is_above.any() else math.inf

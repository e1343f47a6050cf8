"""`compute_ratio`: the posterior of the ratio of two channels at every pixel."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..._typing import Array
from ..._utils.cache import ThreadSafeLRUCache
from ..._utils.parallel import Executor, Progress
from ...counts.spatial_view import SpatialView
from ...counts.stack import Stack
from ...data.axes import Index
from ...data.box import Box
from ...detector.detector import Detector
from ...posterior.executor import compute_maps
from ...posterior.query import Distributions
from ...posterior.requests import MapRequest
from ...posterior.view import ImagePosterior
from ..label_image import LabelImage
from ..label_statistics import check_channel, require_zero_level
from ..label_sums import sum_labels
from ..measurer import require_counts
from ..pixel_estimates import EquivalentCounts, PixelEstimates
from .channels import select_channel
from .log_normal import LogNormalDistributions
from .scales import HALO_SIZE, MAX_VARIANCE, ScaleEstimate, Signal
from .weighting import WEIGHTS_PATH, estimate_log_ratio

_TILE_SHAPE = (1, 512, 512)
#: The σ, in pixels, of the neighbourhood that must contain light above a subtracted background.
_LOCAL_SIGMA = 2.9
_MAX_CACHED_BACKGROUND_COUNT = 512
_SERIAL_EXECUTOR = Executor(thread_count=1)


class _Channel:
    """The signal of one channel, minus the mean of `background` in each plane or volume."""

    def __init__(self, stack: Stack, background: LabelImage | None) -> None:
        self.stack = stack
        self._background = background
        self._levels: ThreadSafeLRUCache[tuple[float, float]] = ThreadSafeLRUCache(_MAX_CACHED_BACKGROUND_COUNT)

    def read(self, view: SpatialView, box: Box) -> tuple[Signal, Array]:
        """Return the 2-D signal in `box`, which is one slice thick, and the mask of its saturated pixels."""
        pixels = PixelEstimates.from_view(replace(view, stack=self.stack), box)
        level, error = self._levels.get_or_compute(view.index, lambda: self._measure_background(view.index))
        fields = (
            pixels.intensity - level,
            pixels.event_size,
            pixels.dark_variance + max(level, 0) * pixels.event_size,
            error,
        )
        signal = Signal(*(np.broadcast_to(np.asarray(field, np.float32), box.shape)[0] for field in fields))
        return signal, np.zeros(box.shape[1:], bool) if pixels.saturated is None else pixels.saturated[0]

    def _measure_background(self, index: Index) -> tuple[float, float]:
        """Return the mean intensity of the background and its standard error."""
        background = self._background
        if background is None:
            return 0.0, 0.0
        box = self.stack.box.spatial.with_plane_index(index)
        (table,) = sum_labels(self.stack, [lambda chunk: background.read(chunk) != 0], box=box)
        sums = table.sum()
        if not sums["pixel_count"] or sums["saturated_count"]:
            raise ValueError(
                f"background must contain valid pixels and no saturated one, got {sums['pixel_count']:.0f} valid and "
                f"{sums['saturated_count']:.0f} saturated in the plane at {index}."
            )
        equivalent = EquivalentCounts.from_sums(sums)
        error = np.sqrt(np.maximum(equivalent.counts, equivalent.dark) + 0.5) / equivalent.exposure
        return float(sums["intensity"] / sums["pixel_count"]), float(error)


class RatioPosterior(ImagePosterior):
    """The result of `compute_ratio`. See `Posterior` for its methods. Each pixel's distribution is log-normal."""

    def __init__(self, numerator: Stack, denominator: Stack, background: ArrayLike | None, is_lazy: bool) -> None:
        super().__init__(numerator)
        mask = None if background is None else LabelImage(background, numerator.layout, name="background")
        self._numerator = _Channel(numerator, mask)
        self._denominator = _Channel(denominator, mask)
        self._background = background
        self._is_lazy = is_lazy
        self.fixed_tile_shape = (1,) * len(numerator.layout.stack_axes) + _TILE_SHAPE

    def get_arguments(self) -> dict[str, Any]:
        background = None if self._background is None else np.asarray(self._background)
        return {"denominator_detector": self._denominator.stack.detector, "background": background}

    def get_quantity(self) -> str:
        return "ratio"

    def get_findings(self) -> dict[str, Any]:
        return {"weights": WEIGHTS_PATH.stem}

    def get_other_stacks(self) -> list[Stack]:
        return [self._denominator.stack]

    def are_independent(self, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
        if first[:-3] != second[:-3]:
            return True
        distance = max(abs(first[-2] - second[-2]), abs(first[-1] - second[-1]))
        return self._background is None and (first[-3] != second[-3] or distance > 2 * HALO_SIZE)

    def get_distributions(self, view: SpatialView, box: Box) -> Distributions:
        slices = [self._estimate_slice(view, part) for part in box.split((1, *box.shape[1:]))]
        return LogNormalDistributions(*map(np.array, zip(*slices, strict=True)))

    def compute_maps(
        self, box: Box, request: MapRequest, dtype: DTypeLike, executor: Executor | None, progress: Progress | None
    ) -> list[Array]:
        if executor is not None or not self._is_lazy or not box.size:
            return super().compute_maps(box, request, dtype, executor, progress)
        import dask.array as da  # slow to import

        layout = self.layout
        origin = layout.from_canonical_order(box.start)

        def compute_tile(block_info: Any) -> Array:
            bounds = block_info[None]["array-location"][1:]
            tile = layout.to_box([slice(a + start, b + start) for (a, b), start in zip(bounds, origin, strict=True)])
            return np.stack(compute_maps(self.evaluator, tile, request, dtype, _SERIAL_EXECUTOR))

        sizes = [
            tuple(np.diff([start, *range(start - start % step + step, stop, step), stop]).tolist())
            for start, stop, step in zip(box.start, box.stop, self.tile_shape, strict=True)
        ]
        chunks = (request.map_count,), *layout.from_canonical_order(sizes)
        meta = np.empty((0,) * len(chunks), dtype)
        return list(
            da.map_blocks(compute_tile, chunks=chunks, dtype=dtype, meta=meta, name=f"ratio-{uuid.uuid4().hex}")
        )

    def _estimate_slice(self, view: SpatialView, box: Box) -> tuple[Array, Array, Array]:
        """Return the fields of `LogNormalDistributions` in `box`, which is one slice thick."""
        padded_box = box.pad((0, HALO_SIZE, HALO_SIZE)) & view.box
        crop = box.to_slices(padded_box)[1:]
        numerator, is_numerator_saturated = self._numerator.read(view, padded_box)
        denominator, is_denominator_saturated = self._denominator.read(view, padded_box)
        is_saturated = is_numerator_saturated | is_denominator_saturated
        is_measured = np.isfinite(numerator.total + denominator.total)
        log_mean, log_variance = estimate_log_ratio(numerator, denominator, is_measured & ~is_saturated, crop)
        if self._background is not None:
            # Where only the background is, the pooled light belongs to other objects, and so does their ratio.
            local = ScaleEstimate.from_signals(
                *(item.pool(is_measured, _LOCAL_SIGMA) for item in (numerator, denominator))
            )
            is_empty = local.find_empty_pixels()[crop]
            log_mean = np.where(is_empty, local.log_ratio[crop], log_mean)
            log_variance = np.where(is_empty, MAX_VARIANCE, log_variance)
        if is_saturated.any():  # only a saturated pixel's own values bound its ratio
            own = ScaleEstimate.from_signals(numerator.pool(is_measured, 0), denominator.pool(is_measured, 0))
            log_mean = np.where(is_saturated[crop], own.log_ratio[crop], log_mean)
            log_variance = np.where(is_saturated[crop], (own.variance + own.common_variance)[crop], log_variance)
        return log_mean.astype(float), log_variance.astype(float), is_denominator_saturated[crop]


def compute_ratio(
    numerator: ArrayLike | Stack,
    denominator: ArrayLike | Stack | None = None,
    detector: Detector | Sequence[Detector] | None = None,
    axes: str | None = None,
    *,
    spacing: Sequence[float] | None = None,
    numerator_channel: int = 0,
    denominator_channel: int = 1,
    background: ArrayLike | None = None,
) -> RatioPosterior:
    """Compute the posterior of the ratio of two channels' intensities at every pixel.

    Photons are pooled over a neighbourhood in Y and X whose size adapts to the data: it is large where the ratio is
    uniform, and shrinks to one pixel at bright edges. The intensity may vary freely within it.

    Parameters
    ----------
    numerator : array_like or Recording
        Stored values, as for `retrodict`. With a dask or zarr array the maps are dask arrays.
    denominator : array_like or Recording, optional
        Stored values of the same shape, in register with `numerator`. By default both are channels of `numerator`.
    detector : Detector or pair of Detector, optional
        As for `retrodict`. If `denominator` is given, a pair holds one detector for each image.
    axes, spacing
        As for `retrodict`.
    numerator_channel, denominator_channel : int
        Without `denominator`, the indices along C. The result has no C axis.
    background : array_like of bool, optional
        A region without signal. Its mean in each channel and frame is subtracted. Pixels with no light above
        it nearby get an uninformative posterior.

    Returns
    -------
    RatioPosterior
        A `Posterior`. A saturated numerator leaves no upper bound, and a saturated denominator a lower bound of 0.

    Raises
    ------
    ValueError
        If there is no `background`, and the zero level of `detector` is unknown.

    See Also
    --------
    measure_labels : The ratio of whole regions. Never average this function's intervals over a region.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> maps = nr.compute_ratio(rng.poisson(6, (64, 64)), rng.poisson(3, (64, 64))).summary()
    >>> bool(1.5 < maps.lower[32, 32] < 2 < maps.upper[32, 32] < 2.5)
    True
    """
    detectors: Any = detector if isinstance(detector, Sequence) else [detector] * 2
    if isinstance(detector, Sequence) and (denominator is None or len(detector) != 2):
        raise ValueError(f"detector must be one Detector, or a pair if denominator is given, got {detector!r}.")
    sources = [require_counts(numerator, detectors[0], axes, spacing)]
    if denominator is None:
        check_channel(sources[0].layout, "numerator_channel", numerator_channel)
        check_channel(sources[0].layout, "denominator_channel", denominator_channel)
        if numerator_channel == denominator_channel:
            raise ValueError(
                f"numerator_channel and denominator_channel must differ, got {numerator_channel} for both."
            )
        top, bottom = (select_channel(sources[0], channel) for channel in (numerator_channel, denominator_channel))
    else:
        if (numerator_channel, denominator_channel) != (0, 1):
            raise ValueError(
                f"Channel indices apply only without denominator, got {numerator_channel} and {denominator_channel}."
            )
        sources.append(require_counts(denominator, detectors[1], axes, spacing))
        top, bottom = sources
        if (top.shape, top.axes) != (bottom.shape, bottom.axes):
            raise ValueError(
                f"numerator and denominator must have the same shape and axes, got {top.shape} {top.axes!r} and "
                f"{bottom.shape} {bottom.axes!r}."
            )
    for source in sources:
        require_zero_level(source, background)
    return RatioPosterior(top, bottom, background, any(source.lazy_source is not None for source in sources))

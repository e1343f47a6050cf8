"""The controller of the Deconvolve tab."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from psygnal import Signal
from scipy import special

from ..._typing import Array
from ..._utils import formatting
from ...analyses.deconvolve import ANALYSIS
from ...deconvolution.base import ImageDeconvolution
from ...deconvolution.posterior import Deconvolution, SamplerState
from ...deconvolution.psf.models import GaussianWidth, Optics
from ...deconvolution.psf.validation import normalize_psf
from ...deconvolution.psf.width_check import PSFTooWideError
from ...deconvolution.ranking import RankedPrior, rank_priors
from ...deconvolution.samplers.base import Sampler
from ...io.results import build_result_metadata
from ...measure.psf_estimation import NoSpotsError, estimate_psf
from ..layers.preview import ActivePosterior
from ..layers.result_layers import LayerGroup
from ..layers.specs import LayerSpec, compute_contrast_limits
from ..layers.transforms import get_visible_window
from .controller import AnalysisRequest
from .maps import ComputedMaps, MapController
from .status import Action
from .tasks import Debouncer, Policy, Task, describe_error

if TYPE_CHECKING:
    from .session import Session

_MAX_PLAYED_DRAW_COUNT = 100
_DRAW_SECONDS = 0.1
_DEFAULT_SIGMA = GaussianWidth().sigma
_OPTICS_AXES = {"pixel_size": "X", "z_step": "Z"}
_MIN_SNAPSHOT_SECONDS = 0.4
#: Snapshots take at most this fraction of the sampling time.
_MAX_SNAPSHOT_FRACTION = 0.1


@dataclass(frozen=True)
class SamplerSnapshot:
    """The state of the plane that is being sampled, and its preview layers."""

    state: SamplerState
    specs: list[LayerSpec]

    @classmethod
    def from_posterior(cls, posterior: Deconvolution, level: float) -> "SamplerSnapshot":
        state = posterior.get_state()
        specs = [LayerSpec("mean", "sampling: mean", state.mean, compute_contrast_limits(state.mean))]
        if state.std is not None:
            width = 2 * special.ndtri((1 + level) / 2) * state.std
            limits = compute_contrast_limits(width)
            specs.insert(0, LayerSpec("width", "sampling: width", width, limits, "viridis", visible=False))
        return cls(state, specs)


class DeconvolveController(MapController):
    """A run keeps the request that it started with, so that `resume` can continue it."""

    analysis = ANALYSIS
    group_name = "deconvolution"
    #: An action reached a stage: "sampling", "sampled", "ranked" or "rejected", which refers to the PSF.
    stage_reached = Signal(str)
    snapshot_changed = Signal()
    psf_changed = Signal()

    def __init__(self, session: "Session") -> None:
        super().__init__(session)
        self.ranking: list[RankedPrior] = []
        self.psf_array: Array | None = None
        self.psf_error = ""
        self.snapshot: SamplerSnapshot | None = None
        self.sampling_layers = LayerGroup(self.viewer, session.queue, "sampling")
        self.draw_layers = LayerGroup(self.viewer, session.queue, "draws")
        self.layer_owners += [self.sampling_layers, self.draw_layers]
        #: The newest run, finished or not.
        self._request: AnalysisRequest | None = None
        self._posterior: ImageDeconvolution | None = None
        #: The forms' contents when `_run_task` started. A change from them restarts it.
        self._started_request: AnalysisRequest | None = None
        self._run_task: Task | None = None
        self._retry = self.run
        self._sampling_cleanup = Debouncer(session.queue, self._clear_sampling_layers)
        self._is_converged = False
        self._psf_runner = session.queue.create_runner(Policy.COALESCE)
        self._pixel_sizes: dict[str, float] = {}
        self._next_draw = Debouncer(session.queue, self._show_next_draw, _DRAW_SECONDS)
        #: Whether the Gaussian's σ was ever set, and the σ that was last estimated.
        self._is_sigma_set = False
        self._estimated_sigma: float | None = None
        self.states["psf"].changed.connect(self._on_psf_changed)
        self._psf_runner.failed.connect(self._on_psf_failed)
        self.runner.changed.connect(self._on_runner_changed)
        self.states["sampler"].changed.connect(self._on_sampler_changed)
        self.states["prior"].changed.connect(self._on_prior_changed)
        session.counts_changed.connect(self._copy_pixel_sizes)

    @property
    def is_sampling(self) -> bool:
        return self._run_task in self.runner.active_tasks

    @property
    def can_resume(self) -> bool:
        return self._posterior is not None and not self._is_converged and not self.runner.is_busy

    @property
    def joint_draws(self) -> Deconvolution | None:
        """The finished deconvolution of the current counts, if it kept its draws."""
        is_current = self._request is not None and self._request.counts == self.session.get_counts()
        root = self.active and self.active.posterior.root
        return root if is_current and isinstance(root, Deconvolution) else None

    @property
    def has_assumed_sigma(self) -> bool:
        """Whether the PSF is a Gaussian whose σ nobody has set or measured."""
        return self.states["psf"].selected_class is GaussianWidth and not self._is_sigma_set

    def apply_settings(self, settings: Mapping[str, Any]) -> None:
        self._is_sigma_set |= isinstance(settings.get("psf"), GaussianWidth)
        super().apply_settings(settings)

    def estimate_psf(self, *, then_run: bool = False) -> None:
        """Set the Gaussian's widths from the image's spots. With `then_run`, run whether or not there are any."""
        if (request := self.get_request(reload=True)) is None:
            return

        def compute_psf(_: Task) -> GaussianWidth | None:
            try:
                return estimate_psf(request.counts.load_stack())
            except NoSpotsError:
                return None

        def apply_psf(psf: GaussianWidth | None) -> None:
            if psf:
                self._is_sigma_set = True
                self._estimated_sigma = psf.sigma
                self.states["psf"].update(psf)
            if then_run:
                self._start_run()
            elif psf:
                self.session.status.show_notice(f"The spots have σ = {psf.sigma:g} pixels, if they are points.")
            else:
                self.session.status.show_error("No isolated spot was found to measure. Use a bead or the optics.")

        self._retry = partial(self.estimate_psf, then_run=then_run)
        self.session.status.start_task(self.runner, "Measuring the PSF", compute_psf, apply_psf)

    def run(self) -> None:
        self._update.cancel()
        if self.has_assumed_sigma:
            self.estimate_psf(then_run=True)
        else:
            self._start_run()

    def _start_run(self) -> None:
        self._update.cancel()
        if (request := self.get_request(reload=True)) is None:
            return

        def create_posterior(_: Task) -> ImageDeconvolution:
            return ANALYSIS.run(request.counts.load_stack(), request.build_settings(), defer=True)

        def start_sampling(posterior: ImageDeconvolution) -> None:
            if request != self.get_request():  # the forms changed in this turn of the event loop
                self.run()
                return
            self._request = request
            self._posterior = posterior
            self._start_sampling(request, posterior)

        self._started_request = request
        self._retry = self.run
        self._run_task = self.session.status.start_task(self.runner, "Preparing", create_posterior, start_sampling)
        self.changed.emit()

    def resume(self) -> None:
        if self._request and self._posterior:
            self._start_sampling(self._request, self._posterior)

    def rank_priors(self) -> None:
        if (request := self.get_request(reload=True)) is None:
            return

        def compute_ranking(task: Task) -> list[RankedPrior]:
            settings = request.build_settings()
            options = settings["options"]
            stack = request.counts.load_stack()
            return rank_priors(
                stack, settings["psf"], None, options.boundary, options.seed, progress=task.report_progress
            )

        def apply_ranking(ranking: list[RankedPrior]) -> None:
            self.ranking = ranking
            self.session.status.show_message("Click a prior to use it.")
            self.changed.emit()
            self.stage_reached.emit("ranked")

        self._retry = self.rank_priors
        self.session.status.start_task(self.runner, "Ranking the priors", compute_ranking, apply_ranking)

    def play_draws(self) -> None:
        active = self.active
        posterior = self.joint_draws
        if active is None or posterior is None:
            return
        visible_window = get_visible_window(self.viewer, active.source)
        named_slices = zip(posterior.layout.axes, visible_window, strict=True)
        window = tuple(slice(0, None) if name in "ZYX" else item for name, item in named_slices)

        def collect_draws(_: Task) -> LayerSpec:
            draws = posterior[window].draws[0]
            frames = np.array(draws[:: math.ceil(len(draws) / _MAX_PLAYED_DRAW_COUNT)])
            limits = compute_contrast_limits(frames.mean(0))
            return LayerSpec(
                "draws", "draws", frames, limits, caption="One image that fits the counts", unit=active.unit
            )

        def show_draws(spec: LayerSpec) -> None:
            settings = build_result_metadata(posterior, active.levels)
            self.session.display.leave_side_by_side()
            self.draw_layers.show(
                active.source, [spec], settings, window=window, leading_axis="draw", on_shown=self._start_playing
            )
            self.session.status.show_message("Each frame fits the counts. What stays is real; what flickers is unsure.")

        self.session.status.start_task(self.runner, "Collecting draws", collect_draws, show_draws)

    def reset(self) -> None:
        super().reset()
        self._started_request = None
        self._request = None
        self._posterior = None
        self._estimated_sigma = None
        self.ranking = []
        self.draw_layers.clear()
        self.changed.emit()

    def update(self) -> None:
        request = self.get_request()
        self.changed.emit()
        if self.is_active:
            psf = self.states["psf"].get_snapshot()
            is_volume = "Z" in self.session.selection.axes
            self._psf_runner.start(lambda _: normalize_psf(psf.build().make(is_volume)), self._set_psf)
        active = self.active
        if request is None:
            if self.is_active:
                self.session.show_source_hint()
        elif self.is_sampling:
            if request != self._started_request:  # the newest request wins
                self.run()
        elif (
            self._request and self._posterior and active and self.session.levels.get_snapshot().build() != active.levels
        ):
            if self.is_active and not self.runner.is_busy:
                self._start_sampling(self._request, self._posterior, summarize_only=True)
        elif self.is_active and not self.runner.is_busy:
            if self._posterior and active and request == self._request:
                self._show_verdict(self._posterior)
            else:
                hint = "Set the PSF, or Run will measure its width." if self.has_assumed_sigma else "Press Run."
                self.session.status.show_message(f"{self.states['prior'].selected_class.description} {hint}")

    def _start_sampling(
        self, request: AnalysisRequest, posterior: ImageDeconvolution, *, summarize_only: bool = False
    ) -> None:
        active = ActivePosterior(request.source, posterior, self.session.levels.get_snapshot().build())
        map_request = self.get_map_request()
        self._started_request = self.get_request()

        def sample_whole(task: Task) -> ComputedMaps:
            if not summarize_only:
                self._sample_with_snapshots(cast(Deconvolution, posterior), active, task)
            return map_request.compute_maps(active, lambda _: task.check_cancelled())

        def sample_tiles(task: Task) -> ComputedMaps:
            if is_finished and not summarize_only:
                posterior.sample(task.report_progress)  # extends the tiles that did not converge
            return fill_maps(task)

        def apply_maps(maps: ComputedMaps) -> None:
            self._is_converged = posterior.converged
            self.inspection.set_active_posterior(active)
            self.show_maps(request, active, maps)
            self._show_verdict(posterior, task.elapsed_seconds)
            self.changed.emit()
            self.stage_reached.emit("sampled")
            if self.session.levels.get_snapshot().build() != active.levels:  # they changed during the run
                self.request_update()

        self.inspection.set_active_posterior(None)
        self.draw_layers.clear()
        self._is_converged = False
        if isinstance(posterior, Deconvolution):
            work = sample_whole
        else:
            is_finished = (
                self.map_set is not None and self.finished_run is not None and self.finished_run.request is request
            )
            fill_maps = self.make_stream(replace(active, posterior=posterior.as_eager()))
            work = sample_tiles
        self._run_task = task = self.session.status.start_task(self.runner, "Sampling", work, apply_maps)
        self.changed.emit()
        if not summarize_only:
            self.stage_reached.emit("sampling")

    def _sample_with_snapshots(self, posterior: Deconvolution, active: ActivePosterior, task: Task) -> None:
        due_time = 0.0

        def post_snapshot() -> None:
            nonlocal due_time
            start_time = time.perf_counter()
            due_time = math.inf  # two threads report progress while τ is chosen
            snapshot = SamplerSnapshot.from_posterior(posterior, active.levels.level)
            self.session.queue.post(lambda: self._show_snapshot(snapshot, active, task))
            seconds = time.perf_counter() - start_time
            due_time = start_time + max(_MIN_SNAPSHOT_SECONDS, seconds / _MAX_SNAPSHOT_FRACTION)

        def report_progress(fraction: float) -> None:
            task.report_progress(fraction)
            if time.perf_counter() >= due_time:
                post_snapshot()

        posterior.sample(report_progress)
        post_snapshot()

    def _show_snapshot(self, snapshot: SamplerSnapshot, active: ActivePosterior, task: Task) -> None:
        if task not in self.runner.active_tasks:
            return
        self.snapshot = snapshot
        self.snapshot_changed.emit()
        if self.sampling_layers.is_idle:
            self.sampling_layers.show(active.source, snapshot.specs, window=snapshot.state.window, keep_visibility=True)

    def _show_verdict(self, posterior: ImageDeconvolution, seconds: float | None = None) -> None:
        duration = "" if seconds is None else f", {formatting.format_duration(seconds)}"
        tau = posterior.diagnostics[0].tau
        text = f"{f'τ = {tau:g}' if tau else 'Learned prior'}{duration}. {posterior.verdict}"
        psf = posterior.get_arguments()["psf"]
        if self.has_assumed_sigma:
            text = f"σ = {_DEFAULT_SIGMA:g} is only a guess: no spot was found to measure. Set the PSF. {text}"
        elif isinstance(psf, GaussianWidth) and psf.sigma == self._estimated_sigma:
            text = f"σ = {psf.sigma:g} from the spots. {text}"
        if not isinstance(posterior, Deconvolution):
            text += " It was sampled in tiles, so the pixel plot takes time on each new tile. Crop it for draws."
        if self._is_converged:
            self.session.status.show_message(text)
        else:
            self.session.status.show_error(f"{text} Press Continue.")

    def _on_runner_changed(self) -> None:
        if not self.is_sampling:
            self._run_task = None
            self._sampling_cleanup.request()
        self.changed.emit()

    def _clear_sampling_layers(self) -> None:
        if not self.is_sampling:
            self.sampling_layers.clear()

    def _on_failed(self, error: Exception) -> None:
        if not isinstance(error, PSFTooWideError):
            self.session.show_error(error, retry=self._retry)
            return
        self._posterior = None
        self.changed.emit()
        self.stage_reached.emit("rejected")
        actions = [
            Action("Use that PSF", partial(self._run_with, "psf", error.psf), "The true PSF may be narrower still."),
            Action(
                "Run anyway",
                partial(self._run_with, "options", {"check_psf": False}),
                "Switch the test off. A PSF that is too wide gives detail that is not there.",
            ),
        ]
        self.session.status.show_error(error.summary, actions)

    def _run_with(self, group_name: str, values: Any) -> None:
        self.states[group_name].update(values)
        self.run()

    def _on_psf_changed(self) -> None:
        self._is_sigma_set |= self.states["psf"].get_values(GaussianWidth)["sigma"] != _DEFAULT_SIGMA

    def _on_sampler_changed(self) -> None:
        """Offer only the priors that the sampler supports."""
        sampler = cast(type[Sampler], self.states["sampler"].selected_class)
        prior = self.states["prior"]
        if prior.selected_class not in sampler.priors:
            previous_title = prior.selected_class.title
            prior.select(sampler.priors[0])
            notice = (
                f"{sampler.title} cannot use the {previous_title} prior, so {prior.selected_class.title} is selected."
            )
            self.session.status.show_notice(notice)
        prior.disable_classes(set(prior.classes) - set(sampler.priors))

    def _on_prior_changed(self) -> None:
        """A ranking or a settings file may select a prior that the current sampler does not support."""
        prior = self.states["prior"].selected_class
        samplers = self.states["sampler"]
        suitable = [item for item in samplers.classes if prior in cast(type[Sampler], item).priors]
        if samplers.selected_class not in suitable:
            previous_title = samplers.selected_class.title
            samplers.select(suitable[0])
            self.session.status.show_notice(
                f"{previous_title} cannot use the {prior.title} prior, so {suitable[0].title} is selected."
            )

    def _copy_pixel_sizes(self) -> None:
        """Give the optical PSF the header's pixel sizes whenever those change."""
        sizes = {name: self.session.selection.get_pixel_size(axis) for name, axis in _OPTICS_AXES.items()}
        nanometers = {name: round(1000 * size, 6) for name, size in sizes.items() if size and 1e-3 <= size <= 100}
        if nanometers != self._pixel_sizes:
            self._pixel_sizes = nanometers
            self.states["psf"].update(nanometers, Optics)

    def _set_psf(self, psf_array: Array | None, error_text: str = "") -> None:
        self.psf_array = psf_array
        self.psf_error = error_text
        self.psf_changed.emit()

    def _on_psf_failed(self, error: Exception) -> None:
        self._set_psf(None, describe_error(error))

    def _start_playing(self) -> None:
        if (layer := self.draw_layers.layers.get("draws")) is not None:
            self.viewer.dims.set_current_step(self.viewer.dims.ndim - layer.ndim, 0)
            self._next_draw.request()

    def _show_next_draw(self) -> None:
        """Play the draws once. The slider's own button repeats them."""
        dims = self.viewer.dims
        if (layer := self.draw_layers.layers.get("draws")) is None:
            return
        axis = dims.ndim - layer.ndim
        step = dims.current_step[axis]
        dims.set_current_step(axis, step + 1)
        if step < dims.current_step[axis] < len(layer.data) - 1:
            self._next_draw.request()

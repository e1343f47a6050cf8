"""The Deconvolve tab."""

from typing import cast

from qtpy.QtWidgets import QPushButton

from ...deconvolution.priors import get_tau
from ...deconvolution.ranking import RankedPrior
from ..plots.assessment import RankingRow, RankingTable
from ..plots.sampler import PsfPreview, PsfView, TraceView
from ..session.session import Session
from ..widgets.forms import ChoiceForm
from ..widgets.layouts import make_column, make_tabs
from .base import MapPanel


def _make_ranking_row(entry: RankedPrior) -> RankingRow:
    tau = get_tau(entry.prior)
    return RankingRow(entry.prior, entry.behind, entry.error, [f"{tau:g}" if tau else ""])


class DeconvolvePanel(MapPanel):
    def __init__(self, session: Session) -> None:
        self.controller = controller = session.deconvolve
        super().__init__(session, controller)
        self.continue_button = QPushButton("Continue")
        self.continue_button.setToolTip("Resume a run that was cancelled, or that ended before it converged.")
        self.draws_button = QPushButton("Play draws")
        self.draws_button.setToolTip("Play images that all fit the counts. What flickers is uncertain.")
        self.rank_button = QPushButton("Rank priors")
        self.rank_button.setToolTip("Find the prior under which one half of the photons best predicts the other.")
        self.estimate_button = QPushButton("Estimate")
        self.estimate_button.setToolTip("Measure a Gaussian PSF from isolated spots, which must be smaller than it.")
        cast(ChoiceForm, self.forms["psf"]).add_menu_button(self.estimate_button)
        self.psf_view = PsfView()
        self.trace_view = TraceView()
        self.ranking_table = RankingTable(["τ"])
        self._ranking_page = make_column(self.rank_button, self.ranking_table, stretch=self.ranking_table)
        self.tabs = make_tabs(
            {"PSF": self.psf_view, "Trace": self.trace_view, "Pixel": self.inspector, "Ranking": self._ranking_page}
        )
        buttons = self.run_button, self.continue_button, self.draws_button
        self.set_content(self.group_forms, self.advanced_forms, buttons, [self.view_switcher, self.tabs])
        self._shown_ranking: list[RankedPrior] = []

        self.run_button.clicked.connect(controller.run)
        self.continue_button.clicked.connect(controller.resume)
        self.draws_button.clicked.connect(controller.play_draws)
        self.estimate_button.clicked.connect(lambda: controller.estimate_psf())
        self.rank_button.clicked.connect(controller.rank_priors)
        self.ranking_table.settings_selected.connect(controller.states["prior"].update)
        controller.changed.connect(self._on_controller_changed)
        controller.psf_changed.connect(self._on_psf_changed)
        controller.snapshot_changed.connect(self._on_snapshot_changed)
        controller.stage_reached.connect(self._on_stage_reached)
        self._on_controller_changed()

    def _on_controller_changed(self) -> None:
        controller = self.controller
        has_source = self.session.source is not None
        is_busy = controller.runner.is_busy
        self.run_button.setEnabled(has_source)
        self.estimate_button.setEnabled(has_source and not is_busy)
        self.rank_button.setEnabled(has_source and not is_busy)
        self.continue_button.setEnabled(controller.can_resume)
        self.draws_button.setEnabled(not is_busy and controller.joint_draws is not None)
        if controller.ranking is not self._shown_ranking:
            self._shown_ranking = controller.ranking
            self.ranking_table.set_rows([_make_ranking_row(entry) for entry in controller.ranking])

    def _on_psf_changed(self) -> None:
        if self.controller.psf_array is None:
            self.psf_view.show_message(self.controller.psf_error)
        else:
            self.psf_view.set_preview(PsfPreview.from_psf(self.controller.psf_array))

    def _on_snapshot_changed(self) -> None:
        if snapshot := self.controller.snapshot:
            self.trace_view.set_trace(snapshot.state.iterations, snapshot.state.trace, snapshot.state.stage)

    def _on_stage_reached(self, stage: str) -> None:
        pages = {
            "sampling": self.trace_view,
            "sampled": self.inspector,
            "ranked": self._ranking_page,
            "rejected": self.psf_view,
        }
        self.tabs.setCurrentWidget(pages[stage])

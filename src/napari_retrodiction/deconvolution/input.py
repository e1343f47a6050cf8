"""The validated input of a deconvolution: counts, PSF and options."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Array
from .._utils.parallel import Progress, ignore_progress
from ..counts.spatial_view import SpatialView
from ..counts.stack import Stack
from ..data.box import Box
from ..data.recording import Recording
from ..detector.detector import Detector
from ..settings.base import Settings
from ..settings.fields import define_parameter
from .priors import Prior, needs_tau
from .problem import Problem
from .psf.models import PSFModel, scale_psf
from .psf.validation import to_canonical_psf
from .psf.width_check import PSFTooWideError, find_required_psf_scale
from .regularization import TwoFoldCrossValidator, find_detailed_crop
from .samplers.base import Sampler

#: The PSF is tested on a crop of about this many pixels.
_MAX_PSF_TEST_PIXEL_COUNT = 2**14


@dataclass(frozen=True)
class DeconvolutionOptions(Settings, tag="Options"):
    """The `boundary`, `seed` and `check_psf` arguments of `deconvolve`, as settings that can be saved.

    Parameters
    ----------
    boundary : {"open", "periodic"}
        With "open", light also enters from outside the frame. With "periodic", the image wraps around.
    seed : int
        Equal seeds and settings give equal draws.
    check_psf : bool
        Raise `PSFTooWideError` if held-out photons show that the PSF is too wide.

    Examples
    --------
    >>> nr.DeconvolutionOptions(seed=3)
    DeconvolutionOptions(boundary='open', seed=3, check_psf=True)
    """

    boundary: str = define_parameter(
        "open",
        "Boundary",
        "Open: light also comes in from outside the frame. Periodic: the image wraps around, as in the paper.",
        choices=("open", "periodic"),
        advanced=True,
    )
    seed: int = define_parameter(
        0, "Seed", "The same seed gives the same draws.", integer=True, at_least=0, at_most=2**63, advanced=True
    )
    check_psf: bool = define_parameter(
        True,
        "Test the PSF",
        "Stop if held-out photons show that the PSF is too wide for the image.",
        choices=(False, True),
        advanced=True,
    )


@dataclass(frozen=True)
class DeconvolutionInput:
    """`given_psf` is the caller's argument, and `psf` is its normalised array in (Z, Y, X)."""

    stack: Stack
    given_psf: Array | PSFModel
    psf: Array
    options: DeconvolutionOptions

    @classmethod
    def from_arguments(
        cls,
        counts: ArrayLike | Stack,
        psf: ArrayLike | PSFModel,
        detector: Detector | None,
        boundary: str,
        seed: int,
        axes: str | None,
        spacing: Sequence[float] | None,
        check_psf: bool = False,
    ) -> "DeconvolutionInput":
        is_3d_psf = len(getattr(psf, "shape", ())) == 3
        if axes is None and is_3d_psf and not isinstance(counts, Recording | Stack) and len(np.shape(counts)) >= 3:
            axes = "Q" * (len(np.shape(counts)) - 3) + "ZYX"
        stack = Stack.from_image(counts, detector, axes, spacing)
        options = DeconvolutionOptions(boundary, seed, check_psf)
        given_psf = psf if isinstance(psf, PSFModel) else np.array(psf)
        values = given_psf.make("Z" in stack.layout.axes) if isinstance(given_psf, PSFModel) else given_psf
        return cls(stack, given_psf, to_canonical_psf(values, stack.layout), options)

    def get_arguments(self, prior: Prior, sampler: Sampler) -> dict[str, Any]:
        """Return the arguments that reproduce a run. `chains` is explicit, since its default depends on the CPU."""
        sampler = replace(sampler, chains=sampler.chain_count)
        return {"psf": self.given_psf, "prior": prior, "sampler": sampler} | self.options.get_values()

    def make_problem(self, view: SpatialView, box: Box | None = None) -> Problem:
        return Problem.from_view(view, box or view.box, self.psf, self.options.boundary)

    def make_generator(self, view: SpatialView, *stream_key: int) -> np.random.Generator:
        """Return a random generator that is determined by the seed, `stream_key` and the index of `view`."""
        return np.random.default_rng([self.options.seed, *stream_key, *view.index])

    def make_cross_validator(self, view: SpatialView) -> TwoFoldCrossValidator:
        return TwoFoldCrossValidator(view, self.psf, self.options.boundary, self.make_generator(view, 0))

    def validate_psf(self, view: SpatialView) -> None:
        """Raise `PSFTooWideError` if `check_psf` is set and the PSF is too wide for `view`."""
        if self.options.check_psf:
            problem = self.make_problem(view, find_detailed_crop(view, self.psf, _MAX_PSF_TEST_PIXEL_COUNT))
            if scale := find_required_psf_scale(problem, self.make_generator(view, 3), view.executor.check_cancelled):
                raise PSFTooWideError(scale, scale_psf(self.given_psf, scale))

    def choose_tau(self, view: SpatialView, prior: Prior, progress: Progress = ignore_progress) -> Prior:
        """Return `prior`. If it has a τ that is None, cross-validation on `view` chooses it."""
        if not needs_tau(prior):
            return prior
        validator = self.make_cross_validator(view)
        return validator.shrink_stiffness(validator.find_best_predictor(prior, progress))

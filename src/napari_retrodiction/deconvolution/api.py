"""`deconvolve`: the posterior of the unblurred intensity."""

from collections.abc import Sequence
from typing import Literal

from numpy.typing import ArrayLike

from .._utils.parallel import Progress
from ..counts.stack import Stack
from ..detector.detector import Detector
from ..settings.base import check_type
from .input import DeconvolutionInput
from .posterior import Deconvolution
from .priors import Prior
from .psf.models import PSFModel
from .samplers.base import Sampler
from .samplers.langevin.sampler import Langevin
from .tiled import TiledDeconvolution

#: With `tiled="auto"`, larger images are tiled. Their draws would take over 3 GB.
MAX_UNTILED_PIXEL_COUNT = 640_000


def _should_tile(stack: Stack, tiled: bool | str | None) -> bool:
    if tiled == "auto":
        return stack.box.size > MAX_UNTILED_PIXEL_COUNT
    if tiled not in (None, False, True):
        raise ValueError(f"tiled must be True, False, None or 'auto', got {tiled!r}.")
    return stack.lazy_source is not None if tiled is None else bool(tiled)


def deconvolve(
    counts: ArrayLike | Stack,
    psf: ArrayLike | PSFModel,
    prior: Prior | None = None,
    sampler: Sampler | None = None,
    detector: Detector | None = None,
    boundary: str = "open",
    seed: int = 0,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    tiled: bool | Literal["auto"] | None = None,
    check_psf: bool = True,
    defer: bool = False,
    progress: Progress | None = None,
) -> Deconvolution | TiledDeconvolution:
    """Sample the posterior of the unblurred intensity λ, for counts ~ Poisson(η·(PSF ∗ λ) + d).

    Parameters
    ----------
    counts, detector, axes, spacing
        As for `retrodict`. With a 3-D PSF array and no `axes`, the last three axes are Z, Y and X.
    psf : array_like or PSFModel
        The image of a point, with any sum, centred at index ``size // 2``; or `GaussianWidth`, `STED`, `Optics` or
        `FromImage`.
    prior : Prior, optional
        `Learned`, `Curvature`, `TotalVariation` or `Wavelet`. The default is the first that `sampler` supports.
    sampler : Sampler, optional
        `Langevin`, the default, or the paper's `SPA` or `MYULA`.
    boundary : {"open", "periodic"}
        With "open", light also enters from outside the frame. "periodic" is the paper's condition.
    seed : int
        Equal seeds and settings give equal draws.
    tiled : bool or "auto", optional
        Sample overlapping tiles in bounded memory. No draws are kept, so each request for maps samples again: request
        them together, with `summary` or `save`. By default a dask array is tiled. "auto" tiles images of more than
        640,000 pixels.
    check_psf : bool
        Test on held-out photons whether the PSF is too wide for each plane. A tiled deconvolution tests it when maps
        are first requested.
    defer : bool
        Return before sampling, so that the caller holds the posterior while its `resume` method runs.
    progress : callable, optional
        Receives the completed fraction. An exception that it raises cancels the sampling.

    Returns
    -------
    Deconvolution or TiledDeconvolution

    Raises
    ------
    PSFTooWideError
        If the PSF fails the test. The error holds the widest PSF that fits.

    Warns
    -----
    ConvergenceWarning
        If the chains reach their iteration limit without converging. `resume` continues them.

    References
    ----------
    .. [1] M. Vono, N. Dobigeon and P. Chainais, "Bayesian image restoration under Poisson noise and log-concave
           prior", IEEE ICASSP (2019).

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(20, (24, 24))
    >>> posterior = nr.deconvolve(counts, nr.GaussianWidth(1.2))
    >>> posterior.converged, posterior.draws.shape[2:]
    (True, (24, 24))
    """
    source = DeconvolutionInput.from_arguments(counts, psf, detector, boundary, seed, axes, spacing, check_psf)
    sampler = Langevin() if sampler is None else sampler
    check_type("sampler", sampler, Sampler, "nr.Langevin()")
    prior = sampler.resolve_prior(prior)
    if _should_tile(source.stack, tiled):
        return TiledDeconvolution(source, prior, sampler)
    posterior = Deconvolution(source, prior, sampler)
    return posterior if defer else posterior.resume(progress)

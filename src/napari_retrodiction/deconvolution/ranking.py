"""`rank_priors`: the comparison of priors on held-out photons."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from .._utils.parallel import Progress, scale_progress
from ..counts.stack import Stack
from ..detector.detector import Detector
from ..posterior.tails import compute_score_gaps
from .input import DeconvolutionInput
from .priors import PRIORS, Prior, needs_tau
from .psf.models import PSFModel


@dataclass(frozen=True)
class RankedPrior:
    """One entry of the result of `rank_priors`.

    Attributes
    ----------
    prior : Prior
        The prior, with the τ that `deconvolve` would choose if it has one.
    behind : float
        The log likelihood of the held-out photons under the best prior, less that under this one, in dB.
    error : float
        The standard error of `behind`.
    """

    prior: Prior
    behind: float
    error: float


def rank_priors(
    counts: ArrayLike | Stack,
    psf: ArrayLike | PSFModel,
    detector: Detector | None = None,
    boundary: str = "open",
    seed: int = 0,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    progress: Progress | None = None,
) -> list[RankedPrior]:
    """Rank the priors by how well each half of the photons, deconvolved and reblurred, predicts the other half.

    Parameters
    ----------
    counts, psf, detector, boundary, seed, axes, spacing, progress
        As for `deconvolve`. A stack is represented by its middle plane.

    Returns
    -------
    list of RankedPrior
        From best to worst.

    Examples
    --------
    >>> counts = np.random.default_rng(0).poisson(np.kron([[5, 40], [40, 5]], np.ones((8, 8))))
    >>> titles = [entry.prior.title for entry in nr.rank_priors(counts, [[1]])]
    >>> titles.index("Total variation") < titles.index("Curvature")
    True
    """
    source = DeconvolutionInput.from_arguments(counts, psf, detector, boundary, seed, axes, spacing)
    views = source.stack.get_views()
    validator = source.make_cross_validator(views[len(views) // 2])
    priors = []
    log_likelihoods = []
    for index, prior_class in enumerate(PRIORS):
        prior_progress = scale_progress(progress, index / len(PRIORS), (index + 1) / len(PRIORS))
        prior = predictor = prior_class()
        if needs_tau(prior):
            predictor = validator.find_best_predictor(prior, scale_progress(prior_progress, 0, 0.8))
            prior = validator.shrink_stiffness(predictor)
        log_likelihoods.append(validator.score_prior(predictor, scale_progress(prior_progress, 0.8, 1)).log_likelihoods)
        priors.append(prior)
    gaps = compute_score_gaps(log_likelihoods)
    ranking = [RankedPrior(prior, *gap) for prior, gap in zip(priors, gaps, strict=True)]
    return sorted(ranking, key=lambda entry: entry.behind)

"""The analysis that calls `deconvolve`."""

from collections.abc import Mapping
from typing import Any

from ..deconvolution.api import deconvolve
from ..deconvolution.base import DeconvolutionPosterior
from ..deconvolution.input import DeconvolutionOptions
from ..deconvolution.priors import PRIORS, Learned, Prior, get_tau
from ..deconvolution.psf.models import PSF_MODELS, FromImage
from ..deconvolution.samplers.registry import SAMPLERS
from ..settings.base import Settings
from ..settings.fields import Parameter
from .base import Analysis, SettingsGroup
from .methods_text import describe_settings
from .outputs import MapOutput

_TILED = Parameter(
    label="Tiled",
    help="Sample overlapping tiles in bounded memory. By default, large images are tiled.",
    default="auto",
    choices=("auto", False, True),
)
_CONVERGENCE_SENTENCES = {
    True: " The chains converged (rank-normalised R̂ ≤ 1.05 on 99% of pixels).",
    False: " The chains did not converge.",
    None: "",
}


def _describe_prior(prior: Prior, findings: Mapping[str, Any]) -> str:
    if isinstance(prior, Learned):
        return f"a Gaussian Markov random field set by network {prior.network}, which was trained on simulated images"
    if tau := get_tau(prior):
        return f"τ = {tau:g}"
    taus = findings.get("tau")
    if not taus:
        return "τ chosen by held-out photons"
    tau_range = f"{min(taus):g}" if min(taus) == max(taus) else f"{min(taus):g} to {max(taus):g}"
    return f"τ = {tau_range} chosen by held-out photons"


def _describe_psf(psf: Any) -> str:
    if not isinstance(psf, Settings) or isinstance(psf, FromImage):
        return "measured"
    name = psf.title if psf.title.isupper() else psf.title.lower()
    return name + describe_settings(psf, ("sigma", "fwhm", "confocal_fwhm", "aperture", "wavelength"))


def _describe_deconvolution(settings: Mapping[str, Any], findings: Mapping[str, Any]) -> str:
    arguments = ANALYSIS.get_arguments(settings)
    prior, sampler = arguments["prior"], arguments["sampler"]
    return (
        f"The image was deconvolved by sampling its posterior, as in [2], with the {prior.title.lower()} prior "
        f"({_describe_prior(prior, findings)}), the {sampler.title} sampler{describe_settings(sampler, ('chains',))}, "
        f"{arguments['boundary']} boundaries and seed {arguments['seed']}. The point spread function was "
        f"{_describe_psf(arguments['psf'])}.{_CONVERGENCE_SENTENCES[findings.get('converged')]}"
    )


def _find_convergence_problem(posterior: DeconvolutionPosterior) -> str | None:
    return None if posterior.converged else f"{posterior.verdict} Run it again with more iterations."


ANALYSIS: Analysis = Analysis(
    name="deconvolve",
    function=deconvolve,
    groups=(
        SettingsGroup(
            "psf",
            PSF_MODELS,
            missing_message="--psf is required, as in --psf gaussian --sigma 1.4, or --psf FILE.",
            array_class=FromImage,
        ),
        SettingsGroup("prior", PRIORS, get_default_classes=lambda settings: settings["sampler"].priors),
        SettingsGroup("sampler", SAMPLERS),
        SettingsGroup("options", (DeconvolutionOptions,), unpack=True),
    ),
    keywords={"tiled": _TILED},
    cluster_defaults={"tiled": True},
    output=MapOutput(),
    describe_method=_describe_deconvolution,
    validate=lambda settings: settings["sampler"].resolve_prior(settings["prior"]),
    find_problem=_find_convergence_problem,
)

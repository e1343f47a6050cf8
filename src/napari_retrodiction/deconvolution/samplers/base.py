"""The interface of samplers and their chains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from ..._typing import Array
from ..._utils.parallel import CPU_COUNT, DEFAULT_EXECUTOR, Executor, Progress, ignore_progress
from ...settings.base import Settings
from ...settings.fields import define_parameter
from ..priors import Prior
from ..problem import Problem


class Chain(Protocol):
    #: An estimate for the slowest pixels, in iterations.
    autocorrelation_time: float

    def advance(self, iteration_count: int) -> None: ...

    def get_image(self) -> Array:
        """Return the current x over the whole domain."""
        ...


@dataclass(frozen=True, kw_only=True)
class Sampler(Settings, ABC):
    """The settings that all Markov chain Monte Carlo samplers share. `Langevin` documents them."""

    #: The supported priors, with the default first.
    priors: ClassVar[tuple[type[Prior], ...]]
    #: The iteration limit of each chain if `iterations` is None.
    max_iterations: ClassVar[int]

    chains: int | None = define_parameter(
        None,
        "Chains",
        "Independent runs, whose agreement shows convergence.",
        integer=True,
        at_least=1,
        at_most=64,
        special_values={"one to a core": None},
        initial_value=4,
        advanced=True,
    )
    iterations: int | None = define_parameter(
        None,
        "Iterations",
        "For each chain, burn-in included.",
        integer=True,
        at_least=1,
        at_most=1e9,
        special_values={"until converged": None},
        initial_value=10000,
        advanced=True,
    )
    burn_in: int | None = define_parameter(
        None,
        "Burn-in",
        "The initial iterations, which are discarded.",
        integer=True,
        at_least=0,
        at_most=1e9,
        special_values={"from the data": None},
        initial_value=1000,
        advanced=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        min_iterations = (self.burn_in or 0) + 10
        if self.iterations is not None and self.iterations < min_iterations:
            raise ValueError(f"iterations must be at least burn_in + 10 = {min_iterations}, got {self.iterations}.")

    @property
    def chain_count(self) -> int:
        return self.chains or int(np.clip(CPU_COUNT, 4, 8))

    def resolve_prior(self, prior: Prior | None) -> Prior:
        return validate_prior(prior, self.priors, self.title)

    @abstractmethod
    def create_chains(
        self,
        problem: Problem,
        prior: Any,
        generators: Sequence[np.random.Generator],
        executor: Executor = DEFAULT_EXECUTOR,
        progress: Progress = ignore_progress,
    ) -> list[Chain]:
        """Return one chain for each of `generators`. `prior` is one of `priors`, with its τ set if it has one."""


def validate_prior(prior: Prior | None, supported: tuple[type[Prior], ...], method_name: str) -> Prior:
    """Return `prior`, or the first of `supported` if it is None. Raise `ValueError` if it is not supported."""
    if prior is None:
        return supported[0]()
    names = " or ".join(f"nr.{prior_class.__name__}()" for prior_class in supported)
    if not isinstance(prior, Prior):
        raise ValueError(f"prior must be {names}, got {prior!r}.")
    if not isinstance(prior, supported):
        raise ValueError(f"{method_name} needs a convex prior, and {type(prior).__name__} is not one. Use {names}.")
    return prior

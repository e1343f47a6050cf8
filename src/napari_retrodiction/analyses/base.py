"""The specification of an analysis."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._utils.parallel import Progress
from ..counts.stack import Stack
from ..detector.detector import Detector
from ..settings.base import Settings
from ..settings.fields import Parameter
from .outputs import Output

#: The arguments that describe the counts. A `Stack` already holds them.
_STACK_ARGUMENTS = "detector", "axes", "spacing"


@dataclass(frozen=True)
class SettingsGroup:
    """One argument of an analysis, whose value is an instance of one of `classes`. The first is the default."""

    name: str
    classes: tuple[type[Settings], ...]
    #: Whether the function takes each parameter as a keyword, instead of the instance.
    unpack: bool = False
    #: If the argument has no default: the error message for its absence on the command line.
    missing_message: str = ""
    #: The class whose first parameter receives an array, or an image file, that is given for the whole group.
    array_class: type[Settings] | None = None
    #: Returns the candidates for the default class, given the settings of the groups that do not have this function.
    #: The default is the first that has all the parameters that were given.
    get_default_classes: Callable[[Mapping[str, Any]], Sequence[type[Settings]]] | None = None

    def get_parameters(self) -> dict[str, Parameter]:
        """Return the parameters of all classes. For a shared name, the first class's declaration counts."""
        parameters: dict[str, Parameter] = {}
        for settings_class in self.classes:
            for name, parameter in settings_class.get_parameters().items():
                parameters.setdefault(name, parameter)
        return parameters


DETECTOR_GROUP = SettingsGroup("detector", (Detector,))


@dataclass(frozen=True)
class MaskInput:
    """An argument of an analysis whose value is a second image, which differs from one input to the next.

    If one of `Analysis.keywords` has the same name, its choices are the alternatives to an image.
    """

    name: str
    help: str
    required: bool = False


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """All that the command line, the panels and the exports need to know about one job.

    Its "settings" are a mapping from the names of `groups` and `keywords`, and from "detector", "axes" and "spacing",
    to their values. An unpacked group may also be given by its parameters' names.
    """

    #: The key in the registry, which is also the command.
    name: str
    #: The public function. Its first argument is the counts.
    function: Callable[..., Any]
    output: Output
    #: Returns the sentences of the methods paragraph, given the settings and the result's findings.
    describe_method: Callable[[Mapping[str, Any], Mapping[str, Any]], str]
    groups: tuple[SettingsGroup, ...] = ()
    #: The arguments of `function` that are masks or label images. The settings hold their arrays.
    masks: tuple[MaskInput, ...] = ()
    #: Further keyword arguments of `function`.
    keywords: Mapping[str, Parameter] = field(default_factory=dict)
    #: Defaults that replace those of `keywords` when the job runs on a cluster.
    cluster_defaults: Mapping[str, Any] = field(default_factory=dict)
    #: Raises `ValueError` for settings that cannot be combined.
    validate: Callable[[Mapping[str, Any]], Any] = lambda settings: None
    #: Returns the statements that follow the call in a copied program, given the settings.
    format_statements: Callable[[Mapping[str, Any]], list[str]] = lambda settings: []
    #: Returns a sentence on why a result must not be relied on, or None.
    find_problem: Callable[[Any], str | None] = lambda result: None

    def get_mask_modes(self, name: str) -> tuple[str, ...]:
        """Return the words that the mask `name` takes in place of an image."""
        return tuple(self.keywords[name].choices) if name in self.keywords else ()

    def get_arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments of `function`, but for masks. Other entries of `settings` are ignored."""
        arguments: dict[str, Any] = {}
        for group in self.groups:
            value = settings.get(group.name)
            if group.unpack:
                arguments |= {} if value is None else value.get_values()
                arguments |= {name: settings[name] for name in group.get_parameters() if name in settings}
            elif value is not None:
                arguments[group.name] = value
        arguments |= {name: settings.get(name, parameter.default) for name, parameter in self.keywords.items()}
        for mask in self.masks:
            if not isinstance(arguments.get(mask.name, ""), str):
                del arguments[mask.name]
        return arguments | {name: settings[name] for name in _STACK_ARGUMENTS if name in settings}

    def run(self, counts: Any, settings: Mapping[str, Any], progress: Progress | None = None, **extra: Any) -> Any:
        """Call `function`. `extra` holds further keyword arguments."""
        masks = {mask.name: settings[mask.name] for mask in self.masks if mask.name in settings}
        arguments = self.get_arguments(settings) | masks | extra
        if isinstance(counts, Stack):
            arguments = {name: value for name, value in arguments.items() if name not in _STACK_ARGUMENTS}
        if "progress" in inspect.signature(self.function).parameters:
            arguments["progress"] = progress
        return self.function(counts, **arguments)

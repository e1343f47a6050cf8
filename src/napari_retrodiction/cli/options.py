"""Options derived from parameter declarations. They override settings files, which override the defaults."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..analyses.base import SettingsGroup
from ..analyses.script_export import format_option_name
from ..io.reading import read
from ..io.settings import load_settings
from ..settings.base import Settings
from ..settings.fields import Parameter


def _format_help(parameter: Parameter) -> str:
    alternatives = [repr(name) for name in parameter.special_values]
    if parameter.allow_array:
        alternatives.append("an image file")
    text = f"{parameter.label}. {parameter.help}"
    if alternatives:
        text += f" Also takes {' or '.join(alternatives)}."
    text += f" Default: {parameter.get_special_name(parameter.default) or parameter.default}."
    return text.replace("%", "%%")


def add_parameter_option(parser: Any, name: str, parameter: Parameter) -> None:
    """Add an option to a parser or an argument group. Its value is None if it is not given."""
    attributes: dict[str, Any] = {"metavar": "X"}
    if any(isinstance(choice, bool) for choice in parameter.choices):
        attributes = {"action": argparse.BooleanOptionalAction}
    elif parameter.choices:
        attributes = {"choices": parameter.choices}
    parser.add_argument(format_option_name(name), help=_format_help(parameter), **attributes)


def add_settings_options(parser: argparse.ArgumentParser, groups: Sequence[SettingsGroup]) -> None:
    parser.add_argument(
        "--settings", action="append", default=[], type=Path, metavar="FILE", help="saved settings, or a saved result"
    )
    for group in groups:
        section = parser.add_argument_group(group.name)
        classes = {item.option_value: item for item in group.classes}
        descriptions = " ".join(f"{value}: {item.description}" for value, item in classes.items()).replace("%", "%%")
        if group.array_class:
            section.add_argument(format_option_name(group.name), help=f"An image file, or one of these. {descriptions}")
        elif len(classes) > 1:
            section.add_argument(format_option_name(group.name), choices=classes, type=str.lower, help=descriptions)
        for name, parameter in group.get_parameters().items():
            add_parameter_option(section, name, parameter)


def add_output_options(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--output", "-o", required=True, type=Path, metavar="PATH", help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")


def parse_value(name: str, parameter: Parameter, text: Any) -> Any:
    """Convert an option's value, which may name a special value or an image file."""
    if parameter.choices:
        return text
    if text in parameter.special_values:
        return parameter.special_values[text]
    try:
        return int(text) if parameter.integer and text.isdigit() else float(text)
    except ValueError:
        if not parameter.allow_array:
            raise ValueError(f"{format_option_name(name)} must be a number, got {text!r}.") from None
    return np.asarray(read(Path(text)))


def merge_settings_files(paths: Sequence[Path], groups: Sequence[SettingsGroup]) -> dict[str, Any]:
    """Return the contents of all files. A later file overrides an earlier one."""
    merged: dict[str, Any] = {}
    for path in paths:
        merged |= load_settings(path)
        for group in groups:
            # A result stores the arguments of its function, so an unpacked group appears by its parameters' names.
            if group.unpack and (names := merged.keys() & group.get_parameters().keys()):
                values = {name: merged.pop(name) for name in names}
                merged[group.name] = replace(merged.get(group.name, group.classes[0]()), **values)
    return merged


def _build_group(
    group: SettingsGroup, options: argparse.Namespace, saved_value: Any, default_class: type[Settings]
) -> Settings:
    classes = {item.option_value: item for item in group.classes}
    choice = getattr(options, group.name, None)
    if group.array_class and choice and choice not in classes:
        saved_value, choice = np.asarray(read(Path(choice))), None
    if group.array_class and isinstance(saved_value, np.ndarray):
        saved_value = group.array_class(saved_value)  # type: ignore[call-arg]
    if group.missing_message and not choice and saved_value is None:
        raise ValueError(group.missing_message)
    if saved_value is not None and not isinstance(saved_value, group.classes):
        raise ValueError(f"The saved {group.name} must be one of {', '.join(classes)}, got {saved_value!r}.")

    settings_class = classes[choice] if choice else default_class if saved_value is None else type(saved_value)
    parameters = settings_class.get_parameters()
    values = saved_value.get_values() if type(saved_value) is settings_class else {}
    for name in group.get_parameters():
        if (text := getattr(options, name)) is None:
            continue
        if name not in parameters:
            selection = f"{format_option_name(group.name)} {settings_class.option_value}"
            raise ValueError(f"{format_option_name(name)} does not apply to {selection}.")
        values[name] = parse_value(name, parameters[name], text)
    return settings_class(**values)


def build_settings(
    groups: Sequence[SettingsGroup], options: argparse.Namespace, saved: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `Settings` of each group."""
    settings: dict[str, Any] = {}
    for group in sorted(groups, key=lambda group: group.get_default_classes is not None):
        candidates = group.get_default_classes(settings) if group.get_default_classes else group.classes[:1]
        given_names = {name for name in group.get_parameters() if getattr(options, name) is not None}
        default_class = next(
            (item for item in candidates if given_names <= item.get_parameters().keys()), candidates[0]
        )
        settings[group.name] = _build_group(group, options, saved.get(group.name), default_class)
    return settings

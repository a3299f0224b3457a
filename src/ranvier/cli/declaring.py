"""Click's commands from annotated functions, so that each option's name, type and default are written once."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import click

from ranvier.cli.mistakes import reported

_PATH = click.Path(path_type=Path)


class WholeNumber(click.IntRange):
    name = "whole number"  # Click would refuse `x` as no "integer range"


class Option:
    """The rest of an option, as `click.Option` takes it. `check` returns a given value, or raises `BadParameter`."""

    def __init__(self, *names: str, check: Callable[[Any], Any] = lambda value: value, **settings: Any) -> None:
        self.names, self.check, self.settings = names, check, settings


def as_command(function: Callable[..., None]) -> click.Command:
    """A command that reports mistakes. A parameter that is a dataclass stands for an option for each field."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}

    def run(**given: Any) -> None:
        with reported():
            made = {name: kind(**{f.name: given.pop(f.name) for f in fields(kind)}) for name, kind in groups.items()}
            function(**given, **made)

    parts = (inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]] for name in own)
    parameters = [_declared(each) for part in parts for each in part]
    return click.Command(function.__name__, callback=run, params=parameters, help=function.__doc__)


def _declared(parameter: inspect.Parameter) -> click.Parameter:
    """An `Option` in the annotation makes an option, and plain text makes a positional path with that help."""
    name, (kind, option) = parameter.name, get_args(parameter.annotation)
    if isinstance(option, str):
        return click.Argument([name], type=_PATH, help=option)
    kind = get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind
    settings: dict[str, Any] = {
        "type": click.Choice(get_args(kind)) if get_origin(kind) is Literal else {Path: _PATH}.get(kind, kind),
        "callback": lambda _, __, value: None if value in (None, ()) else option.check(value),
    }
    if get_origin(kind) is Sequence:
        settings |= {"type": str, "multiple": True}
    elif kind is bool:
        settings["is_flag"] = True
    elif parameter.default is not None:
        is_required = parameter.default is parameter.empty
        settings |= {"required": True} if is_required else {"default": parameter.default, "show_default": True}
    return click.Option([*(option.names or [f"--{name.replace('_', '-')}"]), name], **settings | option.settings)

"""Makes flags, YAML keys and `--help` of settings dataclasses.

A field is a flag. Its type says what it takes, and its line under `Args:` in the docstring is its help.
Its metadata goes to `add_argument`.
"""

import argparse
import difflib
import json
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, fields, replace
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin

import docstring_parser
import yaml
from pydantic import TypeAdapter, ValidationError

from dbert.errors import UserError

T = TypeVar("T")
Values = dict[str, Any]  # by flag, without the dashes

_IN_WORDS: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a list like its default",
    dict: "a mapping such as {key: 1}",
}
_METAVARS: dict[Any, str] = {int: "N", float: "X", bool: "true|false", str: "TEXT", tuple: "LIST", dict: "MAPPING"}


@dataclass(frozen=True)
class Section:
    """Marks a field that is itself a settings dataclass: `model: Annotated[ModelSettings, Section("model.")]`."""

    prefix: str = ""


class Parser(argparse.ArgumentParser):
    """Takes any type hint as a flag's `type`. Ends each mistake in one line, which names what was probably meant."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.settings: dict[str, Any] = {}  # the type of each flag that is a field

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        return super().add_argument(*names, **self._options(names[0], **options))

    def add_settings(self, settings: Any, prefix: str = "", without: Container[str] = ()) -> None:
        """Adds a flag for each field, after any positional arguments. Only those that are typed get parsed values."""
        docstring = docstring_parser.parse(settings.__doc__)
        helps = {parameter.arg_name: parameter.description for parameter in docstring.params}
        group = self.add_argument_group((docstring.short_description or "").rstrip("."))
        for field, section in _fields(settings):
            if section:
                self.add_settings(get_args(field.type)[0], prefix + section.prefix)
            elif field.name not in without and prefix + field.name not in self.settings:  # as an inherited one may be
                self._add_field(group, prefix + field.name, field, helps[field.name])

    def read_flags(self, arguments: list[str]) -> argparse.Namespace:
        for flag in (argument.partition("=")[0] for argument in arguments):
            if flag.startswith("--") and flag != "--":
                self._refuse_unknown(flag, self._option_string_actions)
        return self.parse_args(arguments)

    def read_values(self, written: Mapping[str, Any]) -> Values:
        """Reads settings from YAML or JSON, nested or dotted, each as its flag would be read."""
        values = flattened(written, leaves=self.settings)
        for name in values:
            self._refuse_unknown(name, self.settings)
        return {name: self._parse(f"--{name}", self.settings[name], value) for name, value in values.items()}

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{' '.join(message.split())}; see `{self.prog} --help`")

    def _add_field(self, group: Any, name: str, field: Field[Any], text: str | None) -> None:
        """Adds a field's flag. Its default goes only into the help, so parsing returns just what was typed."""
        kind = self.settings[name] = field.type
        default = field.default if field.default_factory is MISSING else field.default_factory()
        text = (text or "").replace("%", "%%")  # argparse takes help as a format
        options = self._options(f"--{name}", type=kind, default=default, help=text) | {"default": argparse.SUPPRESS}
        has_positionals = not all(action.option_strings for action in self._actions)
        if kind is bool and has_positionals:  # a switch that could take a value would swallow the file after it
            options = {"action": "store_true", "default": argparse.SUPPRESS, "help": options["help"]}
        elif bool in _alternatives(kind) and not has_positionals:
            options |= {"nargs": "?", "const": True}
        elif item := _item_of(kind):
            options |= {"nargs": "+", "type": partial(self._parse, f"--{name}", item)}
        group.add_argument(f"--{name}", **options | dict(field.metadata))

    def _options(self, flag: str, **options: Any) -> dict[str, Any]:
        if kind := options.get("type"):
            options.setdefault("metavar", "|".join(_METAVARS.get(each, each) for each in _alternatives(kind)))
            options["type"] = partial(self._parse, flag, kind)
        if (default := options.get("default")) not in (None, argparse.SUPPRESS) and default is not False:
            shown = json.dumps(default).replace('"', "")
            options["help"] = f"{options.get('help') or ''} Default: {shown}."
        return options

    def _parse(self, flag: str, kind: Any, written: Any) -> Any:
        """Parses a value from its text, so that `true` is no number and `123` may be a folder."""
        if (item := _item_of(kind)) and written is not None:
            return [self._parse(flag, item, each) for each in (written if isinstance(written, list) else [written])]
        value: Any = None if written is None else str(written)
        try:
            if value and _alternatives(kind) != [str]:  # text stays text, even "[a, b]" and "null"
                value = None if value == "null" else yaml.load(value, yaml.BaseLoader) if value[0] in "[{" else value
            return TypeAdapter(kind).validate_python(value)
        except (ValidationError, yaml.YAMLError):
            if written is None:
                self.error(f"{flag} needs a value")
            wanted = " or ".join(_IN_WORDS.get(each, each) for each in _alternatives(kind))
            self.error(f"{flag}: needs {wanted}, not {str(written) or 'nothing'}")

    def _refuse_unknown(self, name: str, known: Mapping[str, Any]) -> None:
        if name not in known:
            self.error(f"{name} is not a setting{suggestion(name, known)}")


def settings_from(values: Mapping[str, Any], kind: type[T], prefix: str = "") -> T:
    """Builds a settings dataclass and its sections from values keyed by flag. Missing ones keep their defaults."""
    given = {}
    for field, section in _fields(kind):
        if section:
            given[field.name] = settings_from(values, get_args(field.type)[0], prefix + section.prefix)
        elif prefix + field.name in values:
            given[field.name] = values[prefix + field.name]
    return kind(**given)


def filled(settings: T, **defaults: Any) -> T:
    """Returns a copy of the settings with these defaults in the fields that are None."""
    given: Any = settings
    return replace(given, **{name: value for name, value in defaults.items() if getattr(given, name) is None})


def values_of(settings: Any, prefix: str = "") -> Values:
    """Reverses `settings_from`. A tuple becomes a list, as it does in JSON."""
    values: Values = {}
    for field, section in _fields(settings):
        value = getattr(settings, field.name)
        if section:
            values |= values_of(value, prefix + section.prefix)
        else:
            values[prefix + field.name] = list(value) if isinstance(value, tuple) else value
    return values


def flattened(values: Mapping[str, Any], prefix: str = "", leaves: Container[str] = ()) -> Values:
    """Flattens nested keys with dots: {"model": {"size": "tiny"}} gives {"model.size": "tiny"}."""
    flat: Values = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        is_nested = isinstance(value, dict) and name not in leaves
        flat |= flattened(value, f"{name}.", leaves) if is_nested else {name: value}
    return flat


def suggestion(misspelt: str, known: Iterable[str]) -> str:
    closest = difflib.get_close_matches(misspelt, list(known), n=1)
    return f" (did you mean {closest[0]}?)" if closest else ""


def _fields(settings: Any) -> Iterator[tuple[Field[Any], Section | None]]:
    for field in fields(settings):
        yield field, get_args(field.type)[1] if get_origin(field.type) is Annotated else None


def _item_of(kind: Any) -> Any:
    """Returns a list type's item type, such as int for `list[int] | None`, and None for any other type."""
    alternatives = get_args(kind) if get_origin(kind) is UnionType else [kind]
    return next((get_args(each)[0] for each in alternatives if get_origin(each) is list), None)


def _alternatives(kind: Any) -> list[Any]:
    """Lists what a type allows: `int | Literal["best"] | None` gives [int, "best"]."""
    if get_origin(kind) in (Union, UnionType, Literal, list):
        return [each for part in get_args(kind) for each in _alternatives(part)]
    return [] if kind is NoneType else [get_origin(kind) or kind]

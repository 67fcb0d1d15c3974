"""Makes flags, YAML keys and `--help` of settings dataclasses."""

import dataclasses
import difflib
import re
from collections.abc import Container, Iterable
from typing import Any, NoReturn, TypeVar

import docstring_parser
import jsonargparse
from pydantic import TypeAdapter

from dbert.errors import UserError

T = TypeVar("T")

_TYPES_IN_WORDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}
# Expected a <class 'int'>. Got value: 0.1
_WRONG_TYPE = re.compile(
    r"(?:Does not validate .*?)?(Expected a (?:<class|typing\.Literal).*?)(?:Got|Given) value: ?(.*)"
)


class Parser(jsonargparse.ArgumentParser):
    """Ends each mistake in one line, which names the setting that was probably meant."""

    def add_settings(self, settings: Any, without: Container[str] = ()) -> None:
        """A flag for each field of a dataclass. Those that are true or false are switches, and take no value."""
        docstring = docstring_parser.parse(settings.__doc__)
        helps = {parameter.arg_name: parameter.description for parameter in docstring.params}
        group = self.add_argument_group((docstring.short_description or "").rstrip("."))
        for field in dataclasses.fields(settings):
            if field.name in without or field.name not in helps:  # an inherited one is added with its own class
                continue
            flag, text = f"--{field.name}", helps[field.name] or ""
            if field.type is bool:
                group.add_argument(flag, action="store_true", help=text)
            elif field.type == str | None:  # untyped, or jsonargparse would read "[a, b]" and "null" as YAML
                group.add_argument(flag, help=text)
            else:
                group.add_argument(flag, type=field.type, default=field.default, help=text)

    def read_flags(self, arguments: list[str], defaults: bool = True) -> jsonargparse.Namespace:
        flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
        self.refuse_unknown(flags, prefix="--")
        values = self.parse_args(arguments, defaults=defaults)
        self.refuse_nulls(values)
        return values

    def refuse_nulls(self, values: jsonargparse.Namespace) -> None:
        """jsonargparse lets a null through, whatever the type."""
        defaults = self.get_defaults()
        for name, value in values.items():
            if value is None and defaults.get(name) is not None:
                self.error(f"--{name} needs a value")

    def refuse_unknown(self, names: Iterable[str], prefix: str = "") -> None:
        known = [prefix + flag[2:] for action in self._actions for flag in action.option_strings if flag[:2] == "--"]
        for name in names:
            if name not in known and name != prefix:
                self.error(f"{name} is not a setting{suggestion(name, known)}")

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        line = re.sub(r'^Parser key "(.*?)":', r"--\1:", " ".join(message.split()))
        line = _WRONG_TYPE.sub(_in_words, line)
        raise UserError(f"{line}; see `{self.prog} --help`")


def _in_words(wrong_type: re.Match[str]) -> str:
    expected, value = wrong_type.groups()
    names = re.findall(r"'(.*?)'", expected.partition("Given value type")[0])
    wanted = " or ".join(_TYPES_IN_WORDS.get(name, name) for name in names if name != "NoneType")
    return f"needs {wanted}, not {value or 'nothing'}"


def suggestion(misspelt: str, known: Iterable[str]) -> str:
    closest = difflib.get_close_matches(misspelt, list(known), n=1)
    return f" (did you mean {closest[0]}?)" if closest else ""


def settings_from(values: jsonargparse.Namespace, kind: type[T]) -> T:
    """The values that the dataclass has fields for."""
    return TypeAdapter(kind).validate_python(values.as_dict())

"""Makes flags, YAML keys and `--help` of settings dataclasses."""

import difflib
from collections.abc import Iterable
from typing import NoReturn, TypeVar

import jsonargparse
from pydantic import TypeAdapter

from dbert.errors import UserError

T = TypeVar("T")


class Parser(jsonargparse.ArgumentParser):
    """Ends each mistake in one line, which names the setting that was probably meant."""

    def read_flags(self, arguments: list[str], defaults: bool = True) -> jsonargparse.Namespace:
        flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
        self.refuse_unknown(flags, prefix="--")
        return self.parse_args(arguments, defaults=defaults)

    def refuse_unknown(self, names: Iterable[str], prefix: str = "") -> None:
        known = [prefix + flag[2:] for action in self._actions for flag in action.option_strings if flag[:2] == "--"]
        for name in names:
            if name not in known and name != prefix:
                self.error(f"{name} is not a setting{suggestion(name, known)}")

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(f"{' '.join(message.split())}; see `{self.prog} --help`")


def suggestion(misspelt: str, known: Iterable[str]) -> str:
    closest = difflib.get_close_matches(misspelt, list(known), n=1)
    return f" (did you mean {closest[0]}?)" if closest else ""


def settings_from(values: jsonargparse.Namespace, kind: type[T]) -> T:
    """The values that the dataclass has fields for."""
    return TypeAdapter(kind).validate_python(values.as_dict())

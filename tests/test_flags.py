from dataclasses import dataclass, field
from typing import Annotated, Literal

import pytest

from dbert.errors import UserError
from dbert.flags import Parser, Section, settings_from, values_of


@dataclass(frozen=True)
class Inner:
    """Inner.

    Args:
        kind: Which.
        pair: Two rates.
    """

    kind: Literal["a", "b"] = "a"
    pair: tuple[float, float] = (0.5, 0.25)


@dataclass(frozen=True)
class Outer:
    """Outer.

    Args:
        count: How many.
        text: Any.
        switch: On or off.
        files: Several.
    """

    inner: Annotated[Inner, Section("inner.")]
    count: int | None = 0
    text: str | None = None
    switch: bool = False
    files: list[str] = field(default_factory=list)


def parser_of(*positionals):
    parser = Parser(prog="toy")
    for name in positionals:
        parser.add_argument(name)
    parser.add_settings(Outer)
    return parser


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ([], {}),
        (["--count=3", "--count", "010"], {"count": 10}),
        (["--count", "null"], {"count": None}),
        (["--text", "null"], {"text": "null"}),
        (["--text", "[a, b]"], {"text": "[a, b]"}),
        (["--switch", "--count", "1"], {"switch": True, "count": 1}),
        (["--switch", "--switch", "false"], {"switch": False}),
        (["--inner.pair", "[1e-3, 1]"], {"inner.pair": (0.001, 1.0)}),
        (["--files", "1", "null"], {"files": ["1", "null"]}),
    ],
)
def test_a_command_gives_just_the_flags_that_it_names(arguments, values):
    assert vars(parser_of().read_flags(arguments)) == values


def test_a_switch_does_not_swallow_the_file_after_it():
    assert vars(parser_of("source").read_flags(["--switch", "no"])) == {"switch": True, "source": "no"}


def test_yaml_values_are_read_as_their_flags_are():
    values = parser_of().read_values({"inner": {"pair": ["1e-3", 1]}, "inner.kind": "b", "text": 12, "files": "one"})
    settings = settings_from(values, Outer)
    assert settings == Outer(Inner("b", (0.001, 1.0)), text="12", files=["one"])
    assert settings_from(parser_of().read_values(values_of(settings)), Outer) == settings


@pytest.mark.parametrize(
    ("written", "line"),
    [
        ({"count": True}, "--count: needs a whole number, not True;"),
        ({"switch": None}, "--switch needs a value;"),
        ({"inner": {"kind": "c"}}, "--inner.kind: needs a or b, not c;"),
        ({"inner.pair": "[1,"}, "--inner.pair: needs a list like its default, not [1,;"),
        ({"inner": {"knd": "a"}}, "inner.knd is not a setting (did you mean inner.kind?);"),
    ],
)
def test_a_wrong_value_ends_in_one_line(written, line):
    with pytest.raises(UserError) as refused:
        parser_of().read_values(written)
    assert str(refused.value) == f"{line} see `toy --help`"


def test_help_shows_choices_and_defaults():
    text = " ".join(parser_of().format_help().split())
    for line in ("--inner.kind a|b Which. Default: a.", "Default: [0.5, 0.25].", "--count N How many. Default: 0."):
        assert line in text

"""Puts a dialogue's turns in order, or checks that they are."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, Self, TypeVar

import dateutil.parser

from dbert.corpus.findings import BadRecord, Reading, glimpse
from dbert.corpus.schema import names
from dbert.corpus.settings import NO_COLUMN

T = TypeVar("T")
Place = tuple[float, float]  # the two differ for a date such as 01/02/2024: with the month first, and with the day

_DATE = re.compile(r"(\d{1,4})[/.-]\d\d?[/.-]\d{1,4}\b.{0,30}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")  # 00:20:57,256
_NUMBERED = re.compile(r"[A-Za-z_#]+(\d+)|\S{1,99}[_#](\d+)")  # u10, MUL0484_12


@dataclass(frozen=True)
class Order:
    key: str
    is_trusted: bool  # to reorder turns; if not, they must agree with it
    is_asked: bool = False

    @classmethod
    def by_name(cls, keys: Sequence[str]) -> Self | None:
        numbers, times = names.TURN_NUMBER.among(keys), names.TIME.among(keys)
        return cls((numbers or times)[0], is_trusted=bool(numbers)) if numbers or times else None

    def place_of(self, turn: Any) -> Place | None:
        value = turn.get(self.key) if isinstance(turn, dict) else None
        if (place := place_of(value)) is None and self.is_trusted:
            raise BadRecord(f"its {self.key} is {glimpse(value)}, which is no number or time to order turns by")
        return place

    def apply(
        self, turns: list[T], places: list[Place | None], reading: Reading, shown: Callable[[list[T]], Any]
    ) -> list[T]:
        known = [place for place in places if place]
        if any(all(earlier[way] <= later[way] for earlier, later in pairwise(known)) for way in (0, 1)):
            return turns
        month_first, day_first = (
            sorted(range(len(turns)), key=[place[way] if place else 0 for place in places].__getitem__)
            for way in (0, 1)
        )
        ordered = [turns[index] for index in month_first]
        if not self.is_trusted:
            choices = {f"--order_by {self.key}": shown(ordered), f"--order_by {NO_COLUMN}": shown(turns)}
            raise reading.ambiguity(choices)
        if month_first != day_first:
            raise BadRecord(f"its order depends on whether {self.key} has the day or the month first")
        if len(set(known)) < len(known) and not self.is_asked:
            raise BadRecord(
                f"{self.key} starts again within one dialogue, so two may share an id; "
                "--dialogue_column takes several columns, and --order_by says how to order the turns"
            )
        return ordered


def place_of(value: Any) -> Place | None:
    text = str(value).strip()
    if text.isdecimal():  # most are
        return (number := float(text), number)
    with suppress(ValueError):
        return (number, number) if math.isfinite(number := float(text)) else None
    with suppress(ValueError):
        return (seconds := _seconds(datetime.fromisoformat(text)), seconds)
    if date := _DATE.fullmatch(text):
        with suppress(ValueError, OverflowError):
            one, other = (dateutil.parser.parse(text, dayfirst=way) for way in (False, len(date[1]) < 4))
            return _seconds(one), _seconds(other)
    if clock := _CLOCK.fullmatch(text):
        return (seconds := int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", ".")), seconds)
    numbered = _NUMBERED.fullmatch(text)
    return (number := float(numbered[1] or numbered[2]), number) if numbered else None


def _seconds(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

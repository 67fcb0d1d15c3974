"""Puts a dialogue's turns in order, or checks that they are."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, Self

import dateutil.parser

from dbert.corpus.layout import Layout, column
from dbert.corpus.reading import OutOfOrder
from dbert.errors import excerpt
from dbert.messages.content import BadRecord

Place = tuple[float, float]  # the two differ for a date such as 01/02/2024: with the month first, and with the day

_COUNTS = [[kind(number) for number in range(first, 256)] for kind in (str, int) for first in (0, 1)]  # the usual ones
_DATE = re.compile(r"(\d{1,4})[/.-]\d\d?[/.-]\d{1,4}\b.{0,30}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")  # 00:20:57,256
_NUMBERED = re.compile(r"[A-Za-z_#]+(\d+)|\S{1,99}[_#](\d+)")  # u10, MUL0484_12


@dataclass(frozen=True)
class Order:
    key: str | None
    may_reorder: bool  # if not, the turns must agree with it
    counts: bool  # so that no two turns of a dialogue have one place
    is_reversed: bool

    @classmethod
    def of(cls, layout: Layout) -> Self:
        counts = not layout.order_by and bool(column(layout.number_column))
        key = column(layout.order_by or column(layout.number_column) or layout.order_check)
        return cls(key, bool(layout.order_by) or counts, counts, bool(layout.newest_first))

    def indices(self, values: list[Any], size: int) -> list[int] | None:
        """Lists the turns in their order, or gives None if that is how they stand."""
        if not self.is_reversed:
            return self._sorted(values)
        return [size - 1 - index for index in self._sorted(values[::-1]) or range(size)]

    def _sorted(self, values: list[Any]) -> list[int] | None:
        if values in (count[: len(values)] for count in _COUNTS):
            return None
        places = list(map(place_of, values))
        if self.may_reorder and None in places:
            value = excerpt(values[places.index(None)])
            raise BadRecord(f"its {self.key} is {value}, which is no number or time to order turns by")
        known = [place for place in places if place]
        if any(all(earlier[way] <= later[way] for earlier, later in pairwise(known)) for way in (0, 1)):
            return None
        if not self.may_reorder:
            raise OutOfOrder(
                f"its turns go against their {self.key}; say which to trust, with --order_by {self.key} or none"
            )
        month_first, day_first = (sorted(range(len(known)), key=[p[way] for p in known].__getitem__) for way in (0, 1))
        if month_first != day_first:
            raise BadRecord(f"its order depends on whether {self.key} has the day or the month first")
        if self.counts and len(set(known)) < len(known):
            raise BadRecord(
                f"{self.key} starts again within one dialogue, so two may share an id; "
                "--dialogue_column takes several columns, and --order_by says how to order the turns"
            )
        return month_first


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

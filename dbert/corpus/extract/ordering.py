"""Puts a dialogue's turns in order, or checks that they are."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any

import dateutil.parser

from dbert.corpus.layout import Layout, column
from dbert.corpus.reading import OutOfOrder
from dbert.errors import excerpt
from dbert.messages.content import BadRecord

SortKey = tuple[float, float]  # with the month first, and with the day first, for a date such as 01/02/2024

_COUNTS = [[kind(number) for number in range(first, 256)] for kind in (str, int) for first in (0, 1)]  # sorted already
_DATE = re.compile(r"(\d{1,4})[/.-]\d\d?[/.-]\d{1,4}\b.{0,30}")
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")  # 00:20:57,256
_NUMBERED = re.compile(r"[A-Za-z_#]+(\d+)|\S{1,99}[_#](\d+)")  # u10, MUL0484_12


class TurnOrder:
    """Says which column orders a dialogue's turns, and how far it is trusted."""

    def __init__(self, layout: Layout) -> None:
        self.key = column(layout.order_by or column(layout.number_column) or layout.order_check)
        self.counts = not layout.order_by and bool(column(layout.number_column))  # so no two turns may share a number
        self.may_reorder = bool(layout.order_by) or self.counts  # if not, the file's order must agree with the column
        self.is_reversed = bool(layout.newest_first)

    def indices(self, values: list[Any], size: int) -> list[int] | None:
        """Returns the turns' indices in order, given their numbers or times, or None if they are in order already."""
        if not self.is_reversed:
            return self._argsort(values)
        return [size - 1 - index for index in self._argsort(values[::-1]) or range(size)]

    def _argsort(self, values: list[Any]) -> list[int] | None:
        if values in (count[: len(values)] for count in _COUNTS):
            return None
        keys = list(map(sort_key, values))
        if self.may_reorder and None in keys:
            value = excerpt(values[keys.index(None)])
            raise BadRecord(f"its {self.key} is {value}, which is no number or time to order turns by")
        known = [key for key in keys if key]
        if any(all(earlier[way] <= later[way] for earlier, later in pairwise(known)) for way in (0, 1)):
            return None
        if not self.may_reorder:
            fix = f"say which to trust, with --order_by {self.key} or none"
            raise OutOfOrder(f"its turns go against their {self.key}; {fix}")
        month_first, day_first = (sorted(range(len(known)), key=[p[way] for p in known].__getitem__) for way in (0, 1))
        if month_first != day_first:
            raise BadRecord(f"its order depends on whether {self.key} has the day or the month first")
        if self.counts and len(set(known)) < len(known):
            raise BadRecord(
                f"{self.key} starts again within one dialogue, so two may share an id; "
                "--dialogue_column takes several columns, and --order_by says how to order the turns"
            )
        return month_first


def sort_key(value: Any) -> SortKey | None:
    """Parses a number, a date, a time or a numbered id into a key to sort by, or returns None."""
    text = str(value).strip()
    if text.isdecimal():  # the usual case
        return (number := float(text), number)
    with suppress(ValueError):
        return (number, number) if math.isfinite(number := float(text)) else None
    with suppress(ValueError):
        return (seconds := _timestamp(datetime.fromisoformat(text)), seconds)
    if date := _DATE.fullmatch(text):
        with suppress(ValueError, OverflowError):
            one, other = (dateutil.parser.parse(text, dayfirst=way) for way in (False, len(date[1]) < 4))
            return _timestamp(one), _timestamp(other)
    if clock := _CLOCK.fullmatch(text):
        return (seconds := int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", ".")), seconds)
    numbered = _NUMBERED.fullmatch(text)
    return (number := float(numbered[1] or numbered[2]), number) if numbered else None


def _timestamp(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

"""Finds where a reply's text goes round in a loop, and takes the extra rounds out.

Banning repeated tokens while decoding makes the model write something else in their place, such as another digit or
another byte of a character. Deleting whole rounds afterwards adds nothing, so the numbers and characters that remain
are those that the model wrote.
"""

import re
from itertools import groupby
from operator import eq
from typing import NamedTuple
from unicodedata import east_asian_width

_WIDE = 3  # an ideograph or an emoji says about as much as three letters
_SHORTEST_LOOP = 7 * _WIDE  # not counting its first round; people rarely repeat so much
_SHORTEST_KEPT = 2 * _WIDE  # so that laughter is still laughter
_COMMAS = ",;，；、"
_CLAUSE_ENDS = tuple(_COMMAS + ".!?。！？")

_DIGIT = (
    r"0x[\da-f]+|\b[\da-f]{1,4}(?::[\da-f]{1,4}){2,}\b"  # hexadecimal, and addresses
    r"|[\d〇零幺一二两三四五六七八九十百千万亿壹贰叁肆伍陆柒捌玖拾佰仟]"
    r"|\b(?:zero|one|two|three|four|five|six|seven|eight|nine)\b"
)
# A unit is a character, or a number with all its separators, so that 1,000,000 and 2 x 2 x 2 repeat nothing.
_UNIT = re.compile(rf"(?:{_DIGIT})(?:[\Wx]*(?:{_DIGIT}))*|.", re.IGNORECASE | re.DOTALL)


class _Loop(NamedTuple):
    start: int
    period: int  # the length of a round, in units
    end: int  # which may lie inside a round


def without_loops(text: str) -> str:
    """Returns the text with each loop said once, and with all that comes before and after it."""
    pieces = [text[start : start + _SHORTEST_LOOP // _WIDE] for start in range(len(text))]
    if len(set(pieces)) == len(pieces):  # most replies repeat nothing, and are spared the quadratic search
        return text
    units = [*_UNIT.findall(text), " "]  # the space completes the last round of "no way. no way."
    while loop := _find_loop(units):
        start, period, end = loop
        if units[end - period].startswith("".join(units[end:-1])):
            del units[end:-1]  # the reply was cut inside a number, which must not be taken for another
        kept = period * -(-_SHORTEST_KEPT // _spoken_size(units[start : start + period]))
        before, after = units[: start + kept], units[end - (end - start) % period :]
        units = _closed(before, after) if end >= len(units) - 1 else before + after
    return "".join(units[:-1])


def _find_loop(units: list[str]) -> _Loop | None:
    """Finds the loop with the shortest round: a long run of units that equal those one period before them."""
    for period in range(1, len(units) // 2 + 1):
        end = period
        for repeats, run in groupby(map(eq, units, units[period:])):
            start, end = end, end + len(list(run))
            if repeats and end - start >= period and _spoken_size(units[start:end]) >= _SHORTEST_LOOP:
                return _Loop(start - period, period, end)
    return None


def _closed(said: list[str], unfinished_round: list[str]) -> list[str]:
    """Ends a text that looped to its end with a whole clause, if one ends where the next round would begin."""
    for units in (said, said + unfinished_round[:1]):
        if (text := "".join(units).rstrip()).endswith(_CLAUSE_ENDS):
            return [*_UNIT.findall(text.rstrip(_COMMAS + " ") or text), " "]
    return said + unfinished_round


def _spoken_size(units: list[str]) -> int:
    return sum(_WIDE if east_asian_width(character) in ("W", "F") else 1 for character in "".join(units))

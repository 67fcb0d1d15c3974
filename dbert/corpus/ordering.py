"""The values that turns can be put in order by."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dbert.corpus.findings import BadRecord, glimpse

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")  # 00:20:57,256
_NUMBERED = re.compile(r"[A-Za-z_#]+(\d+)|.+[_#](\d+)")  # u10, MUL0484_12


def order_key(value: Any) -> float:
    """Dates such as 01/02/2024 are refused, since the day or the month may come first."""
    text = str(value).strip()
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    with suppress(ValueError):
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if " " not in text and len(text) < 100 and (numbered := _NUMBERED.fullmatch(text)):
        return int(numbered[1] or numbered[2])
    raise BadRecord(
        f"turns cannot be ordered by {glimpse(value)}, which is no number, and no time like 2024-01-31 10:00"
    )


def is_orderable(value: Any) -> bool:
    try:
        order_key(value)
    except BadRecord:
        return False
    return True

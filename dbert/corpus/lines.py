"""A text file as numbered lines."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from dbert.errors import UserError, one_line
from dbert.storage import Location

MAX_DIALOGUE_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Line:
    source: Location
    number: int
    text: str  # without the space around it

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.source}, line {self.number}: {problem}")


def read_lines(source: Location, encoding: str) -> Iterator[Line]:
    try:
        with io.TextIOWrapper(source.stream(), encoding) as file:
            for number in count(1):
                text = file.readline(MAX_DIALOGUE_CHARACTERS + 1)
                if not text:
                    return
                line = Line(source, number, text.strip().removeprefix("\N{BYTE ORDER MARK}"))
                if len(text) > MAX_DIALOGUE_CHARACTERS:
                    raise line.error(f"longer than the limit of {MAX_DIALOGUE_CHARACTERS:,} characters")
                if "\0" in text:
                    raise line.error(f"this is not {encoding} text; name the file's encoding with --encoding")
                yield line
    except FileNotFoundError:
        raise UserError(f"{source} does not exist") from None
    except UnicodeError as error:
        raise UserError(
            f"{source} is not {encoding} text; name its encoding, as in --encoding gb18030, cp1252 or utf-16"
        ) from error
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is not a text encoding that Python knows") from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"cannot read {source}: {one_line(error)}") from error

"""A text file as numbered lines."""

import codecs
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import cast

from dbert.errors import UserError, one_line
from dbert.storage import Location

MAX_DIALOGUE_CHARACTERS = 1_000_000

_ARCHIVE_NAME = re.compile(r"\.(zip|7z|rar|tgz|tar(\.\w+)?)$", re.IGNORECASE)  # all.zip, all.tar.gz
_COMPRESSED_START = re.compile("\x1f|BZh|.7zXZ|PK\x03\x04")  # gzip, bzip2, xz, zip

# A decoder works ahead of the lines, so its own error cannot say in which line the bad byte is.
codecs.register_error("dbert.nul", lambda error: ("\0", cast(UnicodeDecodeError, error).end))


@dataclass(frozen=True)
class Line:
    source: Location
    number: int
    text: str  # without the space around it

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.source}, line {self.number}: {problem}")


def read_lines(source: Location, encoding: str) -> Iterator[Line]:
    if _ARCHIVE_NAME.search(str(source)):
        raise UserError(f"{source} is an archive; unpack it, and name the files that hold dialogues")
    wrong_encoding = f"this is not {encoding} text; name its encoding, as in --encoding gb18030, cp1252 or utf-16"
    try:
        with io.TextIOWrapper(source.stream(), encoding, errors="dbert.nul") as file:
            for number in count(1):
                text = file.readline(MAX_DIALOGUE_CHARACTERS + 1)
                if not text:
                    return
                line = Line(source, number, text.strip().removeprefix("\N{BYTE ORDER MARK}"))
                if "\0" in text:
                    if number == 1 and _COMPRESSED_START.match(text):
                        raise UserError(f"{source} is compressed; unpack it, or end its name in .gz, .bz2 or .xz")
                    raise line.error(f"{wrong_encoding}, or remove the bad byte or NUL")
                if len(text) > MAX_DIALOGUE_CHARACTERS:
                    raise line.error(f"longer than the limit of {MAX_DIALOGUE_CHARACTERS:,} characters")
                yield line
    except FileNotFoundError:
        raise UserError(f"{source} does not exist") from None
    except UnicodeError as error:  # UTF-16 without a byte order mark
        raise UserError(f"{source}: {wrong_encoding}") from error
    except LookupError as error:
        raise UserError(f"--encoding {encoding} is not a text encoding that Python knows") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(
            f"cannot read {source}: {one_line(error)}; check that it is whole, and compressed as its name says"
        ) from error

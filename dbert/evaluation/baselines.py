"""Supplies the replies that a model's are compared with: the commonest one, and those of another system."""

import io
import re
from collections import Counter
from itertools import compress, islice

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.data.split import Split
from dbert.errors import UserError, one_line
from dbert.packing.pack import Flag
from dbert.storage import Location
from dbert.tokenizer.detokenizing import detokenize

_PACKS_COUNTED = 8192  # `prepare` has shuffled the corpus, so its first packs are a fair sample
_JSON_OR_QUOTED = re.compile(r'\{".*\}|\[".*\]|".*"')


def commonest_reply(split: Split) -> str:
    """Returns the split's commonest reply, preferring those without `[UNK]`, which a model cannot write."""
    replies = Counter(
        tuple(turn.tolist())
        for pack in split.packs(range(_PACKS_COUNTED))
        for turn in compress(pack.turns(), pack.has(Flag.REPLY))
    )
    tokenizer = split.tokenizer
    return detokenize(max(replies, key=lambda reply: (tokenizer.unk_id not in reply, replies[reply])), tokenizer)


def read_replies(file: Location, samples: int) -> list[str]:
    """Reads one reply a line. Empty lines count as empty replies only if that gives one reply for each sample."""
    lines = _read_lines(file, most=3 * samples + 100)
    written = list(filter(None, lines))
    if sum(bool(_JSON_OR_QUOTED.fullmatch(line)) for line in written) > len(written) / 2:
        raise UserError(f"{file} holds JSON or quoted cells, which would be scored as words; save the bare replies")
    if len(written) == samples:
        return written
    if len(lines) >= samples and not any(lines[samples:]):
        if written and len(written) < samples < len(lines):
            raise UserError(
                f"{file} has {len(written):,} replies and {len(lines) - len(written):,} empty lines for {samples:,} "
                "samples, so it is unclear which of those are empty replies; leave one line for each sample"
            )
        return lines[:samples]
    cause = "is its first line a title? " * (len(written) == samples + 1)
    raise UserError(
        f"{file} has {'more than ' * (len(lines) > 3 * samples + 99)}{len(written):,} replies, and there are "
        f"{samples:,} samples; {cause}it needs a line for each line of `dbert inspect DATA --split NAME --contexts`"
    )


def _read_lines(file: Location, most: int) -> list[str]:
    try:
        with io.TextIOWrapper(file.stream(), "utf-8-sig") as text:
            lines = list(islice(iter(lambda: text.readline(MAX_RECORD_CHARACTERS), ""), most))
    except FileNotFoundError:
        raise UserError(f"--replies {file} does not exist") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text ({one_line(error)}); save it as that") from error
    for number, line in enumerate(lines, 1):
        if len(line) == MAX_RECORD_CHARACTERS:
            raise UserError(f"{file}, line {number}: {TOO_LONG}")
        if "\0" in line:
            raise UserError(f"{file}, line {number}: this is not UTF-8 text, since it holds a NUL; save it as that")
    return [line.strip() for line in lines]

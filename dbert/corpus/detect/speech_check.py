"""Checks that a sample's turns are speech, whatever the format, and whether flags were typed or detected."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from dbert.corpus.detect.sample import UnclearLayout
from dbert.corpus.detect.structure import is_transcript
from dbert.corpus.dialogue import Turn
from dbert.corpus.layout import Layout
from dbert.corpus.values import are_ids, are_names, fraction
from dbert.errors import excerpt
from dbert.messages.names import canonical
from dbert.messages.roles import is_role

_CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[AaPp][Mm])?"
_DATE = r"\d{1,4}[/.-]\d\d?[/.-]\d{1,4}"
_TIME = re.compile(rf"[\[(]?(?:{_DATE}(?:,? |T))?{_CLOCK}(?:Z|[+-][\d:]+)?[\])]?|{_DATE}|1\d{{9}}(?:\d{{3}}|\.\d+)?")
_STAMPED = re.compile(rf"(?:{_TIME.pattern})\s.*", re.DOTALL)
# Bo Li, [03.04.21 09:00]; [09:00] bo#12; [Bo] [09:00] Hello; 00:01 --> 00:02
_HEADER = re.compile(
    rf"(?!(?:At|By|Until|About|Around) )(?:[^\sa-z]\S{{0,30}}\s+){{1,3}}[\[(]?(?:{_TIME.pattern})[:：]?"
    rf"|.{{0,40}}\[[^\[\]]*{_CLOCK}\].*|{_CLOCK}\s*-->.*",
    re.DOTALL,
)
_SPEAKER = re.compile(r"(?:[^\W\da-z]\w{0,20}+ ?){1,3}[:：]")  # FIRST CITIZEN:
_ID = re.compile(r"[A-Za-z]+[_-]?\d{2,}(?:\.json)?|[A-Za-z]+[_-]\d+|(?=.*\d)(?=.*[a-f])[\da-f-]{8,}")  # MUL01, msg_7
_WORDS = re.compile(r"\w[\w ]*:?")
_NOTICE = re.compile(r"\[[A-Za-z][^\[\]]{3,}\]|<[^<>]{4,}>|__\w+__|.{1,40} (?:joined|left) (?:the \w+|#\S+)")
_MAX_CLASSES = 8
# Each has the slice of turns to look at, and the JMESPath slice that would leave those turns out.
_POSITIONS = {
    "odd turns": (slice(0, None, 2), "[1::2]"),
    "even turns": (slice(1, None, 2), "[::2]"),
    "first turns": (slice(1), "[1:]"),
    "last turns": (slice(-1, None), "[:-1]"),
    "second turns": (slice(1, 2), None),
    "third turns": (slice(2, 3), None),
}


def check_speech(sample: Sequence[list[Turn]], layout: Layout) -> None:
    """Raises `UnclearLayout` if all turns, many turns, or those at one position look like ids, times or names."""
    dialogues = list(dict.fromkeys(tuple(turn.text for turn in turns) for turns in sample))
    texts = [text for turns in dialogues for text in turns]
    if kind := _non_speech_kind(texts):
        raise _speech_error(f"turns are {kind}", texts[0], has_dialogues=not are_ids(texts))
    if texts[1:] and fraction(is_transcript, texts) >= 0.9:
        raise _speech_error("turns are whole dialogues", texts[0])
    is_exchange, has_speakers = bool(layout.reply_column), any(turn.speaker for turns in sample for turn in turns)
    are_pairs = layout.format != "tabs" and all(len(turns) <= 2 for turns in dialogues)
    if is_exchange or not has_speakers:  # where turns name speakers, one position may well hold only numbers or words
        for position, (own, rest) in _POSITIONS.items():
            found = [text for turns in dialogues if len(turns) > 1 for text in turns[own]]
            are_answers = own.start and (is_exchange or (are_pairs and len(set(found)) > _MAX_CLASSES))
            if kind := _non_speech_kind(found, may_be_short=bool(are_answers)):
                option = {"select": layout.select + rest} if layout.select and rest else {}
                raise _speech_error(f"{position} are {kind}", found[0], option)
    counts, bare = Counter(texts), [] if has_speakers else texts
    for kind, found in {
        "times": [text for text in bare if _TIME.fullmatch(text) or _HEADER.fullmatch(text)],
        "speakers": [text for text in bare if (_is_role(text) and not text[-1].isdigit()) or _SPEAKER.fullmatch(text)],
        "ids": [text for text in bare if _ID.fullmatch(text)],
        "notices": [text for text in texts if counts[text] > 2 and _NOTICE.fullmatch(text)],
    }.items():
        if len(found) >= max(3, 0.15 * len(texts)):
            raise _speech_error(f"turns are often {kind}", found[0])


def _non_speech_kind(texts: list[str], may_be_short: bool = False) -> str | None:
    """Names what nearly all the texts are, such as "times" or "ids", or returns None if they may be speech."""
    if len(texts) < 2:
        return None
    for kind, pattern in {"times": _TIME, "ids": _ID, "text after a time": _STAMPED}.items():
        if fraction(pattern.fullmatch, texts) >= 0.9:
            return kind
    if fraction(_is_role, texts) >= 0.9:
        return "roles"
    numbers = [int(text) for text in texts if text.isdecimal() and len(text) < 10]
    if len(numbers) == len(texts) > 2 and all(later - earlier == 1 for earlier, later in pairwise(numbers)):
        return "counters"
    if may_be_short or len(texts) < 4:
        return None
    return "numbers or ids" if are_ids(texts) else "names" if are_names(texts) else None


def _is_role(text: str) -> bool:
    return len(text) < 20 and bool(_WORDS.fullmatch(text)) and len(canonical(text)) > 1 and is_role(text)


def _speech_error(problem: str, example: str, *options: dict[str, str], has_dialogues: bool = True) -> UnclearLayout:
    problem = f"its {problem}, such as {excerpt(example)}, and no speech (if they are, give --skip_speech_check)"
    return UnclearLayout(problem, *options, has_dialogues=has_dialogues)

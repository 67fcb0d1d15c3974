"""Classifies a JSON value by its structure, as a list of turns, a record, or a tree of replies."""

from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.speakers import have_speaker_labels
from dbert.corpus.formats.cells import has_lines, is_list_or_eou
from dbert.corpus.formats.records import Key
from dbert.corpus.layout import Layout
from dbert.corpus.names import key_named
from dbert.corpus.splits import parse_split
from dbert.corpus.values import are_speech, fraction, is_bare_word, non_empty
from dbert.messages.names import canonical
from dbert.messages.roles import is_role

ITEMS_SAMPLED = 16


def is_turn_list(value: Any, key: Key | None, asked: Layout, needs_speech: bool) -> bool:
    """Tells whether the value under `key` (None at the top) is one dialogue. `needs_speech` also tests its text."""
    items = [item for item in value[:ITEMS_SAMPLED] if item is not None] if isinstance(value, list) else []
    if not items:
        return False
    if any(isinstance(item, str) for item in items):
        are_turns = key in names.TURN_LIST or fraction(is_transcript, items) < 0.9
        return are_turns and (not needs_speech or are_speech(items))
    holds_one_dialogue = key in names.TURN_LIST and key not in names.DIALOGUE_LIST
    if all(isinstance(item, list) for item in items):
        if holds_one_dialogue:
            return all(len(item) == 2 and isinstance(item[1], str | dict | None) for item in items)
        return not (key is None or key in names.DIALOGUE_LIST or parse_split(key)) and are_speaker_pairs(items)
    turns = [item for item in items if isinstance(item, dict)]
    if key is None or not turns:
        return False
    if holds_one_dialogue and (all(map(multiline_text_keys, turns)) or names.exchange_keys(tuple(turns[0]))[1]):
        return True
    if names.exchange_keys(tuple(turns[0]))[1] or any(turn_list_keys(turn, asked) for turn in turns):
        return False
    ids = key_named(asked.dialogue_column, turns[0]) or next(iter(names.DIALOGUE_ID.among(turns[0])), None)
    if ids and (not holds_one_dialogue or len({str(row.get(ids)) for row in value if isinstance(row, dict)}) > 1):
        return False  # the rows of a table
    if key in names.DIALOGUE_LIST and key not in names.TURN_LIST:
        return False
    if all(len(turn) == 1 for turn in turns) and len({name for turn in turns for name in turn}) > 1:
        return not needs_speech and any(map(has_speech, turns))  # [{"Ann": "Tea?"}, {"Bo": "Please."}]
    speakers = [str(turn[name]) for turn in turns for name in names.SPEAKER.among(turn)]
    texts = [turn[name] for turn in turns for name in _text_keys(turn, asked)]
    if texts:
        return not needs_speech or any(map(is_role, speakers)) or are_speech(texts if speakers else texts[1:])
    return bool(speakers or holds_one_dialogue) and not needs_speech and any(map(has_speech, turns))


def are_speaker_pairs(items: list[Any]) -> bool:
    """Tells [["A", "hello"], ["B", "hi"]] from two dialogues, and from a question and its answer twice."""
    if len(items) < 2 or not all(isinstance(item, list) and len(item) == 2 and type(item[1]) is str for item in items):
        return False
    labels = [str(label) for label, _ in items]
    are_names = len(set(labels)) < len(labels) or all(map(str.istitle, labels)) or all(map(is_role, labels))
    take_turns = len(set(labels)) <= len(labels) / 2 and all(map(is_bare_word, " ".join(labels).split()))
    return all(type(label) is int for label, _ in items) or (all(map(is_bare_word, labels)) and are_names) or take_turns


def is_transcript(value: Any) -> bool:
    """Tells whether the value is a whole dialogue in one string."""
    return is_list_or_eou(value) or (has_lines(value) and have_speaker_labels(non_empty(value.split("\n"))))


def turn_list_keys(record: dict[str, Any], asked: Layout) -> list[str]:
    """Lists the keys that have a usual name for a dialogue, and that do hold turns."""
    named = (key for key in record if key in names.TURN_LIST)
    return names.TURN_LIST.among(key for key in named if holds_turns(record[key], key, asked))


def holds_turns(value: Any, key: str, asked: Layout) -> bool:
    if isinstance(value, str):
        return has_lines(value) or is_list_or_eou(value)
    if isinstance(value, dict):  # a list of records, stored by column
        return any(isinstance(value[name], list) for name in names.TEXT.among(value))
    return is_turn_list(value, key, asked, needs_speech=False)


def is_named_record(value: dict[str, Any], asked: Layout) -> bool:
    """Tells whether an object's keys show a dialogue, a context and its reply, a tree, or one turn of a table."""
    if turn_list_keys(value, asked) or reply_keys(value) or any(map(is_post_with_replies, value.values())):
        return True
    fields = tuple(key for key, field in value.items() if isinstance(field, str) or is_list_of_strings(field))
    if key_named(asked.reply_column, value) or names.exchange_keys(fields)[1] or names.CHOSEN.among(value):
        return True
    signs = (names.DIALOGUE_ID, names.SPEAKER, names.PARENT, names.REPLY_TO)
    return bool(_text_keys(fields, asked)) and any(kind.among(value) for kind in signs)


def reply_keys(post: Any) -> list[str]:
    """Lists the keys under which a post has its replies."""
    if not (isinstance(post, dict) and post_text_keys(post)):
        return []
    return [key for key, value in post.items() if key in names.REPLY_LIST and isinstance(value, list)]


def is_post_with_replies(value: Any) -> bool:
    return bool(reply_keys(value))


def post_text_keys(post: dict[str, Any]) -> list[str]:
    texts = [key for key, value in post.items() if isinstance(value, str)]
    return names.TEXT.among(texts) or names.CONTEXT.among(texts) or [key for key in texts if canonical(key) == "title"]


def multiline_text_keys(turn: dict[str, Any]) -> list[str]:
    """Returns the keys under which one speaker's turn is split into a list of lines, as in captions."""
    has_speaker = any(not isinstance(turn[key], list) or len(turn[key]) == 1 for key in names.SPEAKER.among(turn))
    return [key for key, value in turn.items() if has_speaker and key in names.TURN_LIST and is_list_of_strings(value)]


def has_digit(key: Key | None) -> bool:
    return isinstance(key, str) and any(character.isdigit() for character in key)


def is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value[:ITEMS_SAMPLED])


def has_speech(row: Any) -> bool:
    return isinstance(row, dict) and any(are_speech([field]) for key, field in row.items() if key not in names.METADATA)


def _text_keys(keys: Any, asked: Layout) -> list[str]:
    if asked.text_column:
        return [key] if (key := key_named(asked.text_column, keys)) else []
    return names.TEXT.among(keys)

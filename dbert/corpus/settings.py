"""Defines the flags that choose and describe the input files."""

from dataclasses import dataclass

from dbert.corpus.layout import Layout
from dbert.errors import UserError


@dataclass(frozen=True)
class ReadSettings(Layout):
    """Which files to read, and what to take from them. Unset layout flags are detected for each file.

    Args:
        encoding: The text's encoding, such as gb18030 or utf-16.
        files: A pattern, such as '*/train.zip', for the files to read in folders and archives.
        reply_role: Train this speaker's replies alone. Speakers with no name take turns as first and second.
        join_turns: Join one speaker's consecutive turns.
        validation_ids: A file of dialogue ids, one a line, which go to the validation split.
        test_ids: A file of dialogue ids, one a line, which go to the test split.
        skip_bad_records: Count a bad record and go on.
        skip_speech_check: Read turns even if they look like names, ids or times.
    """

    encoding: str = "utf-8"
    files: str | None = None
    reply_role: str | None = None
    join_turns: bool = False
    validation_ids: str | None = None
    test_ids: str | None = None
    skip_bad_records: bool = False
    skip_speech_check: bool = False

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise UserError(f"--encoding {self.encoding} is not a text encoding that Python knows") from None

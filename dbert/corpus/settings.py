"""What users can say about their files, where detection is not enough."""

from dataclasses import dataclass
from typing import Literal

Format = Literal["blocks", "eou", "tabs", "json", "jsonl", "csv", "tsv", "parquet"]
NO_COLUMN = "none"


@dataclass(frozen=True)
class ReadSettings:
    """How to read the files, where a column goes by its header, its JSON key, or its number from 1.

    Args:
        format: By default detected. blocks has a turn a line, and an empty line between dialogues. eou and tabs have
            a dialogue a line, with __eou__ after each turn or a tab between them.
        encoding: Of the text, such as gb18030 or utf-16.
        files: A pattern, such as '*/train.zip', for the files to read in folders and archives.
        select: A JMESPath expression that gives one record's turns, such as 'log[].text'.
        text_column: The column with a turn's text.
        speaker_column: The column with a turn's speaker. With none, a label such as 'A:' stays in the text.
        dialogue_column: The column, or columns with commas between, that the rows of a dialogue share; or none.
        context_column: The column, or columns with commas between, with what a reply answers.
        reply_column: The column with the reply.
        order_by: The column of numbers or times that orders a dialogue's turns; or none, for the file's order.
        reply_role: Train this speaker's replies alone. Speakers with no name take turns as first and second.
        join_turns: Join one speaker's consecutive turns.
        validation_ids: A file of dialogue ids, one a line, which go to the validation split.
        test_ids: The same, for the test split.
        skip_bad_records: Count a bad record and go on.
    """

    format: Format | None = None
    encoding: str = "utf-8"
    files: str | None = None
    select: str | None = None
    text_column: str | None = None
    speaker_column: str | None = None
    dialogue_column: str | None = None
    context_column: str | None = None
    reply_column: str | None = None
    order_by: str | None = None
    reply_role: str | None = None
    join_turns: bool = False
    validation_ids: str | None = None
    test_ids: str | None = None
    skip_bad_records: bool = False

    @property
    def names_columns(self) -> bool:
        return bool(self.text_column or self.context_column or self.reply_column)

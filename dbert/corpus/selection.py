"""`--select`."""

import logging
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from dbert.corpus.cells import has_lines, is_marked_dialogue
from dbert.corpus.findings import Reading
from dbert.corpus.turns import are_labelled_pairs
from dbert.errors import UserError, one_line

logger = logging.getLogger(__name__)


class Selection:
    def __init__(self, expression: str) -> None:
        try:
            self._compiled = jmespath.compile(expression)
        except JMESPathError as error:
            raise UserError(f"--select is not JMESPath: {one_line(error)}") from error

    def __call__(self, value: Any) -> Any:
        try:
            return self._compiled.search(value)
        except JMESPathError:  # a function met the wrong type
            return None

    def gives_turns(self, value: Any) -> bool:
        turns = self(value) if isinstance(value, list | dict) else None
        is_list = isinstance(turns, list) and any(turn is not None for turn in turns)
        return is_list or has_lines(turns) or is_marked_dialogue(turns)

    def check_whole_document(self, document: Any, reading: Reading) -> None:
        """An expression that starts at the top of a document joins all its dialogues."""
        turns, advice = self(document), "--select is for one record: for {'data': [{'t': ...}]} it is t, not data[].t"
        if isinstance(turns, list) and {type(turn) for turn in turns} == {list} and not are_labelled_pairs(turns):
            raise UserError(f"--select gives several lists of turns in {reading.name}; {advice}")
        if self._compiled.expression.count("[") > 1:
            logger.warning("all of %s is read as one dialogue; %s", reading.name, advice)

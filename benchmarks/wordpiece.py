"""Trains the lower-case WordPiece vocabulary of 2,048 tokens with which docs/results.md measures perplexity.

    python -m benchmarks.wordpiece FILE --out FOLDER

FOLDER then serves as the --tokenizer of `dbert prepare`.
"""

from pathlib import Path

import tokenizers
from transformers import BertTokenizer

from dbert.errors import UserError, one_line, reporting_to_user
from dbert.flags import Parser

_SIZE = 2048
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def train_vocabulary(text: str) -> dict[str, int]:
    """Returns each token's id in a vocabulary for the text of a DailyDialog file. The same text gives the same ids."""
    text, tokenizer = text.replace("__eou__", " "), tokenizers.BertWordPieceTokenizer()
    words = {word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(tokenizer.normalize(text))}
    characters = {character for word in words for character in word}
    continuations = {f"##{character}" for word in words for character in word[1:]}
    # The trainer breaks ties by id, and numbers the characters in a hash table's order unless they are special tokens.
    first = [*_SPECIAL_TOKENS, *sorted(characters), *sorted(continuations)]
    tokenizer.train_from_iterator([text], _SIZE, special_tokens=first, show_progress=False)
    return tokenizer.get_vocab()


def main() -> None:
    parser = Parser(prog="python -m benchmarks.wordpiece", description=__doc__)
    parser.add_argument("file", metavar="FILE", help="DailyDialog's train split, as plain text.")
    parser.add_argument("--out", required=True, metavar="FOLDER")
    flags = parser.parse_args()
    try:
        text = Path(flags.file).read_text("utf-8")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {flags.file} as plain text: {one_line(error)}") from error
    BertTokenizer(train_vocabulary(text)).save_pretrained(flags.out)


if __name__ == "__main__":
    with reporting_to_user():
        main()

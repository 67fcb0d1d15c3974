"""Loads the tokenizer of a model or of a name on the hub. transformers is slow to import, so that is put off."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import tokenizers

from dbert.errors import UserError, one_line
from dbert.packing.pack import Limits
from dbert.storage.fetch import local_copy
from dbert.tokenizer.normalising import add_rules
from dbert.tokenizer.special import with_special_tokens
from dbert.tokenizer.tokenizer import Tokenizer

_VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json")


def read_tokenizer(name_or_folder: str, as_it_is: bool = False) -> Tokenizer:
    """Loads a tokenizer, and adds rules for what its vocabulary lacks. A dbert model's must be taken `as_it_is`."""
    from transformers import AutoTokenizer

    no_vocabulary = UserError(f"the tokenizer {name_or_folder} has no vocabulary, in {' or '.join(_VOCABULARY_FILES)}")
    folder = Path(name_or_folder)
    if folder.is_dir() and not any((folder / name).exists() for name in _VOCABULARY_FILES):
        raise no_vocabulary  # transformers would ask for sentencepiece
    try:
        pretrained = AutoTokenizer.from_pretrained(name_or_folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot load the tokenizer {name_or_folder}, as a folder or from the model hub: {one_line(error)}"
        ) from error
    if pretrained.get_vocab().keys() <= {*pretrained.all_special_tokens, "▁"}:  # as a class has them by default
        raise no_vocabulary
    if backend := getattr(pretrained, "backend_tokenizer", None):
        tokenizer = Tokenizer(with_special_tokens(backend, pretrained.special_tokens_map).to_str().encode())
    if not backend or (getattr(backend.model, "byte_fallback", False) and not tokenizer.keeps_spaces):
        raise UserError(
            f"dbert cannot decode with the tokenizer {name_or_folder}; it takes WordPiece as in BERT and DistilBERT, "
            "byte-level BPE as in RoBERTa and GPT-2, and SentencePiece as in XLM-R"
        )
    return tokenizer if as_it_is else with_added_rules(tokenizer)


def with_added_rules(tokenizer: Tokenizer) -> Tokenizer:
    return Tokenizer(add_rules(tokenizers.Tokenizer.from_buffer(tokenizer.definition)).to_str().encode())


class Conventions(NamedTuple):
    """Holds what new data takes from the model or the data set that `--tokenizer` names."""

    tokenizer: Tokenizer | None
    limits: dict[str, int]
    roles: list[str]


def conventions_of(name: str) -> Conventions:
    """Returns a model's tokenizer and, if that is a dbert model, its limits on turns and its roles."""
    from transformers import PreTrainedConfig

    with local_copy(name, (".json", ".txt")) as folder, quiet_transformers():
        tokenizer = read_tokenizer(folder, as_it_is=True)  # first, since its error for a wrong name is the clearer
        config, _ = PreTrainedConfig.get_config_dict(folder)
    limits = {limit: config[limit] for limit in Limits.model_fields if limit in config}
    return (
        Conventions(tokenizer, limits, config.get("roles") or [])
        if limits
        else Conventions(with_added_rules(tokenizer), {}, [])
    )


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides the progress bars of transformers, and its warnings about things that dbert checks itself."""
    from transformers import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()

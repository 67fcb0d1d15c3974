"""Loads the tokenizer of a model or of a name on the hub. transformers is slow to import, so that is put off."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tokenizers

from dbert.errors import UserError, one_line
from dbert.packing.pack import Limits
from dbert.storage.fetch import local_copy
from dbert.tokenizer.normalising import add_rules
from dbert.tokenizer.tokenizer import SPECIAL_TOKENS, Tokenizer


def read_tokenizer(name_or_folder: str, as_it_is: bool = False) -> Tokenizer:
    """Loads a tokenizer, and adds rules for what its vocabulary lacks. A dbert model's must be taken `as_it_is`."""
    from transformers import AutoTokenizer

    no_vocabulary = UserError(f"the tokenizer {name_or_folder} has no vocabulary, in tokenizer.json or vocab.txt")
    folder = Path(name_or_folder)
    if folder.is_dir() and not any((folder / name).exists() for name in ("tokenizer.json", "vocab.txt")):
        raise no_vocabulary  # transformers would ask for sentencepiece
    try:
        pretrained = AutoTokenizer.from_pretrained(name_or_folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot load the tokenizer {name_or_folder}, as a folder or from the model hub: {one_line(error)}"
        ) from error
    vocabulary = pretrained.get_vocab()
    if missing := [token for token in SPECIAL_TOKENS.values() if token not in vocabulary]:
        raise UserError(f"the tokenizer {name_or_folder} lacks {', '.join(missing)}; use a BERT-style tokenizer")
    if len(vocabulary) == len(SPECIAL_TOKENS):
        raise no_vocabulary
    tokenizer = Tokenizer(pretrained.backend_tokenizer.to_str().encode())
    return tokenizer if as_it_is else with_added_rules(tokenizer)


def with_added_rules(tokenizer: Tokenizer) -> Tokenizer:
    return Tokenizer(add_rules(tokenizers.Tokenizer.from_buffer(tokenizer.definition)).to_str().encode())


def tokenizer_and_limits(name: str) -> tuple[Tokenizer, dict[str, int]]:
    """Returns the tokenizer that `--tokenizer` names and, if that is a dbert model, its limits on turns."""
    from transformers import PreTrainedConfig

    with local_copy(name, (".json", ".txt")) as folder, quiet_transformers():
        tokenizer = read_tokenizer(folder, as_it_is=True)  # first, since its error for a wrong name is the clearer
        config, _ = PreTrainedConfig.get_config_dict(folder)
    limits = {limit: config[limit] for limit in Limits.model_fields if limit in config}
    return (tokenizer if limits else with_added_rules(tokenizer)), limits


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

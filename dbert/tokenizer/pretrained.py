"""What `prepare --tokenizer` takes from a model. transformers takes seconds to import, and few commands need it."""

from collections.abc import Iterator
from contextlib import contextmanager

from dbert.packing.pack import Limits
from dbert.storage.fetch import on_disk
from dbert.tokenizer.tokenizer import Tokenizer


def tokenizer_and_limits(name: str) -> tuple[Tokenizer, dict[str, int]]:
    """Only a dbert model has limits."""
    from transformers import PreTrainedConfig

    with on_disk(name, (".json", ".txt")) as folder, quiet_transformers():
        tokenizer = Tokenizer.from_pretrained(folder, as_it_is=True)  # first, for its words on a wrong name
        config, _ = PreTrainedConfig.get_config_dict(folder)
    limits = {limit: config[limit] for limit in Limits.model_fields if limit in config}
    return (tokenizer if limits else tokenizer.with_added_rules()), limits


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Without its progress bars, and its warnings about things that dbert checks itself."""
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

"""What `prepare --tokenizer` takes from a model."""

from dbert.data.pack import Limits
from dbert.data.tokenizer import Tokenizer
from dbert.storage.fetch import on_disk


def tokenizer_and_limits(name: str) -> tuple[Tokenizer, dict[str, int]]:
    """Only a dbert model has limits."""
    from transformers import PreTrainedConfig  # takes seconds to import, and few commands need it

    with on_disk(name, (".json", ".txt")) as folder:
        tokenizer = Tokenizer.from_pretrained(folder)
        config, _ = PreTrainedConfig.get_config_dict(folder)
    return tokenizer, {limit: config[limit] for limit in Limits.model_fields if limit in config}

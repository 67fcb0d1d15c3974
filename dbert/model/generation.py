"""Takes loops out of generated replies. Loops are found in the text, so `generate` needs the model's tokenizer."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig
from transformers.utils import cached_file

from dbert.tokenizer.detokenizing import detokenize
from dbert.tokenizer.loops import without_loops
from dbert.tokenizer.tokenizer import Tokenizer

_HUB_OPTIONS = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token")
_FORMAT_WITH_TRIGRAM_BAN = 3  # its folders name the ban as a default, which corrupts numbers and characters

_parsed_tokenizer = lru_cache(maxsize=4)(Tokenizer)


def remove_loops(replies: Tensor, tokenizer: Tokenizer, min_tokens: int = 1) -> Tensor:
    """Shortens the rows of [replies, tokens] whose text loops, unless that would leave fewer than `min_tokens`."""
    rows = replies.tolist()
    for row in rows:
        text = detokenize(row, tokenizer)
        if (shorter := without_loops(text)) == text:
            continue
        tokens = tokenizer.encode([shorter])[0].tolist()
        framed = [tokenizer.cls_id] * (row[0] == tokenizer.cls_id) + tokens
        framed += [tokenizer.sep_id] * (tokenizer.sep_id in row[1:])
        if len(tokens) >= min_tokens:
            row[:] = (framed + [tokenizer.pad_id] * len(row))[: len(row)]
    return replies.new_tensor(rows)


class GeneratesWithoutLoops:
    """Makes a transformers model's `generate` take loops out, unless `no_repeat_ngram_size` is set."""

    generation_config: GenerationConfig
    tokenizer_json: bytes | None = None  # from the model's folder, if that has one

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *arguments: Any, **options: Any) -> Any:
        name, hub = pretrained_model_name_or_path, {key: options[key] for key in _HUB_OPTIONS if key in options}
        loaded = super().from_pretrained(name, *arguments, **options)  # type: ignore[misc]
        model = loaded[0] if options.get("output_loading_info") else loaded
        if name and (file := cached_file(name, "tokenizer.json", _raise_exceptions_for_missing_entries=False, **hub)):
            model.tokenizer_json = Path(file).read_bytes()
        if name and model.generation_config.no_repeat_ngram_size == 3 and "generation_config" not in options:
            stored, _ = PreTrainedConfig.get_config_dict(name, **hub)
            if stored.get("format_version") == _FORMAT_WITH_TRIGRAM_BAN:
                model.generation_config.no_repeat_ngram_size = None
        return loaded

    def generate(self, inputs: Any, generation_config: Any = None, *arguments: Any, **options: Any) -> Any:
        def setting(name: str) -> Any:
            given = options.get(name), getattr(generation_config, name, None), getattr(self.generation_config, name)
            return next((value for value in given if value is not None), None)

        output = super().generate(inputs, generation_config, *arguments, **options)  # type: ignore[misc]
        # Any other output than a tensor has the scores of each step, which must go on matching its tokens.
        if isinstance(output, Tensor) and self.tokenizer_json and setting("no_repeat_ngram_size") is None:
            min_tokens = setting("min_new_tokens") or (setting("min_length") or 1) - 1
            return remove_loops(output, _parsed_tokenizer(self.tokenizer_json), min_tokens)
        return output

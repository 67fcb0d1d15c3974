"""Writes the model card. Models get shared, so it names no path and quotes no text of the corpus."""

import re
from contextlib import suppress
from importlib.metadata import version

from dbert.checkpoint.format import CheckpointManifest
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.model.configuring import describe_shape
from dbert.model.settings import DBERT_ORIGIN
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN

_CARD = """\
---
library_name: transformers
tags: [dbert, dialogbert, conversational]
---

# DialogBERT

A hierarchical dialogue model ([Gu, Yoo and Ha, AAAI 2021](https://arxiv.org/abs/2012.01775)), consolidated by dbert
{version}. It can repeat what its training dialogues said, offensive and private things included.

{facts}

## Use

With only torch and transformers installed, in this folder. This runs the code in `modeling_dialogbert.py`.

```python
from transformers import AutoModelForSeq2SeqLM, AutoProcessor

model = AutoModelForSeq2SeqLM.from_pretrained(".", trust_remote_code=True)
processor = AutoProcessor.from_pretrained(".", trust_remote_code=True)
print(processor.decode(model.generate(**processor(["the first turn", "the second turn"]))[0]))
```

`AutoModel` gives the turns' vectors, and `AutoModelForSequenceClassification` a classifier to fine-tune. With dbert,
which never runs a folder's code:

```python
from dbert import Responder

print(Responder.from_pretrained(".").reply(["the first turn", "the second turn"]))
```

## Training settings

`data` is a checksum of each training split, and `init` one of the weights that the run started from.

{settings}
"""


def model_card(manifest: CheckpointManifest, parameters: int, precision: str) -> str:
    config, progress, score = DialogBertConfig.from_dict(manifest.model), manifest.progress, manifest.score
    facts = {
        "model": f"{describe_shape(config)}, {config.form} form, {parameters / 1e6:.1f}M parameters in {precision}",
        "vocabulary": f"{config.vocab_size:,} tokens",
        "context": f"up to {config.context_turns} turns of {config.max_turn_tokens} tokens, with [CLS] and [SEP]",
        "started from": manifest.origin or "random weights",
        "steps": f"{progress.step:,} of {manifest.last_step:,}",
        "samples seen": f"{progress.samples:,}",
        "validation perplexity, per token": f"{score.perplexity:.2f}" if score else "not measured at this step",
    }
    if manifest.branch:
        facts["branched"] = f"at step {manifest.branch.step:,}, from a run whose settings may differ"
    if score and score.context_gain is not None:
        facts["validation context gain"] = f"{score.context_gain:.1%}"
    if score and score.recall_at_1 is not None:
        facts["validation recall at 1 of 100 replies, by vectors"] = f"{score.recall_at_1:.1%}"
    settings = {f"`{name}`": str(value) for name, value in manifest.settings.items()}
    return _CARD.format(version=version("dbert"), facts=_table(facts), settings=_table(settings))


def training_data_of(model: str, config: DialogBertConfig) -> list[str]:
    """Returns the fingerprints of a model's training data. Before format version 4, they are read from its card."""
    if recorded := getattr(config, "trained_on", None):
        return list(recorded)
    card = ""
    with suppress(FileNotFoundError, UserError):
        card = (Location(model) / "README.md").read().decode(errors="replace")
    fingerprints = re.findall(r"[0-9a-f]{16}", "".join(re.findall(r"\| `data` \|.*", card)))
    is_whole = fingerprints and "| branched |" not in card and f"| started from | {DBERT_ORIGIN} |" not in card
    return fingerprints if is_whole else [*fingerprints, UNKNOWN]


def _table(rows: dict[str, str]) -> str:
    return "\n".join(["| | |", "|---|---|", *(f"| {name} | {value} |" for name, value in rows.items())])

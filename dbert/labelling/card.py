"""Writes a classifier's model card, which names no path. The labels are in the config."""

from importlib.metadata import version
from typing import Any

from dbert.labelling.scores import score_table
from dbert.model.config import DialogBertConfig

_CARD = """\
---
library_name: transformers
tags: [dbert, dialogbert, text-classification]
---

# DialogBERT classifier

It gives each {level} one of {classes} labels, which `config.json` lists.
It reads up to {config.context_turns} turns of {config.longest_reply} tokens.
It was fine-tuned from {config.name_or_path} by dbert {version}, and kept at step {best_step:,} of {steps:,}.

On the {labels:,} labels of {split}:

{scores}

## Use

With only torch and transformers installed, in this folder. This runs the code in `modeling_dialogbert.py`.

```python
from transformers import AutoModelForSequenceClassification, AutoProcessor

model = AutoModelForSequenceClassification.from_pretrained(".", trust_remote_code=True)
processor = AutoProcessor.from_pretrained(".", trust_remote_code=True)

turns = ["the first turn", "the second turn"]
contexts = {contexts}
print([model.config.id2label[number] for number in model(**processor(contexts)).logits.argmax(1).tolist()])
```

`pipeline("text-classification", ".", trust_remote_code=True)` labels a string, or the latest of some chat messages.
With dbert, `dbert label . FILE` labels a file of dialogues.
"""
_CONTEXTS = {
    "turn": "[turns[:end] for end in range(1, len(turns) + 1)]  # each turn, after those before it",
    "dialogue": "[turns]",
}


def classifier_card(config: DialogBertConfig, report: dict[str, Any]) -> str:
    scores = report["test"] or report["validation"]
    facts = {
        "version": version("dbert"),
        "classes": len(report["classes"]),
        "split": "the test split" if report["test"] else "the validation split, which also chose the step",
        "labels": scores["labels"],
        "scores": score_table(scores, "github"),
        "contexts": _CONTEXTS[report["level"]],
    }
    return _CARD.format(config=config, **report | facts)

"""Tiny random models of each family that dbert starts from, with tokenizers of their kinds."""

import json

import tokenizers
import torch
import transformers

from dbert import DialogBert, DialogBertProcessor
from dbert.checkpoint.pretrained import Pretrained
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.model.configuring import config_for, vocabulary_fields
from dbert.model.settings import ModelSettings

FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert", "gpt2")
TEXTS = [turn for dialogue in synthetic_dialogues(50) for turn in dialogue] + ["Tea, 31 € <> / 你好"]

_SIZES = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4}
_ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def toy_tokenizer(family):
    if family in ("bert", "distilbert"):
        trained = tokenizers.BertWordPieceTokenizer()
        trained.train_from_iterator(TEXTS, 200, show_progress=False)
        return transformers.BertTokenizer(trained.get_vocab())
    if family == "xlm-roberta":
        trained = tokenizers.SentencePieceUnigramTokenizer()
        trained.train_from_iterator(TEXTS, 120, show_progress=False, special_tokens=_ROBERTA_TOKENS, unk_token="<unk>")
        return transformers.XLMRobertaTokenizer(list(map(tuple, json.loads(trained.to_str())["model"]["vocab"])))
    trained, is_gpt2 = tokenizers.ByteLevelBPETokenizer(), family == "gpt2"
    special = ["<|endoftext|>"] if is_gpt2 else _ROBERTA_TOKENS
    # The Chinese gives it tokens that begin or end inside a character.
    trained.train_from_iterator([*TEXTS, *["好你 她他 你你"] * 40], 330, show_progress=False, special_tokens=special)
    model = json.loads(trained.to_str())["model"]
    kind = transformers.GPT2Tokenizer if is_gpt2 else transformers.RobertaTokenizer
    return kind(model["vocab"], list(map(tuple, model["merges"])))


def toy_source(folder, family, has_head=True, **config):
    tokenizer = toy_tokenizer(family)
    inner = {"distilbert": "hidden_dim", "gpt2": "n_inner"}.get(family, "intermediate_size")
    ids = {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **_SIZES | ids | {inner: 40} | config)
    with_head = transformers.AutoModelForCausalLM if family == "gpt2" else transformers.AutoModelForMaskedLM
    torch.manual_seed(0)
    model = (with_head if has_head else transformers.AutoModel).from_config(config)
    with torch.no_grad():  # or all LayerNorms would be alike
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def started(name, form="improved"):
    source = Pretrained.read(str(name))
    fields = source.fields(form) | vocabulary_fields(source.tokenizer) | {"contrast_head": form, "max_turn_tokens": 40}
    config = config_for(ModelSettings(**source.settings, form=form, dropout=0.0), **fields)
    source.copy_into(model := DialogBert(config))
    return model.eval(), DialogBertProcessor.of(source.tokenizer, config)

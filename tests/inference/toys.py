"""A random model whose replies vary with the context, and whose vocabulary has every kind of awkward token."""

import random

import tokenizers
import torch

from dbert import DialogBert, DialogBertProcessor, Responder
from dbert.inference.bans import Bans
from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings
from dbert.tokenizer.special import SPECIAL_TOKENS
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import train_tokenizer
from tests.model.toys import CONTEXT_TURNS, LONGEST_TURN, SEP, toy_module

WORDS = "tea soup rice yes no please thanks it is good - 10 30 你 好 吗 天 气 ， . ? ' : s".split()  # noqa: SIM905
NO_WORDS = ["[unused1]", "<S>", "##", "###", "##s", "##ed", "##ing", "##y", "##er", "##好", "##0", "\u2028"]
TOKENS = [*SPECIAL_TOKENS.values(), *WORDS, *NO_WORDS]
TOKENIZER = Tokenizer(tokenizers.BertWordPieceTokenizer({t: i for i, t in enumerate(TOKENS)}).to_str().encode())


def toy_responder(form="improved", **weights):
    model = toy_module(form, **weights).model.eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter *= 0.1
            elif name.endswith(("tokens.weight", "cross_attention.output.weight", "query_key_value.weight")):
                parameter *= 3
        model.decoder.vocabulary_bias[SEP] += 2  # so that replies end at various lengths
    model.generation_config.update(**vars(Bans.of(TOKENIZER)))
    model.tokenizer_json = TOKENIZER.definition
    return Responder(model, DialogBertProcessor.of(TOKENIZER, model.config))


def lossless_responder(max_turn_tokens=LONGEST_TURN, text="Sí, más té"):
    """Untrained, and it copies nothing, so its biases decide what it writes. Nearly half of its tokens are bytes."""
    tokenizer = train_tokenizer(["Tea, please.\n", text], 270)
    torch.manual_seed(0)
    ids = {
        "pad_token_id": tokenizer.pad_id,
        "eos_token_id": tokenizer.sep_id,
        "decoder_start_token_id": tokenizer.cls_id,
    }
    config = config_for(
        ModelSettings("tiny", form="paper"), vocab_size=tokenizer.vocab_size, max_turn_tokens=max_turn_tokens, **ids
    )
    return Responder(DialogBert(config), DialogBertProcessor.of(tokenizer, config))


def random_contexts(count, seed=0):
    """Some have too many turns, and some turns too many words."""
    source = random.Random(seed)
    return [
        [
            " ".join(source.choices(WORDS, k=source.randint(1, LONGEST_TURN)))
            for _ in range(source.randint(1, CONTEXT_TURNS + 2))
        ]
        for _ in range(count)
    ]

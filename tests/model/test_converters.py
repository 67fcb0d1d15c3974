"""A start computes what its source did."""

import json
import pickle

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer, T5Config

from dbert import Responder
from dbert.checkpoint.folder import write_model
from dbert.checkpoint.pretrained import Pretrained
from dbert.errors import UserError
from tests.model.sources import FAMILIES, started, toy_source

TURNS = ["i am ada", "Tea, 31 € <> / 你好", "what did i order in oslo"]
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilgpt2",
]


def ids_by_the_source(name, text):
    tokenizer = AutoTokenizer.from_pretrained(name)
    ids = tokenizer(text).input_ids
    return torch.tensor([ids if tokenizer.cls_token else [tokenizer.bos_token_id, *ids, tokenizer.eos_token_id]])


@torch.no_grad()
def assert_starts_as(name):
    (model, processor), source = started(name), AutoModel.from_pretrained(name)
    expected = [source(ids_by_the_source(name, turn)).last_hidden_state[0] for turn in TURNS]
    encoding, vectors = model.encode(**processor(TURNS)), torch.stack([states.mean(0) for states in expected])
    rescale = model.utterance_encoder.rescale
    torch.testing.assert_close(encoding.turn_vectors[0], vectors, atol=1e-4, rtol=0)
    latest_tokens = encoding.token_states[0, : len(expected[-1])] - encoding.last_hidden_state[0, -1]
    torch.testing.assert_close(latest_tokens, rescale(expected[-1]), atol=1e-4, rtol=0)
    torch.testing.assert_close(encoding.last_hidden_state, rescale(encoding.turn_vectors), atol=0, rtol=0)

    responder, unit = Responder(model, processor), F.normalize(rescale(vectors)).numpy()  # it packs the turns
    assert responder.embed_replies(TURNS) == pytest.approx(unit, abs=1e-4)
    assert responder.embed(TURNS) == pytest.approx(unit[-1], abs=1e-4)

    reply = ids_by_the_source(name, TURNS[-1])
    logits, in_another_context = (
        model(**processor(turns), decoder_input_ids=reply).logits for turns in (TURNS, ["no"])
    )
    torch.testing.assert_close(logits, in_another_context, atol=1e-4, rtol=0)
    if model.config.backbone == "gpt2":
        theirs = AutoModelForCausalLM.from_pretrained(name)(reply).logits
        # The real logits reach a hundred, where float32 is good to some parts in a million.
        torch.testing.assert_close(logits[..., : theirs.shape[-1]], theirs, atol=1e-4, rtol=2e-6)
        assert (logits[..., theirs.shape[-1] :].amax(-1) < theirs.amax(-1)).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_starts_as_its_source(family, tmp_path):
    assert_starts_as(toy_source(tmp_path, family))


@pytest.mark.long
@pytest.mark.parametrize("name", REAL)
def test_each_real_model_starts_as_itself(name):
    assert_starts_as(name)


@pytest.mark.parametrize("family", FAMILIES[:-1])
def test_the_decoder_has_the_head_and_reads_its_first_token_as_the_source_does(family, tmp_path):
    model, processor = started(toy_source(tmp_path, family))
    first = ids_by_the_source(tmp_path, "")[:, :1]  # alone, it has nothing later to see
    expected = AutoModelForMaskedLM.from_pretrained(tmp_path)(first).logits
    torch.testing.assert_close(model(**processor(TURNS), decoder_input_ids=first).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_every_graft_can_leave_its_start(family, tmp_path):
    model, processor = started(toy_source(tmp_path, family))
    optimizer, inputs = torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=0), processor(TURNS, "i am ada")
    before = {name: weight.clone() for name, weight in model.named_parameters()}
    for _ in range(3):
        optimizer.zero_grad()
        (
            model(**inputs).loss - (model.embed(**processor(TURNS)) * model.embed_replies(**processor(["no"]))).sum()
        ).backward()
        optimizer.step()
    assert [name for name, weight in model.named_parameters() if not (weight - before[name]).abs().max() > 1e-3] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_start_has_the_same_tokens_and_replies(family, tmp_path):
    model, processor = started(toy_source(tmp_path / "source", family))
    write_model(model, processor, "", tmp_path)
    loaded = Responder.from_pretrained(tmp_path)
    assert loaded.processor.stored_tokenizer.special_tokens == processor.stored_tokenizer.special_tokens
    assert loaded.processor.stored_tokenizer.encodes_like(processor.stored_tokenizer)
    for decoding in ({}, {"num_beams": 2}, {"temperature": 2.0}):
        reply = loaded.reply(TURNS, **decoding)
        assert reply and reply == Responder(model, processor).reply(TURNS, **decoding)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_start_suggests_a_copy_of_the_latest_turn_last(family, tmp_path):
    responder = Responder(*started(toy_source(tmp_path, family)))
    contexts = [TURNS[:1], TURNS, TURNS[:2]]
    assert (responder.embed(contexts) @ responder.embed_replies(TURNS).T).argmax(1).tolist() == [0, 2, 1]
    found = responder.suggest(contexts, TURNS, top=3, rerank=3)
    assert [own[-1]["reply"] for own in found] == [turns[-1] for turns in contexts]


@pytest.mark.parametrize("family", FAMILIES)
def test_typed_special_tokens_stay_text(family, tmp_path):
    tokenizer = Pretrained.read(str(toy_source(tmp_path, family))).tokenizer
    tokenizer = pickle.loads(pickle.dumps(tokenizer))  # as the first rank sends it to the others
    ids, _ = tokenizer.encode([f"a {token} b{token}" for token in tokenizer.special_tokens.values()])
    assert not {tokenizer.pad_id, tokenizer.cls_id, tokenizer.sep_id, tokenizer.mask_id} & set(ids.tolist())
    assert len({tokenizer.pad_id, tokenizer.unk_id, tokenizer.sep_id, tokenizer.mask_id}) == 4
    if family not in ("bert", "distilbert"):
        assert tokenizer.decode(tokenizer.encode(TURNS[1:2])[0].tolist()) == TURNS[1]


def test_a_sentence_transformer_keeps_its_pooling_wherever_it_lies(folder, tmp_path):
    source = toy_source(tmp_path / "source", "bert", has_head=False)
    for file in source.iterdir():
        (folder / file.name).publish(file.read_bytes())
    pooling = {"word_embedding_dimension": 24, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (folder / "1_Pooling" / "config.json").publish(json.dumps(pooling).encode())
    model, processor = started(folder)
    expected = AutoModel.from_pretrained(source)(ids_by_the_source(source, TURNS[0])).last_hidden_state[0, 0]
    torch.testing.assert_close(model.encode(**processor(TURNS)).turn_vectors[0, 0], expected, atol=1e-4, rtol=0)


def test_what_dbert_cannot_compute_is_refused(tmp_path):
    T5Config().save_pretrained(tmp_path / "t5")
    with pytest.raises(UserError, match=r"a t5 model, .* BERT, RoBERTa, XLM-R, DistilBERT, GPT-2"):
        Pretrained.read(str(tmp_path / "t5"))
    with pytest.raises(UserError, match=r"relu: its activation is relu"):
        Pretrained.read(str(toy_source(tmp_path / "relu", "bert", hidden_act="relu")))
    with pytest.raises(UserError, match="its scale_attn_weights is False"):
        Pretrained.read(str(toy_source(tmp_path / "unscaled", "gpt2", scale_attn_weights=False)))
    with pytest.raises(UserError, match=r"--model\.form paper has BERT's layers"):
        started(toy_source(tmp_path / "gpt2", "gpt2"), "paper")

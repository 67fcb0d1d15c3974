"""`--init`, from a dbert model and from other families."""

import json
import re
import shutil

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, BertConfig, BertForMaskedLM, BertModel

from dbert import DialogBert, DialogBertProcessor
from dbert.checkpoint.pretrained import Pretrained
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.storage import Location
from dbert.tokenizer.pretrained import read_tokenizer
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.training.settings.flags import OptimizerSettings
from dbert.training.warm_start import read_init
from dbert.training.zero.optimizer import parameter_groups
from tests.harness import curves, dbert, ds_config, prepared, the_error
from tests.jobs import saved, train
from tests.model.sources import started, toy_source

STILL = {"recipe": "finetune", "steps": 1, "lr": 1e-12, "warmup": 0, "ds_config": "fp32"}


def toy_bert(folder, tokenizer, kind=BertForMaskedLM):
    shape = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 40}
    torch.manual_seed(0)
    bert = kind(BertConfig(vocab_size=tokenizer.vocab_size, **shape))
    with torch.no_grad():  # or all LayerNorms would be alike
        for parameter in bert.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    bert.save_pretrained(folder)
    tokenizer.for_transformers().save_pretrained(folder)
    return folder


def assert_encodes_like_bert(model, processor, bert):
    inputs = processor(["i am ada", "what did i order in oslo", "goodbye"])
    expected = BertModel.from_pretrained(bert)(inputs.input_ids[0], inputs.attention_mask[0]).last_hidden_state[:, 0]
    torch.testing.assert_close(model.eval().encode(**inputs).turn_vectors[0], expected, atol=1e-4, rtol=0)


def test_a_run_in_the_papers_form_starts_as_bert_on_every_rank(toy_data, tokenizer, tmp_path):
    bert, run = toy_bert(tmp_path / "private-bert", tokenizer), tmp_path / "run"
    in_fp32 = ds_config(tmp_path, "zero3", bf16={})  # a CPU that has bf16 would round the weights
    output = train(2, init=bert, data=toy_data, out=run, model__form="paper", **STILL | {"ds_config": in_fp32})
    assert "Weights taken from a BERT model: utterance encoder" in output
    assert "Weights that are new: context encoder" in output

    dbert("consolidate", run, "--out", tmp_path / "model")
    model = DialogBert.from_pretrained(tmp_path / "model")
    assert_encodes_like_bert(model, DialogBertProcessor.from_pretrained(tmp_path / "model"), bert)
    torch.testing.assert_close(
        model.decoder.vocabulary_bias, BertForMaskedLM.from_pretrained(bert).cls.predictions.bias
    )
    assert "private-bert" not in (tmp_path / "model/README.md").read_text()

    shutil.rmtree(bert)
    flags = STILL | {"steps": 2, "model__form": "paper"}
    assert "Resuming from" in train(init=bert, data=toy_data, out=run, **flags)


def test_fine_tuning_starts_where_pretraining_ended(run, toy_data, tmp_path):
    model, tuned = tmp_path / "model", tmp_path / "tuned"
    dbert("consolidate", run, "--out", model)
    assert "Weights that are new: none" in train(init=model, data=toy_data, out=tuned, **STILL)
    assert curves(tuned)["valid/perplexity"][1] == pytest.approx(curves(run)["valid/perplexity"][3], rel=1e-5)
    assert saved(tuned)[0].manifest.model == saved(run)[0].manifest.model
    assert "has finished" in train(data=toy_data, out=tuned, **STILL)

    output = train(status=2, init=model, data=toy_data, out=tmp_path / "other", model__size="base", **STILL)
    assert "drop --model.size" in the_error(output)


def test_a_model_without_the_contrastive_head_gets_one(run, toy_data, tmp_path):
    dbert("consolidate", run, "--out", model := tmp_path / "model")
    DialogBert.from_pretrained(model, contrast_head=None).save_pretrained(model)
    assert re.search(
        r"Weights that are new: .*contrast", train(init=model, data=toy_data, out=tmp_path / "new", **STILL)
    )
    assert saved(tmp_path / "new")[0].manifest.model["contrast_head"] == "improved"


def test_prepare_takes_the_limits_of_a_model_and_longer_ones_get_new_positions(run, tmp_path, capsys):
    dbert("consolidate", run, "--out", tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, synthetic_dialogues(20))))
    flags = ["--tokenizer", tmp_path / "model", "--context_turns", 9, "--out", tmp_path / "data"]
    (tmp_path / "model/config.json").write_text(json.dumps(config | {"max_turn_tokens": 12}))
    dbert("prepare", tmp_path / "chats.jsonl", *flags)
    assert dict(Split.open(Location(str(tmp_path / "data")), "train").manifest.limits) == {
        "max_turn_tokens": 12,
        "context_turns": 9,
    }

    (tmp_path / "model/config.json").write_text(json.dumps(config))
    output = train(init=tmp_path / "model", data=tmp_path / "data", out=tmp_path / "tuned", **STILL)
    assert f"Weights that are new: context encoder ({2 * 128})" in output


def test_what_cannot_start_a_run_is_refused(toy_data, tokenizer, tmp_path):
    data = Mixture.open([Location(str(toy_data))])
    with pytest.raises(UserError, match=r"another tokenizer .* prepare the data with --tokenizer"):
        read_init(str(toy_bert(tmp_path / "other", Tokenizer.of_whole_words(["tea"]))), data)


def test_data_goes_with_its_bert_with_or_without_the_symbol_rule(tokenizer, tmp_path):
    bert = toy_bert(tmp_path / "bert", tokenizer)
    for name, stored in {"released": tokenizer, "new": read_tokenizer(str(bert))}.items():
        prepared(synthetic_dialogues(2), data := Location(str(tmp_path / name)), stored)
        assert read_init(str(bert), Mixture.open([data])).converter.name == "BERT"


def test_a_bert_without_its_head_gives_the_rest(toy_data, tokenizer, tmp_path):
    bert = toy_bert(tmp_path, tokenizer, BertModel)
    weights = read_init(str(bert), Mixture.open([Location(str(toy_data))])).weights
    assert "bert.embeddings.word_embeddings.weight" in weights
    assert "cls.predictions.transform.dense.weight" not in weights


@pytest.mark.parametrize(("family", "ranks", "zero"), [("gpt2", 2, "zero3"), ("roberta", 1, "fp32")])
def test_with_no_further_flag_a_run_starts_as_its_source_and_resumes_without_it(family, ranks, zero, tmp_path):
    source, data, run = toy_source(tmp_path / "source", family), tmp_path / "data", tmp_path / "run"
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, synthetic_dialogues(60))))
    dbert("prepare", tmp_path / "chats.jsonl", "--tokenizer", source, "--holdout", 10, "--out", data)
    flags = STILL | {"init": source, "data": data, "out": run, "ds_config": ds_config(tmp_path, zero, bf16={})}
    train(ranks, **flags | {"lr": 1e-20})
    settings = saved(run)[0].manifest.settings
    assert (settings["optimizer.name"], settings["optimizer.graft_rate"]) == ("adamw", 10)

    dbert("consolidate", run, "--out", tmp_path / "model")
    model, processor = (
        DialogBert.from_pretrained(tmp_path / "model"),
        DialogBertProcessor.from_pretrained(tmp_path / "model"),
    )
    inputs = processor(["i am ada"])
    expected = AutoModel.from_pretrained(source)(inputs.input_ids[0]).last_hidden_state.mean(1)
    torch.testing.assert_close(model.encode(**inputs).turn_vectors[0], expected, atol=1e-4, rtol=0)
    if family == "gpt2":
        theirs = AutoModelForCausalLM.from_pretrained(source)(inputs.input_ids[0]).logits
        ours = model(**inputs, decoder_input_ids=inputs.input_ids[0]).logits[..., : theirs.shape[-1]]
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    else:
        shutil.rmtree(source)
        assert "Resuming from" in train(**flags | {"lr": 1e-20, "steps": 2})


def test_grafts_learn_faster_than_their_backbone(tmp_path):
    model, _ = started(toy_source(tmp_path, "bert"))
    settings = OptimizerSettings("adamw", weight_decay=0, ngram_rate=1, ngram_decay=0, graft_rate=7)
    rates = {each: group.lr_multiple for group in parameter_groups(model, settings) for each in group.params}
    taken = Pretrained.read(str(tmp_path)).converted()
    assert {name: rates[each] for name, each in model.named_parameters()} == {
        name: 1 if name in taken else 7 for name, _ in model.named_parameters()
    }


def test_fine_tuning_adds_the_roles_that_have_no_stand_in(model_folder):
    source = Pretrained.read(str(model_folder))
    assert source.roles_with(["assistant", "user"]) == ["agent", "doctor", "user"]
    assert source.roles_with(["agent", "assistant"]) == ["agent", "doctor", "assistant"]

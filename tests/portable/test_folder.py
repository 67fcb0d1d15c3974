"""A model's folder, where dbert is not installed, and where it is."""

import ast
import json
import re
import shutil
import sys
from collections import Counter

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from dbert import Responder
from dbert.portable.bundle import portable_code
from dbert.portable.saving import CODE_NAME
from tests.harness import BIN, dbert, finish, printed
from tests.inference.toys import lossless_responder, random_contexts, toy_responder
from tests.portable.colleague import run_without_dbert

CONTEXTS = [
    *random_contexts(6),
    [{"role": "system", "content": "no"}, {"role": "user", "content": "Tea [SEP] 😀 你好"}],
]

COLLEAGUE = """
import json, sys, torch
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoProcessor

contexts, found = json.loads(sys.argv[1]), {}
for name in sys.argv[2:]:
    model, encoder, classifier, processor = (
        auto.from_pretrained(name + suffix, trust_remote_code=True)
        for auto, suffix in [
            (AutoModelForSeq2SeqLM, ""),
            (AutoModel, ""),
            (AutoModelForSequenceClassification, "-head"),
            (AutoProcessor, ""),
        ]
    )
    inputs = processor(contexts)
    found[name] = [
        model.generate(**inputs, num_beams=2),
        model(**processor(contexts, ["tea please"] * len(contexts))).loss,
        encoder(**inputs).pooler_output,
        classifier(**inputs).logits,
    ], processor.batch_decode(model.generate(**inputs))
    if name == "improved":
        found[name][0].extend([encoder.embed(**inputs), model.embed_replies(**processor([["yes"], ["tea please"]]))])
    model.save_pretrained(name + "-again")
    processor.save_pretrained(name + "-again")
torch.save(found, "found.pt")
"""


def test_the_copy_has_each_name_once_and_lacks_none_and_imports_little(tmp_path):
    statements = ast.parse(portable_code()).body
    names = Counter(getattr(statement, "name", None) for statement in statements)
    names.update(alias.asname or alias.name for each in statements for alias in getattr(each, "names", ()))
    for assignment in (each for each in statements if isinstance(each, ast.Assign)):
        names.update(node.id for node in ast.walk(assignment.targets[0]) if isinstance(node, ast.Name))
    assert [name for name, count in names.items() if name and count > 1] == []
    imported = {
        line.split()[1].split(".")[0]
        for line in re.findall(r"^ *(?:import|from) \S+(?: import .*| as .*)?$", portable_code(), re.M)
    }
    assert imported - sys.stdlib_module_names == {"numpy", "tokenizers", "torch", "transformers"}
    (tmp_path / CODE_NAME).write_text(portable_code())
    finish([BIN / "ruff", "check", "--isolated", "--no-cache", "--select=F", tmp_path / CODE_NAME])


def test_the_copy_has_nothing_that_only_reading_or_training_needs():
    parts = set(re.findall(r"^# dbert/(.*)\.py$", portable_code(), re.M))
    assert "model/layers" in parts
    unneeded = ("corpus/", "storage/", "flags", "model/objectives", "model/packed", "model/vocab", "packing/shapes")
    assert [part for part in parts if part.startswith(unneeded)] == []


def test_torch_and_transformers_alone_give_the_same_numbers_and_save_a_folder_that_dbert_loads(tmp_path):
    responders = {"improved": toy_responder(), "paper": toy_responder("paper"), "lossless": lossless_responder()}
    for name, responder in responders.items():
        responder.model.eval().save_pretrained(tmp_path / name)
        responder.processor.save_pretrained(tmp_path / name)
        AutoModelForSequenceClassification.from_pretrained(tmp_path / name).save_pretrained(tmp_path / f"{name}-head")
    run_without_dbert(tmp_path, COLLEAGUE, json.dumps(CONTEXTS), *responders)

    for name, (numbers, replies) in torch.load(tmp_path / "found.pt").items():
        model, processor = responders[name].model, responders[name].processor
        inputs = processor(CONTEXTS)
        expected = [
            model.generate(**inputs, num_beams=2),
            model(**processor(CONTEXTS, ["tea please"] * len(CONTEXTS))).loss,
            AutoModel.from_pretrained(tmp_path / name)(**inputs).pooler_output,
            AutoModelForSequenceClassification.from_pretrained(tmp_path / f"{name}-head")(**inputs).logits,
        ]
        if name == "improved":
            vectors = responders[name].embed(CONTEXTS), responders[name].embed_replies(["yes", "tea please"])
            expected += map(torch.from_numpy, vectors)
        torch.testing.assert_close(numbers, expected)
        assert replies == processor.batch_decode(model.generate(**inputs))
        assert (tmp_path / f"{name}-again" / CODE_NAME).read_text() == portable_code()
        assert Responder.from_pretrained(tmp_path / f"{name}-again").reply(CONTEXTS) == responders[name].reply(CONTEXTS)


def test_dbert_runs_no_code_from_a_folder_and_never_asks_to(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("it asked"))
    folder, responder = tmp_path / "model", toy_responder()
    responder.model.save_pretrained(folder)
    responder.processor.save_pretrained(folder)
    (folder / CODE_NAME).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "custom_generate").mkdir()
    shutil.copy(folder / CODE_NAME, folder / "custom_generate/generate.py")
    file = tmp_path / "a.jsonl"
    file.write_text('{"turns": ["tea", "yes"], "act": [1, 2]}\n{"turns": ["soup", "no"], "act": [1, 2]}\n')

    assert printed(capsys, "generate", folder, file).splitlines() == responder.reply([["tea", "yes"], ["soup", "no"]])
    dbert("prepare", file, "--tokenizer", folder, "--out", tmp_path / "data")
    dbert("finetune-labels", folder, file, "--label_column", "act", "--epochs", 1, "--out", tmp_path / "tagger")
    AutoModel.from_pretrained(folder)
    assert not (tmp_path / "ran").exists()
    assert (tmp_path / "tagger" / CODE_NAME).read_text() == portable_code()

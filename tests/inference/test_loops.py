"""The default against loops, in a model that knows its replies by heart."""

import copy
import json
import shutil

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, GenerationConfig

from dbert import DialogBert, DialogBertProcessor, Responder
from dbert.inference.bans import Bans
from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings
from dbert.tokenizer.vocabulary import train_tokenizer
from tests.harness import printed
from tests.portable.colleague import run_without_dbert
from tests.released.test_released import HERE, SECOND

SOUND = ["电话是13800000000", "10.10.10.10", "1000000 pounds", "王鑫和李鑫", "😂😂", "哈哈哈哈哈"]
LOOPS = {"no way. " * 4 + "call 1000000": "no way. call 1000000", "哈" * 40: "哈哈", "鑫" * 9: "鑫鑫"}
LEARNED, EXPECTED = [*SOUND, *LOOPS], [*SOUND, *LOOPS.values()]
CONTEXTS = [[letter] for letter in "abcdefghi"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its tokenizer spells numbers by their digits, and 鑫 and 😂 by their bytes."""
    tokenizer = train_tokenizer(["电话是王和李哈 no way. call pounds"] * 2, 300)
    torch.manual_seed(0)
    config = config_for(
        ModelSettings("tiny", layers=1, width=64, heads=2, ngram_rows=0, dropout=0.0),
        vocab_size=tokenizer.vocab_size,
        pad_token_id=tokenizer.pad_id,
        eos_token_id=tokenizer.sep_id,
        decoder_start_token_id=tokenizer.cls_id,
    )
    model, processor = DialogBert(config), DialogBertProcessor.of(tokenizer, config)
    inputs, optimizer = processor(CONTEXTS, LEARNED), torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(120):
        model(**inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.generation_config.update(**vars(Bans.of(tokenizer)))
    folder = tmp_path_factory.mktemp("loops") / "model"
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def generated(folder, *arguments, **options):
    model, processor = AutoModelForSeq2SeqLM.from_pretrained(folder), DialogBertProcessor.from_pretrained(folder)
    return processor.batch_decode(copy.deepcopy(model).generate(processor(CONTEXTS).input_ids, *arguments, **options))


@pytest.mark.parametrize("way", [{}, {"num_beams": 3}, {"top_p": 0.5}])
def test_numbers_and_characters_are_written_whole_and_loops_once(folder, way):
    assert Responder.from_pretrained(folder).reply(CONTEXTS, **way) == EXPECTED
    assert generated(folder, **way, do_sample="top_p" in way) == EXPECTED


def test_the_command_has_the_same_default(folder, tmp_path, capsys):
    (file := tmp_path / "contexts.json").write_text(json.dumps(CONTEXTS))
    assert printed(capsys, "generate", folder, file).splitlines() == EXPECTED
    assert printed(capsys, "generate", folder, file, "--no_repeat_ngram_size", 0).splitlines()[-1] == LEARNED[-1]


def test_the_folder_has_the_same_default_without_dbert(folder):
    script = f"""
from transformers import AutoModelForSeq2SeqLM, AutoProcessor
model = AutoModelForSeq2SeqLM.from_pretrained("model", trust_remote_code=True)
processor = AutoProcessor.from_pretrained("model", trust_remote_code=True)
assert processor.batch_decode(model.generate(**processor({CONTEXTS}))) == {EXPECTED!a}
print("same")"""
    assert "same" in run_without_dbert(folder.parent, script).splitlines()


def test_no_repeat_ngram_size_takes_the_defaults_place(folder):
    responder, unchanged = Responder.from_pretrained(folder), [reply.replace("哈" * 40, "哈" * 28) for reply in LEARNED]
    assert responder.reply(CONTEXTS, no_repeat_ngram_size=0) == generated(folder, no_repeat_ngram_size=0) == unchanged
    assert generated(folder, GenerationConfig(no_repeat_ngram_size=0)) == unchanged
    assert "1000000" not in responder.reply(CONTEXTS, no_repeat_ngram_size=3)[2]


def test_a_loop_stays_where_the_reply_would_be_too_short_without_it(folder):
    laughter = LEARNED.index("哈" * 40)
    assert Responder.from_pretrained(folder).reply(CONTEXTS, min_tokens=10)[laughter] == "哈" * 28
    assert generated(folder, min_new_tokens=10)[laughter] == generated(folder, min_length=11)[laughter] == "哈" * 28


@pytest.mark.parametrize(("version", "size", "loaded"), [(3, 3, None), (3, 4, 4), (4, 3, 3)])
def test_a_released_folders_ban_on_trigrams_is_dropped_and_a_users_own_is_kept(tmp_path, version, size, loaded):
    folder = shutil.copytree(HERE / SECOND / "model", tmp_path / "model")
    for name, change in [
        ("config.json", {"format_version": version, "biases": True}),
        ("generation_config.json", {"no_repeat_ngram_size": size}),
    ]:
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | change))
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    assert model.generation_config.no_repeat_ngram_size == loaded
    assert model.tokenizer_json == (folder / "tokenizer.json").read_bytes()

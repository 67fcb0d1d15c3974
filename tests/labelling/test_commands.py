import csv
import gzip
import json
import random
import re
import resource
import shutil
import zipfile
from contextlib import contextmanager

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoProcessor, Trainer, TrainingArguments

from dbert.labelling.fitting import Metric, fit
from dbert.labelling.settings import FitSettings
from tests.harness import dbert, files_in, printed, refusal, the_error
from tests.inference.toys import random_contexts
from tests.model.sources import toy_source
from tests.model.toys import CONTEXT_TURNS, LONGEST_TURN
from tests.portable.colleague import run_without_dbert

QUICKLY = ["--epochs", 6, "--lr", 0.01]


def acts_of(turns):
    """It takes the end of a turn, which lies past the model's limit in some, and the turn before."""
    are_questions = [turn.endswith("?") for turn in turns]
    return [
        "ask" if asks else "答" if answers else "tell"
        for asks, answers in zip(are_questions, [0, *are_questions[:-1]], strict=True)
    ]


def dialogues(count, seed):
    source = random.Random(seed)

    def turn():
        return " ".join(
            [*source.choices(["tea", "soup", "rice"], k=source.randint(1, LONGEST_TURN)), source.choice(".?")]
        )

    return [[turn() for _ in range(source.randint(1, 2 * CONTEXT_TURNS))] for _ in range(count)]


def jsonl(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


@pytest.fixture(scope="module")
def acts(tmp_path_factory):
    file = tmp_path_factory.mktemp("acts") / "acts.csv"
    with file.open("w") as rows:
        csv.writer(rows).writerow(["dialogue_id", "text", "act"])
        for number, turns in enumerate(dialogues(200, seed=0)):
            csv.writer(rows).writerows((number, *pair) for pair in zip(turns, acts_of(turns), strict=True))
    return file


@pytest.fixture(scope="module")
def tagger(model_folder, acts):
    dbert("finetune-labels", model_folder, acts, "--label_column", "act", "--out", acts.parent / "tagger", *QUICKLY)
    return acts.parent / "tagger"


def labels(capsys, *arguments):
    return list(map(json.loads, printed(capsys, "label", *arguments).splitlines()))


def test_a_tagger_learns_what_needs_the_context_and_the_end_of_a_long_turn(tagger, tmp_path, capsys):
    unseen = dialogues(40, seed=1)
    file = jsonl(tmp_path / "unseen.jsonl", unseen)
    assert labels(capsys, tagger, file) == labels(capsys, tagger, file, "--batch", 3) == list(map(acts_of, unseen))


def test_nothing_shifts_a_label(tagger, tmp_path, capsys):
    long = ["tea ?", "soup .", "rice ."] * 100
    chat = [{"role": "system", "content": "tea ?"}, {"role": "user", "content": "soup ."}]
    file = jsonl(tmp_path / "odd.jsonl", [["tea ?", "", " ", "soup ."], [], long, [""], chat])
    assert labels(capsys, tagger, file) == [["ask", None, None, "答"], [], acts_of(long), [None], [None, "tell"]]


def test_labels_come_in_the_files_order_where_numbers_put_the_turns_in_another(tagger, tmp_path, capsys):
    (tmp_path / "a.csv").write_text("dialogue_id,turn,text\n1,2,rice .\n1,0,tea ?\n1,1,soup .\n")
    assert labels(capsys, tagger, tmp_path / "a.csv") == [["tell", "ask", "答"]]


def test_a_run_that_diverges_writes_nothing(model_folder, acts, tmp_path, capsys):
    flags = ["--label_column", "act", "--out", tmp_path / "out", "--lr", 1e30]
    assert "diverged" in refusal(capsys, "finetune-labels", model_folder, acts, *flags, "--epochs", 1)
    assert not files_in(tmp_path)


@contextmanager
def full_disk():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_full_disk_ends_in_one_line_before_any_training(model_folder, acts, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with full_disk(), pytest.raises(SystemExit):
        dbert("finetune-labels", model_folder, acts, "--label_column", "act", "--out", tmp_path / "out")
    log = capsys.readouterr().err
    assert "$TMPDIR" in the_error(log)
    assert "Steps:" not in log
    assert not list(tmp_path.glob("dbert-*"))


def test_a_full_disk_is_not_taken_for_a_damaged_file(tagger, acts, tmp_path, capsys):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(acts, "acts.csv")
    (tmp_path / "a.zip.gz").write_bytes(gzip.compress((tmp_path / "a.zip").read_bytes()))  # read from a temporary copy
    with full_disk(), pytest.raises(SystemExit):
        dbert("label", tagger, tmp_path / "a.zip.gz")
    assert "a disk is full" in the_error(capsys.readouterr().err)


def test_the_file_that_trained_it_is_labelled_row_for_row(tagger, acts, capsys):
    with acts.open() as rows:
        assert sum(labels(capsys, tagger, acts), []) == [row["act"] for row in csv.DictReader(rows)]  # noqa: RUF017


def test_a_dialogues_label_may_rest_on_its_first_turn_however_long_it_is(model_folder, tmp_path, folder, capsys):
    def records(count, seed):
        whole = [[random.Random(str(turns)).choice(["yes", "no"]), *turns] for turns in dialogues(count, seed)]
        return [{"turns": turns, "verdict": turns[0]} for turns in whole]

    train, test = jsonl(tmp_path / "a.jsonl", records(300, 0)), jsonl(tmp_path / "b.jsonl", unseen := records(30, 1))
    flags = ["--label_column", "verdict", "--test", test, "--out", folder.url, "--json", "--batch", 8]
    report = json.loads(printed(capsys, "finetune-labels", model_folder, train, *flags, *QUICKLY))
    assert (report["level"], report["classes"]) == ("dialogue", ["no", "yes"])
    assert report["test"]["accuracy"] == 1 > report["test"]["majority"]["accuracy"]
    assert labels(capsys, folder.url, test) == [[record["verdict"]] for record in unseen]


def test_a_classifier_is_fine_tuned_again_on_other_labels_and_a_file_may_mark_its_splits(tagger, tmp_path, capsys):
    records = [
        {"turns": ["tea", "soup " * n], "label": [n % 2, 7], "split": split}
        for n, split in enumerate(["train", "train", "dev"], 1)
    ]
    flags = [
        "--label_column",
        "label",
        "--out",
        shutil.copytree(tagger, tmp_path / "out"),
        "--overwrite",
        "--epochs",
        1,
    ]
    table = printed(capsys, "finetune-labels", tagger, jsonl(tmp_path / "a.jsonl", records), *flags)
    assert re.search(r"The 2 labels of validation.*majority +50.0%.*predicted +0 +1 +7", table, re.DOTALL)


def test_no_folder_is_replaced_by_mistake_and_each_model_says_what_it_is_for(model_folder, tagger, acts, capsys):
    before = files_in(model_folder), files_in(tagger)
    command = ["finetune-labels", model_folder, acts, "--label_column", "act", "--out"]
    assert "or --overwrite" in refusal(capsys, *command, tagger)
    assert "holds a pretrained model" in refusal(capsys, *command, model_folder, "--overwrite")
    assert (files_in(model_folder), files_in(tagger)) == before
    assert "dbert finetune-labels" in refusal(capsys, "label", model_folder, acts)
    assert "dbert label" in refusal(capsys, "generate", tagger, acts)


def test_the_best_step_is_kept(model_folder):
    model, processor = (
        AutoModelForSequenceClassification.from_pretrained(model_folder),
        AutoProcessor.from_pretrained(model_folder),
    )
    samples, seen = [(context, len(context) % 2) for context in random_contexts(8)], []

    def peaks_at_the_third(logits, _):
        seen.append(torch.from_numpy(logits))
        return -abs(len(seen) - 3)

    fitted = fit(
        model, processor.collate_labelled, [samples], samples, FitSettings(5, lr=0.01), Metric("", peaks_at_the_third)
    )
    assert (fitted.best_step, fitted.steps) == (3, 5)
    torch.testing.assert_close(model(**processor.collate_labelled(samples)).logits, seen[2])
    assert not torch.allclose(seen[2], seen[-1])
    always_equal = Metric("", lambda *_: 1.0)
    assert (
        fit(model, processor.collate_labelled, [samples], samples, FitSettings(3, lr=1e-4), always_equal).best_step == 3
    )


def test_the_classifier_sees_what_the_encoders_give_each_context_alone(model_folder):
    model, encoder = (
        AutoModelForSequenceClassification.from_pretrained(model_folder),
        AutoModel.from_pretrained(model_folder),
    )
    processor = AutoProcessor.from_pretrained(model_folder)
    contexts = [turns[:end] for turns in random_contexts(5) for end in range(1, len(turns) + 1)]
    alone = [encoder(**processor(context)) for context in contexts]
    parts = [
        torch.cat([each.turn_vectors[0, -1], each.last_hidden_state[0, -1], each.pooler_output[0]]) for each in alone
    ]
    torch.testing.assert_close(model.features(**processor(contexts)), torch.stack(parts))


def test_the_stock_trainer_trains_and_saves_a_classifier_that_the_command_takes(model_folder, tmp_path, capsys):
    model = AutoModelForSequenceClassification.from_pretrained(model_folder, id2label={0: "drink", 1: "dish"})
    processor = AutoProcessor.from_pretrained(model_folder)
    samples = [(["yes", "tea"], 0), (["yes", "soup"], 1), (["tea"], 0), (["soup"], 1)]
    arguments = TrainingArguments(tmp_path, max_steps=30, learning_rate=0.01, report_to="none", use_cpu=True)
    trainer = Trainer(model, arguments, processor.collate_labelled, samples, processing_class=processor)
    trainer.train()
    trainer.save_model(tmp_path / "saved")
    assert trainer.predict(samples).predictions.argmax(1).tolist() == [0, 1, 0, 1]
    assert labels(capsys, tmp_path / "saved", jsonl(tmp_path / "a.jsonl", [["soup"], ["tea"]])) == [["dish"], ["drink"]]
    with pytest.raises(TypeError, match="a sample is a pair"):
        processor.collate_labelled([["tea", "soup"]])


def test_label_prints_ids_and_probabilities(tagger, tmp_path, capsys):
    file = jsonl(
        tmp_path / "a.jsonl", [{"id": "x-1", "turns": ["tea ?", "", "soup ."]}, {"id": 7, "turns": ["rice ."]}]
    )
    first, second = labels(capsys, tagger, file, "--ids", "--probabilities")
    assert (first["id"], first["labels"], second["id"]) == ("x-1", ["ask", None, "答"], "7")
    asked, empty, answered = first["probabilities"]
    assert empty is None and asked["ask"] > 0.5 < answered["答"]
    assert sum(asked.values()) == pytest.approx(1, abs=1e-5)
    assert labels(capsys, tagger, file, "--ids")[1] == {"id": "7", "labels": ["tell"]}


PIPELINE = """
import json
from transformers import pipeline

tag = pipeline("text-classification", ".", trust_remote_code=True)
chat = [{"role": "system", "content": "no"}, {"role": "a", "content": "tea ?"}, {"role": "b", "content": "soup ."}]
found = [tag("tea ?")[0], tag(chat), *tag([chat, chat[:2]], batch_size=2), *tag(["rice .", "tea soup ?"], batch_size=2)]
print(json.dumps(found))
"""


def test_the_pipeline_labels_strings_and_chat_messages_without_dbert(tagger, tmp_path, capsys):
    found = json.loads(run_without_dbert(tmp_path, PIPELINE, cwd=tagger).splitlines()[-1])
    assert [each["label"] for each in found] == ["ask", "答", "答", "ask", "tell", "ask"]
    [own] = labels(capsys, tagger, jsonl(tmp_path / "a.jsonl", [["tea ?"]]), "--probabilities")
    assert found[0]["score"] == pytest.approx(own["probabilities"][0]["ask"], abs=1e-5)


@pytest.mark.parametrize(("family", "name"), [("distilbert", "DistilBERT"), ("gpt2", "GPT-2")])
def test_a_model_from_the_hub_becomes_a_tagger(family, name, acts, tmp_path, capsys):
    flags = ["--label_column", "act", "--out", tmp_path / "tagger", "--epochs", 0.1, "--lr", 1e-12]
    report = printed(capsys, "finetune-labels", source := toy_source(tmp_path / "source", family), acts, *flags)
    assert re.search(r"TF-IDF +\d.*\nmajority +\d(.|\n)*precision +recall +F1 +labels", report)
    assert f"fine-tuned from a {name} model" in (tmp_path / "tagger/README.md").read_text()
    inputs = AutoProcessor.from_pretrained(tmp_path / "tagger")(["i am ada"])
    expected = AutoModel.from_pretrained(source)(inputs.input_ids[0]).last_hidden_state.mean(1)
    vectors = AutoModel.from_pretrained(tmp_path / "tagger")(**inputs).turn_vectors[0]
    torch.testing.assert_close(vectors, expected, atol=1e-4, rtol=0)


def test_weights_find_a_rare_class_and_a_better_baseline_is_named(model_folder, tmp_path, capsys):
    source = random.Random(0)  # A third of the turns about rice are rare, and no others are.
    words = [source.choice(["tea", "soup", "tea", "soup", "rice"]) for _ in range(1500)]
    rows = [
        {
            "text": f"{word} " + " ".join(source.choices(["it", "is", "good", "yes", "no"], k=5)),
            "act": "rare" if word == "rice" and source.random() < 1 / 3 else "usual",
        }
        for word in words
    ]
    command = ["finetune-labels", model_folder, jsonl(tmp_path / "rows.jsonl", rows), "--context_column", "text"]
    command += ["--label_column", "act", "--out", tmp_path / "out", "--overwrite", "--json", "--holdout", 400]

    def recall(*flags):
        report = json.loads(printed(capsys, *command, "--epochs", 3, "--lr", 0.005, *flags))
        return report["validation"]["by_class"]["rare"]["recall"]

    assert recall("--metric", "accuracy") < 0.5 < recall("--balance", 1, "--metric", "macro_f1")
    dbert(*command, "--epochs", 0.1, "--lr", 1e-12, "--balance", 1, "--metric", "macro_f1")
    assert re.search(r"TF-IDF does better, with .* macro F1", capsys.readouterr().err)

"""The manual, followed with the wheel alone, in a clean environment and outside the checkout."""

import csv
import io
import json
import os
import re
import shlex
import shutil

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.ops.build import BuildError, find_nvcc
from tests.harness import PAGES, ROOT, curves, finish, free_port, printed
from tests.portable.colleague import run_without_dbert

WHEEL_BIN = ROOT / ".venv-wheel/bin"


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(folder, program, *arguments, stdin=None, **variables):
    variables |= {"PATH": f"{WHEEL_BIN}{os.pathsep}{os.environ['PATH']}", "HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}
    return finish([WHEEL_BIN / program, *arguments], cwd=folder, env=os.environ | variables, stdin=stdin)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    finish(["make", "-C", ROOT, "install-wheel"])
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def demo(home):
    """What the trainer prints when it is given no flag, and then `dbert demo`, which finds that run finished."""
    outputs = (
        run(home, "deepspeed", "--master_port", free_port(), "--module", "dbert.train"),
        run(home, "dbert", "demo"),
    )
    for name in ("model", "data"):
        shutil.copytree(home / "runs/demo" / name, home / name)
    return outputs


def test_the_demo_learns_replies_that_need_the_context(home, demo):
    training, replying = demo
    assert "synthetic" in training
    assert "dbert prepare" in training
    # Knowing which kind of turn comes next, and no name, dish or city, would give a perplexity above 1.5.
    scores = curves(home / "runs/demo")
    assert scores["valid/perplexity"][400] < 1.3
    assert scores["valid/context_gain"][400] > 1.0
    assert re.findall("-> (.*)", replying) == ["you ordered soup", "you ordered curry", "see you cleo", "see you dev"]


def test_the_demos_model_knows_the_order_of_turns(home, demo, capsys):
    scores = json.loads(printed(capsys, "evaluate", home / "model", "--data", home / "data", "--json"))
    assert scores["ordering_accuracy"] > 0.95


def test_every_python_example_prints_what_its_comment_says(home, demo):
    script = "\n".join(example for page in PAGES for example in examples(page, "python"))
    promised = re.findall(r"^print\(.*\)  # (.*)", script, re.MULTILINE)
    output = iter(run(home, "python", "-c", script, TQDM_DISABLE="1").splitlines())
    assert promised
    assert [line for line in promised if line not in output] == []  # in order


def test_a_csv_becomes_a_model_that_chats_and_only_training_imports_deepspeed(home, demo):
    page = ROOT / "docs/finetuning.md"
    with (home / "chats.csv").open("w") as file:
        file.write(examples(page, "csv")[0])
        for number, turns in enumerate(synthetic_dialogues(300), start=100):
            renamed = [turn.replace("hello", "lovely") for turn in turns]
            csv.writer(file).writerows((number, ("customer", "waiter")[i % 2], turn) for i, turn in enumerate(renamed))
    (home / "typed.txt").write_text("i am ada\nsoup please\nwhat did i order\n")

    outputs = {}
    for command in map(shlex.split, examples(page, "sh")[0].splitlines()):
        with (home / "typed.txt").open() as typed:
            output = run(home, *command, stdin=typed, PYTHONPROFILEIMPORTTIME="1")
        assert bool(re.search(r"\| +deepspeed$", output, re.MULTILINE)) == (command[1] == "train")
        outputs[command[1]] = re.sub(r"import time:.*\n", "", output)
    assert f"Weights that are new: context encoder ({2 * 128})\n" in outputs["train"]  # the customer's two rows
    assert outputs["chat"].splitlines() == ["lovely ada", "one soup", "you ordered soup"]


def test_support_logs_become_suggestions(home, demo, capsys, monkeypatch):
    page = ROOT / "docs/suggestions.md"
    with (home / "logs.csv").open("w") as file:
        file.write(examples(page, "csv")[0])
        for number, turns in enumerate(synthetic_dialogues(150), start=100):
            unseen = ["hello " + turns[0], *turns[1:]]  # validation leaves out the demo's own dialogues
            csv.writer(file).writerows((number, ("customer", "agent")[i % 2], turn) for i, turn in enumerate(unseen))
    (home / "canned.txt").write_text(examples(page, "text")[0])
    (home / "open.jsonl").write_text(examples(page, "json")[0])
    monkeypatch.chdir(home)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"i am cleo\ncurry please\n")))

    outputs = {}
    for _, name, *flags in map(shlex.split, examples(page, "sh")[0].splitlines()):  # in this process, to save imports
        outputs[name] = run(home, "dbert", name, *flags) if name == "train" else printed(capsys, name, *flags)
    assert float(re.search(r"^vectors +([\d.]+)%", outputs["evaluate"], re.MULTILINE)[1]) > 90
    lists = list(map(json.loads, outputs["suggest"].splitlines()))
    assert [(len(own), own[0]["reply"]) for own in lists] == [(2, "one rice"), (2, "you ordered soup")]
    assert outputs["chat"].splitlines() == ["hello cleo", "one curry"]


def test_a_csv_with_labels_becomes_a_tagger_that_a_colleague_loads_without_dbert(home, demo):
    page = ROOT / "docs/finetuning.md"
    acts = {"i ": "tell", "what": "ask", "where": "ask"}
    with (home / "acts.csv").open("w") as file:
        file.write(examples(page, "csv")[1])
        for number, turns in enumerate(synthetic_dialogues(100), start=100):
            for place, turn in enumerate(turns):
                usual = ("order" if turn.endswith("please") else "tell", "answer")[place % 2]
                act = next((act for start, act in acts.items() if turn.startswith(start)), usual)
                csv.writer(file).writerow((number, turn, act))
    (home / "new.jsonl").write_text(examples(page, "json")[0])

    report, labels = (run(home, *shlex.split(line)) for line in examples(page, "sh")[1].splitlines())
    assert re.search(r"^model +100.0%", report, re.MULTILINE)
    assert labels == examples(page, "json")[1]
    [script] = examples(page, "py")
    assert run_without_dbert(home, script).splitlines()[-1] == script.rpartition("# ")[2].strip()
    for folder, promised in {"tagger": r"\['\w+', '\w+'\]", "model": r"[\w ]+"}.items():
        card = examples(home / folder / "README.md", "python")[0]
        assert re.fullmatch(promised, run_without_dbert(home, card, cwd=home / folder).splitlines()[-1])


def test_the_kernels_build(home):
    try:
        find_nvcc()
    except BuildError:
        pytest.skip("there is no nvcc")
    assert not re.search("FAILED", run(home, "dbert", "doctor", XDG_CACHE_HOME=str(home / "cache")))
    assert list((home / "cache").rglob("*.so"))

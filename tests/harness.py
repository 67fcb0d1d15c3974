"""Runs dbert as users do: commands, real launchers, real servers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dbert import cli
from dbert.corpus.dialogue import Dialogue
from dbert.flags import settings_from
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def unless_quick():
    """Called by whatever starts a job, a server or a compiler, so that `make check` needs no list of tests."""
    if os.environ.get("DBERT_QUICK_TESTS"):
        pytest.skip("it starts a process, which is left to `make test`")


def dbert(*arguments):
    """In this process, which saves seconds of imports. Not for `train`: DeepSpeed starts only once a process."""
    cli.main([str(argument) for argument in arguments])


def prepared(dialogues, out, tokenizer, **settings):
    """Of lists of turns."""
    return prepare(map(Dialogue.from_texts, dialogues), out, tokenizer, settings_from(settings, PrepareSettings))


def printed(capsys, *arguments):
    capsys.readouterr()
    dbert(*arguments)
    return capsys.readouterr().out


def refusal(capsys, *arguments):
    """The line that a command ends in."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stopped:
        dbert(*arguments)
    assert stopped.value.code == 2
    return the_error(capsys.readouterr().err)


def the_error(output):
    assert "Traceback" not in output, output
    errors = [line for line in output.splitlines() if line.startswith("dbert: error: ")]
    assert len(errors) == 1, output
    return errors[0]


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=180, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


@contextmanager
def running(command, **options):
    """On leaving, the process and all that it started are killed."""
    unless_quick()
    with subprocess.Popen([str(part) for part in command], start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(command, port):
    def is_listening():
        assert process.poll() is None, f"{command} ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_for(is_listening)
        yield


def finish(command, status=0, **options):
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        output, _ = process.communicate(timeout=900)  # the demo takes 300 s on a slow, busy CPU
    assert process.returncode == status, output
    return output


def as_arguments(flags):
    """`model__size` stands for `--model.size`, and a tuple for several values."""
    arguments = []
    for name, value in flags.items():
        flag = f"--{name.replace('__', '.')}"
        arguments += [flag, *map(str, value)] if isinstance(value, tuple) else [f"{flag}={value}"]
    return arguments


def deepspeed(ranks, **flags):
    """The README's command."""
    launcher = [BIN / "deepspeed", "--num_gpus", ranks, "--master_port", free_port()]
    return [*launcher, ROOT / "dbert/train.py", *as_arguments(flags)]


def ds_config(folder, base="fp32", **changes):
    file = folder / "ds_config.json"
    file.write_text(json.dumps(json.loads((ROOT / f"ds_configs/{base}.json").read_text()) | changes))
    return file


def curves(run):
    """{tag: {step: value}}, as TensorBoard reads them. No curve may double back."""
    events, curves = EventAccumulator(f"{run}/tensorboard").Reload(), {}
    for tag in events.Tags()["scalars"]:
        curves[tag] = {point.step: point.value for point in events.Scalars(tag)}
        assert [point.step for point in events.Scalars(tag)] == sorted(curves[tag]), tag
    return curves


def learning_curves(run):
    """Those that do not depend on the clock."""
    return {tag: curve for tag, curve in curves(run).items() if not tag.startswith("perf/")}

"""All that only a GPU can show, in under ten minutes and with no network. `make gpu-check` runs it.

    python -m benchmarks.gpu_check [--out FOLDER] [--rehearse]

It writes FOLDER/report.md as it goes, and exits with 1 unless every part has passed. A benchmark passes by running to
its end, whatever its figures.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from dbert.arguments import Parser
from dbert.errors import UserError, one_line, reporting_to_user
from dbert.ops.build import find_nvcc

_ROOT = Path(__file__).parent.parent
_SECONDS, _SECONDS_FOR_CHECKS = 570, 180
_LINES_SHOWN = 70
# The tests' top conftest.py is left out, since it needs an S3 client.
_PYTEST = "-m pytest -q -p no:cacheprovider --confcutdir tests/ops"


class Failed(Exception):
    pass


class Shell:
    """Runs one part's commands, and keeps what they print."""

    def __init__(self, deadline: float) -> None:
        self._deadline, self.transcript = deadline, ""

    def python(self, arguments: str, under: str = "") -> str:
        self.transcript += f"$ {under} python {arguments}\n".replace("$  ", "$ ")
        if (seconds := self._deadline - time.monotonic()) < 0.1:
            raise Failed("no time was left")
        command = [*shlex.split(under), sys.executable, "-u", *shlex.split(arguments)]
        # It ends the command with the rivals that it started: at the deadline, and when this process ends.
        leash = ["setpriv", "--pdeathsig=TERM", "timeout", "--kill-after=3", f"{seconds:.1f}"]
        process = subprocess.run(
            [*leash, *command], cwd=_ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        output = process.stdout
        self.transcript += "".join(output.splitlines(keepends=True)[-_LINES_SHOWN:])
        if process.returncode:
            is_late = time.monotonic() > self._deadline - 0.1
            raise Failed("time ran out" if is_late else f"exit status {process.returncode}")
        return output


Part = Callable[[Shell], object]


@dataclass(frozen=True)
class Result:
    name: str
    verdict: str
    seconds: float
    transcript: str


def tests(shell: Shell, selection: str, under: str = "") -> None:
    if not re.search(r"\d+ passed", shell.python(f"{_PYTEST} {selection}", under)):
        raise Failed("no test passed")


def sanitized_tests(shell: Shell, tool: str) -> None:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(find_nvcc().with_name("compute-sanitizer"))
    if not sanitizer:
        raise Failed("compute-sanitizer is neither on PATH nor beside nvcc")
    # Inside one of torch's cached blocks, a stray access would go unseen.
    under = f"env PYTORCH_NO_CUDA_MEMORY_CACHING=1 {shlex.quote(sanitizer)} --tool {tool} --error-exitcode 1"
    under += " --kernel-name kns=dbert --report-api-errors no"
    tests(shell, "tests/ops/test_custom_ops.py -k 'gpu and equal_the_torch_forms'", under)


def train_and_resume(shell: Shell, flags: str, precision: str, expected_ops: str) -> None:
    train = f"-m dbert.train {flags} --model.dropout 0.1 --warmup 10 --log_every 20"
    first, second = (shell.python(f"{train} --steps {steps}") for steps in (40, 80))
    before, after = (float(re.findall(r"validation perplexity (\S+),", output)[-1]) for output in (first, second))
    for expected in (f", {precision},", f"ops: {expected_ops}", "Resuming from"):
        if expected not in second:
            raise Failed(f"the run did not say {expected!r}")
    if not after < before:
        raise Failed(f"the perplexity went from {before} to {after}")


def parts(scratch: str, out: str, is_rehearsal: bool) -> tuple[dict[str, Part], dict[str, Part]]:
    """Those that may share the GPU, and those that are timed."""

    def python(arguments: str) -> Part:
        return lambda shell: shell.python(arguments)

    def resume(config: str, precision: str) -> Part:
        flags = f"--ds_config {config} --out {scratch}/{config}"
        ops = "torch forms" if is_rehearsal else "CUDA kernels"
        return partial(train_and_resume, flags=flags, precision=precision, expected_ops=ops)

    checks = {"synthetic data": python(f"-m benchmarks.weibo_like --out {scratch}/data")}
    # 7,110 of these samples are 256 packs.
    weibo, laps, rows = f"--recipe weibo --data {scratch}/data", "--batch 7110 --rounds 3 --seconds 4", ""
    if is_rehearsal:
        checks["kernel tests"] = partial(tests, selection="tests/ops/test_custom_ops.py -k 'emulated and opcheck'")
        checks["fp32 run and resume"] = resume("fp32", "fp32")
        weibo, laps, rows = f"{weibo} --model.size tiny --batch 64", "--rounds 1 --seconds 0.2", "--packs 2 --hidden 64"
    else:
        checks["kernel tests"] = partial(tests, selection="tests/ops -k gpu")
        checks |= {f"kernels under {tool}": partial(sanitized_tests, tool=tool) for tool in ("memcheck", "racecheck")}
        checks["bf16 run and resume"] = resume("zero2", "bf16")
        checks["fp16 run and resume"] = resume("zero2_fp16", "fp16")
    throughput = f"-m benchmarks.throughput {weibo} {laps}"
    return checks, {
        "against the plain way": python(f"{throughput} --profile --out {out}/run"),
        "each kernel": python(f"-m benchmarks.kernels --data {scratch}/data {rows}"),
        "scaling": python(f"-m benchmarks.scaling {weibo} --epoch 15500000 --out {scratch}/scaling"),
        "against other ways to step": python(
            f"{throughput} --against torch_forms --against=--compile --out {scratch}/rivals"
        ),
    }


def run(name: str, part: Part, deadline: float) -> Result:
    shell, started_at, verdict = Shell(deadline), time.monotonic(), "passed"
    try:
        part(shell)
    except Exception as failure:  # the other parts still count
        verdict = f"FAILED: {one_line(failure)}"
    print(f"{name}: {verdict}", flush=True)
    return Result(name, verdict, time.monotonic() - started_at, shell.transcript)


def report(device: str, results: list[Result]) -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "deepspeed", "transformers"))
    lines = [f"# dbert on {device}", "", versions, "", "| part | verdict | seconds |", "|---|---|---|"]
    lines += [f"| {result.name} | {result.verdict} | {result.seconds:.0f} |" for result in results]
    for result in results:
        lines += ["", f"## {result.name.capitalize()}", "", *(f"    {line}" for line in result.transcript.splitlines())]
    return "\n".join([*lines, ""])


def main() -> None:
    deadline = time.monotonic() + _SECONDS
    parser = Parser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", default=time.strftime("runs/gpu-check-%Y%m%d-%H%M%S"), metavar="FOLDER")
    parser.add_argument("--rehearse", action="store_true", help="Try the check itself on the CPU, at a tiny size.")
    flags = parser.parse_args()
    out = Path(flags.out).absolute()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not an empty folder; choose another --out")
    if flags.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        raise UserError("torch sees no CUDA GPU; --rehearse tries the check itself on the CPU")
    device = "the CPU: a rehearsal, which shows nothing of a GPU" if flags.rehearse else torch.cuda.get_device_name()
    out.mkdir(parents=True, exist_ok=True)

    with TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        checks, timed = parts(shlex.quote(scratch), shlex.quote(str(out)), flags.rehearse)
        results = list(pool.map(partial(run, deadline=time.monotonic() + _SECONDS_FOR_CHECKS), checks, checks.values()))
        for name, part in timed.items():
            (out / "report.md").write_text(report(device, results))
            results.append(run(name, part, deadline))
    (out / "report.md").write_text(report(device, results))
    print(f"The report is {out / 'report.md'}")
    sys.exit(any(result.verdict != "passed" for result in results))


if __name__ == "__main__":
    with reporting_to_user():
        main()

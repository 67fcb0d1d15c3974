"""Tests and times all that only a GPU can show, in twenty minutes and with no network. `make gpu-check` runs it.

    python -m benchmarks.gpu_check [--out FOLDER] [--parts NAME...] [--minutes X] [--rehearse]

The most valuable parts come first, and FOLDER/report.md is written after each. It exits with 1 unless every part has
passed. A benchmark passes by running to its end with no fallback, whatever its figures. The short training runs and
`speed` use every visible GPU, and the other parts the first.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.launching import on_devices
from dbert.errors import UserError, one_line, reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.ops.build import find_nvcc

_ROOT = Path(__file__).parent.parent
_MINUTES = 20
_LEAST_STAGE_SECONDS = 360  # a first compilation of the layers may take two minutes, and a race may need two
_REHEARSAL_RANKS = 2
_NOT_RUN = "not run"
_LINES_SHOWN = 70
# The tests' top conftest.py is left out, since it needs an S3 client.
_PYTEST = "-m pytest -q -p no:cacheprovider --confcutdir tests/ops"


class PartFailed(Exception):
    """Ends a part. The message is the cause that the report shows."""

    pass


class Shell:
    """Runs one part's commands, and keeps what they print."""

    def __init__(self, deadline: float) -> None:
        self._deadline, self.transcript = deadline, ""

    def python(self, arguments: str, under: str = "") -> str:
        """Runs Python with `arguments`, behind the command prefix `under`. Returns the output, or fails the part."""
        self.transcript += f"$ {under} python {arguments}\n".replace("$  ", "$ ")
        if (seconds := self._deadline - time.monotonic()) < 0.1:
            raise PartFailed("no time was left")
        command = [*shlex.split(under), sys.executable, "-u", *shlex.split(arguments)]
        # This ends the command and its subprocesses at the deadline, and when this process ends.
        time_limit = ["setpriv", "--pdeathsig=TERM", "timeout", "--kill-after=3", f"{seconds:.1f}"]
        process = subprocess.run(
            [*time_limit, *command], cwd=_ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
        output = process.stdout
        self.transcript += "".join(output.splitlines(keepends=True)[-_LINES_SHOWN:])
        if process.returncode:
            is_late = time.monotonic() > self._deadline - 0.1
            raise PartFailed("time ran out" if is_late else f"exit status {process.returncode}")
        return output

    def on_ranks(self, devices: list[str], arguments: str) -> str:
        """Runs a module as one rank on each device, and fails unless all of them took part."""
        output = self.python(f"{shlex.join(on_devices(devices))} {arguments}", "env NCCL_SOCKET_IFNAME=lo")
        require_words(output, f"Ranks: {len(devices)} on")
        return output


CheckPart = Callable[[Shell], object]


@dataclass(frozen=True)
class PartResult:
    name: str
    verdict: str = _NOT_RUN
    seconds: float = 0
    transcript: str = ""


def require_words(output: str, *expected: str) -> None:
    for words in expected:
        if words not in output:
            raise PartFailed(f"the run did not say {words!r}")


def refuse_fallback(output: str) -> None:
    if fallback := re.search("Falling back.*", output):
        raise PartFailed(fallback[0])


def tests(shell: Shell, selection: str, under: str = "") -> None:
    """Runs pytest on `selection`, and fails unless some test passed and none failed."""
    if not re.search(r"\d+ passed", shell.python(f"{_PYTEST} {selection}", under)):
        raise PartFailed("no test passed")


def sanitized_tests(shell: Shell, tool: str) -> None:
    """Runs the kernels' tests under a tool of compute-sanitizer."""
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(find_nvcc().with_name("compute-sanitizer"))
    if not sanitizer:
        raise PartFailed("compute-sanitizer is neither on PATH nor beside nvcc")
    # Inside one of torch's cached blocks, a stray access would go unseen.
    under = f"env PYTORCH_NO_CUDA_MEMORY_CACHING=1 {shlex.quote(sanitizer)} --tool {tool} --error-exitcode 1"
    under += " --kernel-name kns=dbert --kernel-name kns=attend_ --report-api-errors no"
    tests(shell, "tests/ops -k 'gpu and (equal_the_reference or equal_the_layers_attention)'", under)


def train_and_resume(shell: Shell, devices: list[str], flags: str, expected: list[str]) -> None:
    """Trains briefly and resumes. The second run must print each of `expected`, and lower the perplexity."""
    batch = 100 * len(devices)  # a pack of the demo's for each rank
    train = f"dbert.train {flags} --batch {batch} --model.dropout 0.1 --warmup 10 --log_every 20"
    first, second = (shell.on_ranks(devices, f"{train} --steps {steps}") for steps in (12, 80))
    before, after = (float(re.findall(r"validation perplexity (\S+),", output)[-1]) for output in (first, second))
    refuse_fallback(first + second)
    require_words(second, *expected, "Resuming from")
    if not after < before:
        raise PartFailed(f"the perplexity went from {before} to {after}")


def benchmark(shell: Shell, arguments: str) -> None:
    """Runs the benchmark that `arguments` begins with, and fails if a fast path fell back."""
    refuse_fallback(shell.python(f"-m benchmarks.{arguments}"))


def visible_gpus() -> list[str]:
    """Names the GPUs that torch sees as CUDA_VISIBLE_DEVICES must, since the launcher overwrites it."""
    count, chosen = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else list(map(str, range(count)))


def stages(scratch: str, out: str, devices: list[str], is_rehearsal: bool) -> list[dict[str, CheckPart]]:
    """Returns the parts in stages, most valuable first. A stage's parts run at once, so a timed part is alone."""

    def timed(name: str, arguments: str) -> dict[str, CheckPart]:
        return {name: partial(benchmark, arguments=arguments)}

    def race(name: str, rival: str) -> dict[str, CheckPart]:
        # On one GPU's share of the default job. A graph keeps its memory, so two trainers of whole steps would not fit.
        return timed(name, f"throughput {weibo} {laps} --batch {share} --against={rival} --out {scratch}/{name}")

    def resume(config: str, precision: str) -> CheckPart:
        on_a_gpu = ["ops: CUDA kernels", "layers are compiled", "are a CUDA graph"]
        expected = ["ops: reference implementations"] if is_rehearsal else on_a_gpu
        flags = f"--ds_config {config} --fixed_shapes true --out {scratch}/{config}"
        return partial(train_and_resume, devices=devices, flags=flags, expected=[f", {precision},", *expected])

    first = timed("data", f"weibo_like --out {scratch}/data --dialogues {2000 if is_rehearsal else 100_000}")
    weibo, laps, rows = f"--recipe weibo --data {scratch}/data --fixed_shapes true", "--rounds 3 --seconds 2", ""
    whole, share, slow_checks = 7110, 889, {}  # 256 and 32 packs of these samples
    if is_rehearsal:
        first["tests"] = partial(tests, selection="tests/ops/test_custom_ops.py -k 'emulated and opcheck'")
        first["fp32_run"] = resume("fp32", "fp32")
        weibo, laps, rows = f"{weibo} --model.size tiny", "--rounds 1 --seconds 0.2", "--packs 2 --hidden 64"
        whole, share = 64, 32
    else:
        first |= {
            "tests": partial(tests, selection="tests/ops -k 'gpu and not compiled_layers'"),
            "compiled_tests": partial(tests, selection="tests/ops -k compiled_layers"),
            "bf16_run": resume("zero2", "bf16"),
        }
        slow_checks = {"fp16_run": resume("zero2_fp16", "fp16")}
        slow_checks |= {tool: partial(sanitized_tests, tool=tool) for tool in ("memcheck", "racecheck")}
    alone = f"throughput {weibo} {laps} --against none"
    speed = f"benchmarks.{alone} --batch {whole * len(devices)} --profile --out {out}/run"
    return [
        first,
        {"speed": lambda shell: refuse_fallback(shell.on_ranks(devices, speed))},
        race("compile", "--compile=false"),
        race("torch_attention", "torch_attention"),
        race("eager", "--cuda_graph=false"),
        timed("attention", f"attention --data {scratch}/data {rows}"),
        slow_checks,
        race("biases", "--model.biases=true"),
        race("zero1", "--ds_config=zero1"),
        race("plain", "plain"),
        timed("kernels", f"kernels --data {scratch}/data {rows}"),
        race("reference_ops", "reference_ops"),
        timed("at_once", f"{alone} --batch {whole} --selective_checkpointing --out {scratch}/at_once"),
    ]


def run_stages(
    chosen: list[dict[str, CheckPart]], deadline: float, publish: Callable[[Iterable[PartResult]], object]
) -> bool:
    """Runs the stages, and returns whether all parts passed. It publishes after each part, so a kill loses none."""
    results = {name: PartResult(name) for stage in chosen for name in stage}
    publish(results.values())
    # One stage must not take the time of all the others.
    share = (deadline - time.monotonic()) / (3 if sum(map(bool, chosen)) > 3 else 1)
    seconds_a_stage = max(share, _LEAST_STAGE_SECONDS)
    with ThreadPoolExecutor() as pool:
        for stage in chosen:
            if (now := time.monotonic()) >= deadline:
                break
            started = [pool.submit(run, *named, min(deadline, now + seconds_a_stage)) for named in stage.items()]
            for result in (future.result() for future in as_completed(started)):
                results[result.name] = result
                publish(results.values())
    return all(result.verdict == "passed" for result in results.values())


def run(name: str, part: CheckPart, deadline: float) -> PartResult:
    """Runs one part, and turns any failure into its verdict."""
    shell, started_at, verdict = Shell(deadline), time.monotonic(), "passed"
    try:
        part(shell)
    except Exception as failure:  # the other parts still count
        verdict = f"FAILED: {one_line(failure)}"
    print(f"{name}: {verdict}", flush=True)
    return PartResult(name, verdict, time.monotonic() - started_at, shell.transcript)


def report(device: str, results: list[PartResult]) -> str:
    """Returns the report as Markdown."""
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "deepspeed", "transformers"))
    lines = [f"# dbert on {device}", "", versions, "", "| part | verdict | seconds |", "|---|---|---|"]
    lines += [f"| {result.name} | {result.verdict} | {result.seconds:.0f} |" for result in results]
    if left := [result.name for result in results if result.verdict != "passed"]:
        lines += ["", f"To run these again: `python -m benchmarks.gpu_check --parts {' '.join(left)}`"]
    for result in (result for result in results if result.verdict != _NOT_RUN):
        lines += ["", f"## {result.name}", "", *(f"    {line}" for line in result.transcript.splitlines())]
    return "\n".join([*lines, ""])


def main() -> None:
    started_at = time.monotonic()
    parser = Parser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", default=time.strftime("runs/gpu-check-%Y%m%d-%H%M%S"), metavar="FOLDER")
    parser.add_argument("--parts", nargs="+", metavar="NAME", help="Only these, as the report names them.")
    parser.add_argument(
        "--rehearse", action="store_true", help="Try the check itself on two CPU ranks, at a tiny size."
    )
    parser.add_argument("--minutes", type=float, default=_MINUTES, help="For all parts together.")
    flags = parser.parse_args()
    require_positive(minutes=flags.minutes)
    out = Path(flags.out).absolute()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not an empty folder; choose another --out")
    if flags.rehearse:
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "DS_ACCELERATOR": "cpu"}
        devices = ["-1"] * _REHEARSAL_RANKS  # no GPU has this number
        device = "the CPU: a rehearsal, which shows nothing of a GPU"
    elif torch.cuda.is_available():
        devices = visible_gpus()
        device = f"{len(devices)} x {torch.cuda.get_device_name()}"
    else:
        raise UserError("torch sees no CUDA GPU; --rehearse tries the check itself on the CPU")

    with TemporaryDirectory() as scratch:
        every = stages(shlex.quote(scratch), shlex.quote(str(out)), devices, flags.rehearse)
        names = [name for stage in every for name in stage]
        if unknown := set(flags.parts or []) - set(names):
            raise UserError(f"--parts {min(unknown)} is none of {', '.join(names)}")
        wanted = {"data", *(flags.parts or names)}
        chosen = [{name: part for name, part in stage.items() if name in wanted} for stage in every]
        out.mkdir(parents=True, exist_ok=True)
        file = out / "report.md"
        have_passed = run_stages(
            chosen, started_at + 60 * flags.minutes, lambda results: file.write_text(report(device, list(results)))
        )
    print(f"The report is {file}")
    sys.exit(not have_passed)


if __name__ == "__main__":
    with reporting_to_user():
        main()

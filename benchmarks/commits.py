"""An earlier commit's code, to measure this tree against."""

import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dbert.errors import UserError

ROOT = Path(__file__).parent.parent


@contextmanager
def tree_of(commit: str) -> Iterator[Path]:
    archive = subprocess.run(["git", "archive", "--", commit], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        raise UserError(f"git cannot give the commit {commit}: {archive.stderr.decode().strip()}")
    with TemporaryDirectory() as tree:
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(tree, filter="data")
        yield Path(tree)


@contextmanager
def answers_of(tree: Path, script: str, *arguments: str) -> Iterator[Iterator[dict[str, Any]]]:
    """Runs a script of this folder on one CPU thread, with that tree's dbert. It answers each line with one of JSON."""
    with TemporaryDirectory() as scratch:
        environment = os.environ | {"PYTHONPATH": str(tree), "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, "-P", str(ROOT / "benchmarks" / script), *arguments]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=scratch, env=environment, stdin=pipe, stdout=pipe, text=True) as worker:

            def answers() -> Iterator[dict[str, Any]]:
                assert worker.stdout
                print(file=worker.stdin, flush=True)
                for line in worker.stdout:
                    if line.startswith("{"):
                        yield json.loads(line)
                        print(file=worker.stdin, flush=True)
                raise UserError(f"{script} has ended in {tree}; its output says why")

            yield answers()

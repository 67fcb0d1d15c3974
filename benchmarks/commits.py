"""An earlier commit's code, to measure this tree against."""

import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from dbert.errors import UserError

ROOT = Path(__file__).parent.parent


@contextmanager
def tree_of(commit: str) -> Iterator[Path]:
    archive = subprocess.run(["git", "archive", "--", commit], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        raise UserError(f"git cannot give --against {commit}: {archive.stderr.decode().strip()}")
    with TemporaryDirectory() as tree:
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(tree, filter="data")
        yield Path(tree)

"""Finds the folders that lie at the top of the repository, and inside the package once it is installed."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def bundled_folder(name: Literal["ds_configs", "kernels"]) -> Path:
    installed = _PACKAGE / "_bundled" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name

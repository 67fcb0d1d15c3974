"""The package's shape."""

import ast
import re
import sys
from importlib.metadata import packages_distributions

import pytest

from dbert.cli import COMMANDS
from tests.harness import BIN, ROOT, finish

PACKAGE = ROOT / "dbert"
# A part imports only those before it.
LAYERS = """
    bundled caches console errors versioning flags storage packing messages corpus tokenizer data prepare ops portable
    model inference checkpoint evaluation labelling recipes training commands cli train
"""
CORPUS_LAYERS = """
    synthetic splits names values notices dialogue layout settings statistics reading files formats sources
    id_lists label_files dialects extract read pieces detect plan corpus replies
"""


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")


def test_parts_import_only_those_before_them_and_only_zero_imports_deepspeed():
    layers = LAYERS.split()
    for file in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports_of(file):
            assert name[0] != "dbert" or layers.index(name[1]) <= layers.index(part), (file, name)
            assert name[0] != "deepspeed" or file.parent == PACKAGE / "training/zero", file


def test_the_corpus_imports_one_way_and_only_its_planners_import_detection():
    layers = CORPUS_LAYERS.split()
    for file in set((PACKAGE / "corpus").rglob("*.py")) - {PACKAGE / "corpus/__init__.py"}:
        part = file.relative_to(PACKAGE / "corpus").parts[0].removesuffix(".py")
        for name in (name[2] for name in imports_of(file) if name[:2] == ["dbert", "corpus"] and name[2:]):
            assert layers.index(name) <= layers.index(part), (file, name)
    planners = PACKAGE / "corpus/plan.py", PACKAGE / "corpus/replies.py"
    for file in set(PACKAGE.rglob("*.py")) - {*planners, *PACKAGE.glob("corpus/detect/*")}:
        assert ["dbert", "corpus", "detect"] not in [name[:3] for name in imports_of(file)], file


def test_no_part_hides_a_library_when_the_launcher_puts_the_package_on_the_path():
    parts = {child.stem for child in PACKAGE.iterdir() if not child.name.startswith("_")}
    assert not parts & {*sys.stdlib_module_names, *packages_distributions()}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_imports_nothing_slow_and_shows_no_type_hint(command):
    output = finish([sys.executable, "-X", "importtime", BIN / "dbert", *command.split(), "--help"])
    assert (f"usage: dbert {command}" if command else "consolidate") in output
    for library in ("torch", "transformers", "deepspeed", "numpy", "fsspec"):
        assert f" {library}\n" not in output
    assert not re.search(r"Optional\[|Literal\[|\bnull\b", output)

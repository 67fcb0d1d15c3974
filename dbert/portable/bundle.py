"""Copies the model's classes out of the package into one module, with each top-level definition that they use.

So those may use only the standard library, torch, and what transformers depends on. They must import the package's
names by `from ... import name`, and no two of them may share a name.
"""

import ast
from collections.abc import Iterator
from functools import cache
from graphlib import TopologicalSorter
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

_ROOT = Path(__file__).parents[2]
_CLASSES = {
    "dbert.model.dialogbert_model": "DialogBertModel",
    "dbert.model.dialogbert": "DialogBert",
    "dbert.model.classifier": "DialogBertForSequenceClassification",
    "dbert.inference.processor": "DialogBertProcessor",
    "dbert.inference.pipeline": "DialogBertPipeline",
}
_STAND_INS = {
    "dbert.ops": "dbert.ops.reference",  # the kernels need nvcc
    "dbert.model.packed": "dbert.model.layout",  # packing is faster, but takes hundreds of lines
    "dbert.portable.bundle": "dbert.portable.bundled",  # the copy has no package to copy from
}
_DOCSTRING = '"""DialogBERT for transformers, copied out of dbert {}. Each part is headed by its path there."""'


class _Definition(NamedTuple):
    module: str
    line: int
    source: str  # with the comments and empty lines above it
    uses: frozenset[str]


class _Import(NamedTuple):
    module: str | None
    name: str
    alias: str | None

    def __str__(self) -> str:
        return (
            f"from {self.module} " * bool(self.module) + f"import {self.name}" + f" as {self.alias}" * bool(self.alias)
        )


@cache
def portable_code() -> str:
    """Returns the source of the one module that a model's folder carries."""
    found = _dependencies()
    imports = sorted(
        {str(each) for each in found if isinstance(each, _Import)}, key=lambda line: (line[0] == "f", line)
    )
    definitions = sorted(each for each in found if isinstance(each, _Definition))
    needs: dict[str, list[str]] = {each.module: [] for each in definitions}
    for each in definitions:
        needs[each.module] += [used.module for used in _used_by(each) if isinstance(used, _Definition)]
    order = TopologicalSorter({module: sorted(set(others) - {module}) for module, others in needs.items()})
    parts = [_DOCSTRING.format(version("dbert")), "\n" + "\n".join(imports)]
    for module in order.static_order():
        own = "".join(each.source for each in definitions if each.module == module)
        parts.append(f"\n\n# {module.replace('.', '/')}.py\n\n{own.strip()}")
    return "\n".join(parts) + "\n"


def _dependencies() -> set[_Definition | _Import]:
    """Returns every definition and import that the model's classes use, directly or not."""
    waiting, found = [_resolve(*each) for each in _CLASSES.items()], set()
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += _used_by(each) if isinstance(each, _Definition) else ()
    return found


def _used_by(definition: _Definition) -> Iterator[_Definition | _Import]:
    return (_resolve(definition.module, name) for name in definition.uses & _names_in(definition.module).keys())


def _resolve(module: str, name: str) -> _Definition | _Import:
    """Follows a name through the package's imports, to its definition or to an import from a library."""
    found = _names_in(_STAND_INS.get(module, module))[name]
    if isinstance(found, _Import) and found.module and found.module.startswith("dbert."):
        return _resolve(found.module, found.name)
    return found


@cache
def _names_in(module: str) -> dict[str, _Definition | _Import]:
    """Parses a module, and returns its top-level definitions and imports by name."""
    text = _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
    names: dict[str, _Definition | _Import] = {}
    lines, start = [f"{line}\n" for line in text.split("\n")], 0
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                names[alias.asname or alias.name] = _Import(
                    getattr(statement, "module", None), alias.name, alias.asname
                )
        else:
            mentions = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
            source, uses = "".join(lines[start : statement.end_lineno]), frozenset(node.id for node in mentions)
            assigned = (node.id for node in mentions if isinstance(node.ctx, ast.Store))
            bound = [statement.name] if isinstance(statement, ast.FunctionDef | ast.ClassDef) else assigned
            names |= dict.fromkeys(bound, _Definition(module, start, source, uses))
        start = statement.end_lineno or start
    return names

"""Evaluates the JMESPath expressions of `--select` and `--where`."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions
from jmespath.visitor import TreeInterpreter

from dbert.errors import UserError, one_line

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FALSE = re.compile(r"-?0(\.0*)?|-1(\.0*)?|false|no|neg(ative)?|rejected|wrong|incorrect|bad", re.IGNORECASE)


def is_false(value: Any) -> bool:
    """Tells whether a value, such as 0, "no" or "rejected", marks something as not to be trained on."""
    return bool(_FALSE.fullmatch(str(value).strip()))


def path_to(*keys: str) -> str:
    """Returns the JMESPath expression for a chain of keys."""
    return ".".join(key if _NAME.fullmatch(key) else json.dumps(key, ensure_ascii=False) for key in keys)


def compile_select(expression: str) -> Callable[[Any], Any]:
    """Returns a function that applies a `--select` expression, and returns None where the expression finds nothing."""
    if expression == "@":
        return lambda value: value
    if _NAME.fullmatch(expression):  # most expressions are one key, and this takes a twentieth of the time
        return lambda value: value.get(expression) if isinstance(value, dict) else None
    return _evaluator(_parse(expression, "select"), TreeInterpreter())


def compile_where(expression: str) -> Callable[[Any], bool]:
    interpreter = _LooseInterpreter()
    search = _evaluator(_parse(expression, "where"), interpreter)
    return lambda value: not interpreter._is_false(search(value))


def fields_in(expression: str | None) -> set[str]:
    """Returns the keys that a JMESPath expression mentions."""
    nodes = _walk_syntax_tree(_parse(expression, "where")) if expression else ()
    return {node["value"] for node in nodes if node["type"] == "field"}


def _walk_syntax_tree(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node["children"]:
            yield from _walk_syntax_tree(child)


class _LooseInterpreter(TreeInterpreter):
    """Coerces text to numbers and booleans, so that a condition means the same for CSV cells as for JSON values."""

    def visit_comparator(self, node: Any, value: Any) -> Any:
        sides = [self.visit(child, value) for child in node["children"]]
        if any(isinstance(side, int | float) for side in sides):
            sides = list(map(_as_number, sides))
        literals = [{"type": "literal", "value": side, "children": []} for side in sides]
        return super().visit_comparator(node | {"children": literals}, value)

    def visit_not_expression(self, node: Any, value: Any) -> bool:
        return self._is_false(self.visit(node["children"][0], value))

    def _is_false(self, value: Any) -> bool:
        return not value or is_false(value)


def _as_number(value: Any) -> Any:
    with suppress(ValueError, TypeError):
        return float({"true": 1, "false": 0}.get(str(value).strip().lower(), value))
    return None


def _parse(expression: str, flag: str) -> Any:
    try:
        nodes = list(_walk_syntax_tree(parsed := jmespath.compile(expression).parsed))
        for call in (node for node in nodes if node["type"] == "function_expression"):
            with suppress(JMESPathTypeError):  # only its name and the number of its arguments are tried
                Functions().call_function(call["value"], [None] * len(call["children"]))
    except (ValueError, RecursionError) as error:
        raise UserError(f"--{flag} is not JMESPath, where a number is written as `1`: {one_line(error)}") from error
    return parsed


def _evaluator(parsed: Any, interpreter: TreeInterpreter) -> Callable[[Any], Any]:
    def search(value: Any) -> Any:
        try:
            return interpreter.visit(parsed, value)
        except (ValueError, TypeError, ArithmeticError, AttributeError):  # an operation met the wrong type
            return None

    return search

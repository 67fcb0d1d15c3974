"""Recipes: YAML files whose keys are the trainer's flags. A recipe owns what is learned."""

from pathlib import Path
from typing import Any

import yaml

from dbert.errors import UserError, one_line
from dbert.flags import suggestion
from dbert.storage import Location

RECIPES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}


def read_recipe(name_or_url: str) -> dict[str, Any]:
    file = Location(str(RECIPES.get(name_or_url, name_or_url)))
    try:
        values = yaml.safe_load(file.read())
    except FileNotFoundError:
        raise UserError(
            f"--recipe {file} is neither a file nor one of {', '.join(RECIPES)}{suggestion(name_or_url, RECIPES)}"
        ) from None
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not YAML: {one_line(error)}") from error
    if not isinstance(values, dict):
        raise UserError(f"{file} is not a recipe, which has lines such as `batch: 64`")
    return values


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"model": {"size": "tiny"}} -> {"model.size": "tiny"}"""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat

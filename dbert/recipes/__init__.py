"""Holds the recipes: YAML files whose keys are the trainer's flags. A recipe decides what is learned."""

from pathlib import Path

RECIPES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}

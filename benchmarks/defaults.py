"""Holds the default model's config, for benchmarks and tests that need only the batches that it takes."""

from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings, ObjectiveSettings

DEFAULT_MODEL = config_for(ModelSettings(), **ObjectiveSettings().resolved("improved").heads)

"""The default model, for benchmarks that need only the batches that it takes."""

from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings, ObjectiveSettings

DEFAULT_MODEL = config_for(ModelSettings(), **ObjectiveSettings(form="improved").heads)

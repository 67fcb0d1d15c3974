"""The default model, for benchmarks that need only the batches that it takes."""

from dbert.model.config import DialogBertConfig
from dbert.model.settings import ModelSettings, ObjectiveSettings

DEFAULT_MODEL = DialogBertConfig.of(ModelSettings(), **ObjectiveSettings(form="improved").heads)

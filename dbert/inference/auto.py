"""Importing this tells the `Auto` classes of transformers about DialogBERT."""

from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoProcessor

from dbert.inference.processor import DialogBertProcessor
from dbert.inference.responder import Responder
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.dialogbert_model import DialogBertModel

__all__ = ["DialogBert", "DialogBertModel", "DialogBertProcessor", "Responder"]

AutoConfig.register(DialogBertConfig.model_type, DialogBertConfig)
AutoModel.register(DialogBertConfig, DialogBertModel)
AutoModelForSeq2SeqLM.register(DialogBertConfig, DialogBert)
AutoProcessor.register(DialogBertConfig, DialogBertProcessor)

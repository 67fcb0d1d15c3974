"""Importing this tells the `Auto` classes of transformers about DialogBERT."""

from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoProcessor

from dbert.inference.processor import DialogBertProcessor
from dbert.inference.responder import Responder
from dbert.model.classifier import DialogBertForSequenceClassification
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.dialogbert_model import DialogBertModel

__all__ = ["DialogBert", "DialogBertForSequenceClassification", "DialogBertModel", "DialogBertProcessor", "Responder"]

AutoConfig.register(DialogBertConfig.model_type, DialogBertConfig)
AutoModel.register(DialogBertConfig, DialogBertModel)
AutoModelForSeq2SeqLM.register(DialogBertConfig, DialogBert)
AutoModelForSequenceClassification.register(DialogBertConfig, DialogBertForSequenceClassification)
AutoProcessor.register(DialogBertConfig, DialogBertProcessor)

"""Holds the paper's three baselines. They read dbert's shards, and predict the same reply tokens."""

from benchmarks.baselines.flat import Bart, Gpt2
from benchmarks.baselines.recurrent import ContextPretrain
from benchmarks.baselines.training import Baseline

BASELINES: dict[str, type[Baseline]] = {"bart": Bart, "gpt2": Gpt2, "context-pretrain": ContextPretrain}

"""Defines each command's flags. They are read before the command is imported, so `--help` and refusals are instant."""

from typing import Literal

from dbert.corpus.layout import Layout
from dbert.corpus.settings import ReadSettings
from dbert.flags import Parser
from dbert.inference.settings import BATCH, Decoding, Search
from dbert.labelling.settings import LabelSettings
from dbert.prepare.settings import DEFAULT_TOKENIZER, PrepareSettings
from dbert.training.settings.flags import training_parser

MOST_PACKS = 32_768  # about a million samples, whose text `evaluate` has all in memory
_FOR_SPLITS_AND_LABELS = ["label_column", "validation_ids", "test_ids"]
_FOR_TRAINING = [*_FOR_SPLITS_AND_LABELS, "reply_role"]
_REPLIES = "A file with a reply on each line, or a corpus, of which --reply_role takes one speaker's replies."
_REPLY_ROLE = "Who replies. By default, whoever the last speaker was answering."

train = training_parser


def prepare() -> Parser:
    parser = _parser("prepare", "Tokenise files of dialogues into WebDataset shards, and report what they hold.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Files, folders, globs or archives, or URLs.")
    parser.add_argument("--out", required=True, metavar="URL", help="The data set's folder.")
    parser.add_argument(
        "--tokenizer",
        metavar="NAME|MODEL|DATA",
        help="The model to start from, a tokenizer, or a prepared data set to mix with. "
        f"By default the data set's own, or {DEFAULT_TOKENIZER}.",
    )
    parser.add_settings(PrepareSettings)
    _add_reading(parser, without=["label_column"])
    return parser


def inspect() -> Parser:
    parser = _parser("inspect", "Show what a prepared data set holds, where a run stands, or how runs compare.")
    parser.add_argument("urls", nargs="+", metavar="URL", help="The --out of `dbert prepare`, or of one run or more.")
    parser.add_argument(
        "--split", metavar="NAME", help="By default all of them; for --dialogues, train. --contexts needs one."
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="Print the same as JSON.")
    output.add_argument("--dialogues", action="store_true", help="Print each dialogue as a JSON list of turns.")
    output.add_argument("--contexts", action="store_true", help="The same for each sample's context.")
    return parser


def consolidate() -> Parser:
    parser = _parser("consolidate", "Turn a run's checkpoint into a transformers model folder.")
    parser.add_argument("run", metavar="RUN", help="The --out of a training run.")
    parser.add_argument("--out", required=True, metavar="URL", help="The model's folder.")
    parser.add_argument(
        "--step",
        type=int | Literal["best", "last", "latest"],
        help="By default the best, which has the lowest validation perplexity, or the last if the run has no scores.",
    )
    parser.add_argument(
        "--dtype", type=Literal["fp32", "bf16"], default="fp32", help="Of the weights. bf16 takes half the room."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace another dbert model in --out.")
    return parser


def evaluate() -> Parser:
    parser = _parser("evaluate", "Score a model, or another system's replies, on a prepared split.")
    parser.add_argument("model", nargs="?", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("--data", required=True, metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--split", metavar="NAME", help="By default test or, if there is none, validation.")
    parser.add_argument("--replies", metavar="FILE", help="A reply for each line of `dbert inspect --contexts`.")
    parser.add_argument(
        "--trained_on", nargs="+", metavar="URL", help="Other data sets whose train split the model has seen."
    )
    parser.add_argument("--packs", type=int, default=MOST_PACKS, help="Score only the split's first N packs.")
    parser.add_argument("--candidates", type=int, help="Also rank each reply among so many, drawn from the others.")
    parser.add_argument("--batch", type=int, default=BATCH, help="Samples at a time.")
    parser.add_argument("--json", action="store_true", help="Print JSON in place of the table.")
    parser.add_settings(Decoding, without=["prefix"])
    return parser


def generate() -> Parser:
    parser = _parser("generate", "Write the next turn of each dialogue in some files: a line each, in order.")
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Anything that `dbert prepare` reads.")
    parser.add_argument("--batch", type=int, default=BATCH, help="Dialogues at a time.")
    parser.add_argument("--reply_role", metavar="NAME", help=_REPLY_ROLE)
    parser.add_settings(Decoding)
    _add_reading(parser, without=_FOR_TRAINING)
    return parser


def chat() -> Parser:
    parser = _parser("chat", "Talk to a model. /reset starts a new dialogue, and /quit or Ctrl-D ends.")
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("--replies", metavar="FILE", help=f"Answer from these, and write nothing new. {_REPLIES}")
    parser.add_settings(Decoding)
    parser.add_settings(Search, without=["top"])
    parser.add_argument("--reply_role", metavar="NAME", help="Whom the model plays, such as agent.")
    _add_reading(parser, without=_FOR_TRAINING)
    return parser


def suggest() -> Parser:
    parser = _parser("suggest", "Pick replies from a fixed set for each dialogue in some files: a JSON list each.")
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Anything that `dbert prepare` reads.")
    parser.add_argument("--replies", required=True, metavar="FILE", help=_REPLIES)
    parser.add_argument("--batch", type=int, default=BATCH, help="Dialogues at a time.")
    parser.add_settings(Search)
    parser.add_argument("--reply_role", metavar="NAME", help=_REPLY_ROLE)
    _add_reading(parser, without=_FOR_TRAINING)
    return parser


def finetune_labels() -> Parser:
    parser = _parser("finetune-labels", "Fine-tune a model to label turns or dialogues, and report how well it does.")
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="The --out of `dbert consolidate`, or a BERT, RoBERTa, XLM-R, DistilBERT or GPT-2.",
    )
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Anything that `dbert prepare` reads.")
    parser.add_argument(
        "--label_column",
        required=True,
        metavar="NAME",
        help="The column with a turn's or a dialogue's label, or with a list of labels; or a JMESPath expression "
        "that gives them. For DailyDialog's own files: act, emotion or topic.",
    )
    parser.add_argument("--out", required=True, metavar="URL", help="The classifier's folder.")
    parser.add_argument("--validation", nargs="+", metavar="SOURCE", help="Choose the best step on these.")
    parser.add_argument("--test", nargs="+", metavar="SOURCE", help="Also score that step on these.")
    parser.add_argument("--overwrite", action="store_true", help="Replace another classifier in --out.")
    parser.add_argument("--json", action="store_true", help="Print JSON in place of the tables.")
    parser.add_settings(LabelSettings)
    _add_reading(parser, without=["label_column", "reply_role", "join_turns"])
    return parser


def label() -> Parser:
    parser = _parser("label", "Label each dialogue in some files: a JSON list each, in order.")
    parser.add_argument("model", metavar="FOLDER", help="The --out of `dbert finetune-labels`.")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="Anything that `dbert prepare` reads.")
    parser.add_argument("--batch", type=int, default=BATCH, help="Labels at a time.")
    parser.add_argument("--ids", action="store_true", help="Print an object with each dialogue's id and its labels.")
    parser.add_argument(
        "--probabilities", action="store_true", help="Print an object that has those of each class too."
    )
    _add_reading(parser, without=[*_FOR_TRAINING, "join_turns"])
    return parser


def demo() -> Parser:
    parser = _parser("demo", "Pretrain the tiny model on a synthetic corpus, consolidate it, and print its replies.")
    parser.add_argument("--out", default="runs/demo", metavar="FOLDER", help="For the data, the run and the model.")
    return parser


def doctor() -> Parser:
    parser = _parser("doctor", "Check this machine, and optionally a folder or bucket, before a run needs them.")
    parser.add_argument("url", nargs="?", metavar="URL", help="A folder to write, list, read and delete a file in.")
    return parser


def _add_reading(parser: Parser, without: list[str]) -> None:
    parser.add_settings(Layout, without=without)
    parser.add_settings(ReadSettings, without=without)


def _parser(command: str, description: str) -> Parser:
    return Parser(prog=f"dbert {command}", description=description)

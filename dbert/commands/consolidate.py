"""Turn a run's checkpoint into a transformers model folder."""

from typing import Literal

from dbert.checkpoint.consolidate import Precision, consolidate
from dbert.flags import Parser
from dbert.storage import Location


def main(arguments: list[str]) -> None:
    parser = Parser(prog="dbert consolidate", description=__doc__)
    parser.add_argument("run", metavar="RUN", help="The --out of a training run.")
    parser.add_argument("--out", required=True, metavar="URL", help="The model's folder.")
    parser.add_argument(
        "--step",
        type=int | Literal["best", "latest"],
        default="latest",
        help="A saved step, or the one with the lowest validation perplexity.",
    )
    parser.add_argument("--dtype", type=Precision, default="fp32", help="Of the weights. bf16 takes half the room.")
    parser.add_argument("--overwrite", action="store_true", help="Replace another dbert model in --out.")
    flags = parser.read_flags(arguments)
    consolidate(Location(flags.run), Location(flags.out), flags.step, flags.dtype, flags.overwrite)

"""Works out a ladder's rungs, with the trainer's flags and the scale of each."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

from benchmarks.ladder.law import FEWEST_RUNGS
from benchmarks.ladder.subsets import subset
from benchmarks.trainer import SCORING_ALIKE
from dbert.data.mixture import Mixture, PreparedCorpus
from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.settings.plan import model_config
from dbert.training.settings.scale import Scale
from dbert.training.settings.settings import Settings, read_request
from dbert.training.settings.tuning import tuned

_TOP_OVER_FITTED = 4  # in FLOPs
_DEFAULTS = ["--recipe=dailydialog", "--model.size=tiny", "--validate_every=1000000", "--keep=1", *SCORING_ALIKE]
_SET_BY_THE_LADDER = {"--model.width", "--epochs", "--steps", "--init", "--branch", "--mix", "--probe"}


@dataclass(frozen=True)
class Rung:
    name: str
    arguments: list[str]  # for the trainer
    settings: Settings
    data: Mixture
    scale: Scale

    @classmethod
    def plan(cls, url: Location, width: int, passes: float, flags: list[str], runs: Path) -> Self:
        data = Mixture.open([url])
        name = f"width-{width}.samples-{data.totals.samples}.passes-{passes:g}"
        own = [f"--data={url.url}", f"--model.width={width}", f"--epochs={passes}", f"--out={runs / name}"]
        arguments = [*_DEFAULTS, *flags, *own]
        settings = tuned(read_request(arguments).settings, data)
        return cls(name, arguments, settings, data, Scale.of(settings, model_config(settings, data), data, passes))


@dataclass(frozen=True)
class Ladder:
    out: Path
    fitted: list[Rung]  # from the cheapest
    top: Rung

    @classmethod
    def plan(
        cls, data: Location, out: Path, widths: list[int], shares: list[float], passes: list[float], flags: list[str]
    ) -> Self:
        """Plans the rungs, and writes the subsets of the data that they train on."""
        if taken := _SET_BY_THE_LADDER.intersection(flag.partition("=")[0] for flag in flags):
            raise UserError(f"the ladder decides {min(taken)} for each rung; take it out")
        corpus = PreparedCorpus.open(data)
        urls = [subset(corpus, share, Location(str(out / "data"))) for share in sorted(shares)]
        points = product(urls, sorted(widths), reversed(passes))  # so that the top rung comes last
        *grid, top = (Rung.plan(*point, flags, out / "runs") for point in points)
        fitted = {rung.name: rung for rung in grid if _TOP_OVER_FITTED * rung.scale.flop <= top.scale.flop}
        if len(fitted) < FEWEST_RUNGS:
            raise UserError(
                f"only {len(fitted)} rungs have at most a quarter of the top one's FLOPs, and the fit needs "
                f"{FEWEST_RUNGS}; give more --widths, --shares or --passes"
            )
        scales = [rung.scale for rung in fitted.values()]
        for flag, values in (
            ("--widths", {scale.parameters for scale in scales}),
            ("--shares", {scale.distinct_tokens for scale in scales}),
            ("--passes", {scale.passes for scale in scales}),
        ):
            if len(values) < 2:
                raise UserError(f"the fitted rungs do not differ in {flag}, whose effect is then unknown; give more")
        return cls(out, sorted(fitted.values(), key=lambda rung: rung.scale.flop), top)

    @property
    def rungs(self) -> list[Rung]:
        return [*self.fitted, self.top]

"""Shows a run to its user: a progress bar on a terminal or plain lines in a log, and TensorBoard's curves."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.events import HOURS_LEFT, SAMPLES_A_SECOND, TOKENS_A_SECOND, EventLog
from dbert.checkpoint.format import CorpusProgress, Progress, Score
from dbert.flags import Values
from dbert.training.cluster.ranks import Ranks
from dbert.training.flops import peak_flops, useful_flop
from dbert.training.health import RankReport, health_curves, totals
from dbert.training.loader import StepBatch
from dbert.training.settings.plan import Plan
from dbert.training.settings.schedule import Schedule
from dbert.training.zero.engine import StepResult

logger = logging.getLogger(__name__)

_NEGLIGIBLE_GAIN = 0.01


@dataclass
class _LogInterval:
    """Adds up the steps since the last that was logged."""

    opened_at: float = field(default_factory=time.perf_counter)
    samples: int = 0
    reply_tokens: int = 0
    flop: int = 0
    seconds_waited: float = 0.0


class Monitor(ExitStack):
    """Logs a run. Every rank calls every method, and the first rank alone shows anything."""

    def __init__(self, attempt: Attempt, schedule: Schedule, plan: Plan, dtype: torch.dtype, ranks: Ranks) -> None:
        """`dtype` is the precision of the matrix products, which sets the peak for MFU."""
        super().__init__()
        steps = schedule.steps
        self._steps, self._ranks = steps, ranks
        self._flop_of = partial(useful_flop, model=plan.model, objectives=plan.settings.objectives.weights)
        self._peak_flops = ranks.count * ranks.on_rank_zero(lambda: peak_flops(ranks.device, dtype)[0])
        names = {corpus.fingerprint: corpus.name for corpus in plan.data.corpora}
        is_mixed = len(names | schedule.start.corpora) > 1  # a branch may have dropped all corpora but one
        self._names = names if is_mixed else {}  # of the corpora that have curves of their own
        self._events = self.enter_context(closing(EventLog(attempt, steps.start))) if ranks.is_first else None
        hidden = None if ranks.is_first else True  # None hides it unless stderr is a terminal
        self._bar = self.enter_context(tqdm(initial=steps.start - 1, total=steps.stop - 1, unit="step", disable=hidden))
        if not self._bar.disable:
            self.enter_context(logging_redirect_tqdm([logging.getLogger("dbert")]))
        self._started_at, self._interval = time.perf_counter(), _LogInterval()

    def log_settings(self, hparams: Values) -> None:
        if self._events:
            self._events.add_hparams(hparams)

    def count(self, batch: StepBatch) -> None:
        self._interval.samples += batch.counts.samples
        self._interval.reply_tokens += batch.counts.reply_tokens
        self._interval.flop += self._flop_of(batch.counts)
        self._interval.seconds_waited += batch.seconds_waited
        self._bar.update()

    def log_step(self, progress: Progress, result: StepResult) -> None:
        step, drawn = progress.step, progress.corpora
        reports = self._ranks.gather(RankReport.of(result, self._interval.seconds_waited, self._ranks.device))
        losses = totals([report.losses for report in reports])
        interval, self._interval = self._interval, _LogInterval()
        seconds = self._interval.opened_at - interval.opened_at
        self._add(
            step,
            {f"train/{name}": loss for name, loss in losses.items()}
            | {
                f"mix/{name}": drawn.get(key, CorpusProgress()).samples / progress.samples
                for key, name in self._names.items()
            }
            | {
                "train/lr": result.lr,
                "train/grad_norm": float(result.gradient_norm),
                "train/skipped_steps": result.skipped_steps,
                HOURS_LEFT: self._seconds_left(step) / 3600,
                SAMPLES_A_SECOND: interval.samples / seconds,
                TOKENS_A_SECOND: interval.reply_tokens / seconds,
                "perf/mfu": interval.flop / seconds / self._peak_flops,
            }
            | health_curves(reports, seconds),
        )
        summary = "  ".join(f"{name} {loss:.4f}" for name, loss in losses.items())
        summary += f"  lr {result.lr:.2e}  {interval.samples / seconds:,.0f} samples/s"
        if self._bar.disable:
            logger.info(
                f"step {step}/{self._steps[-1]}  {summary}  {tqdm.format_interval(self._seconds_left(step))} left"
            )
        else:
            self._bar.set_postfix_str(summary)

    def log_score(self, step: int, score: Score) -> None:
        self._add(step, _curves("valid", score))
        logger.info(f"step {step}: validation {_in_words(score)}")
        for name, part in score.corpora.items() if self._names else ():
            self._add(step, _curves(f"valid/{name}", part))
            logger.info(f"  {name}: {_in_words(part)}")
        has_had_time = step >= self._steps[-1] / 2
        is_negligible = score.context_gain is not None and score.context_gain < _NEGLIGIBLE_GAIN
        if is_negligible and has_had_time and self._ranks.is_first:
            logger.warning("the context gain is near zero: the model replies much the same whatever was said to it")

    def log_replies(self, step: int, contexts: list[list[str]], replies: list[str]) -> None:
        lines = []
        for context, reply in zip(contexts, replies, strict=True):
            lines += [*(f"- {turn}" for turn in context), f"> {reply}", ""]
        if self._events:
            self._events.add_text(step, "valid/replies", lines)

    def flush(self) -> None:
        if self._events:
            self._events.upload()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps validations and saves out of the throughput. They still count toward the time left."""
        paused_at = time.perf_counter()
        yield
        self._interval.opened_at += time.perf_counter() - paused_at

    def _add(self, step: int, scalars: dict[str, float]) -> None:
        if self._events:
            self._events.add(step, scalars)

    def _seconds_left(self, step: int) -> float:
        seconds_a_step = (time.perf_counter() - self._started_at) / (step - self._steps.start + 1)
        return seconds_a_step * (self._steps[-1] - step)


def _curves(prefix: str, score: Score) -> dict[str, float]:
    return {f"{prefix}/{name}": value for name, value in score if isinstance(value, float)}


def _in_words(score: Score) -> str:
    gain = "needs two packs or more" if score.context_gain is None else f"{score.context_gain:.1%}"
    recall = "" if score.recall_at_1 is None else f", recall at 1 of 100 {score.recall_at_1:.1%}"
    return f"perplexity {score.perplexity:.2f}, context gain {gain}{recall}"

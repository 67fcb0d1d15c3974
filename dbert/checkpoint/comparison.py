"""Compares runs: how far each is, its latest scores, and the settings in which they differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from dbert.checkpoint.catalog import best_first
from dbert.checkpoint.events import SAMPLES_A_SECOND
from dbert.checkpoint.format import Branch, CheckpointManifest, CorpusRecord, Score
from dbert.checkpoint.status import RunStatus
from dbert.console.durations import clock_time
from dbert.flags import Values
from dbert.storage.migrations import UNKNOWN


def hparams_of(
    hyperparameters: Values, init: str | None, corpora: Sequence[CorpusRecord], branch: Branch | None, last_step: int
) -> Values:
    """Returns the flags that are set, as numbers, bools or strings, for TensorBoard's hparams and `dbert inspect`."""
    trained = [source for source in corpora if source.share]
    values = hyperparameters | {
        "data": " ".join(map(_corpus_label, trained)),
        "init": init if init in (None, UNKNOWN) else f"{init}@{hyperparameters['init'][:6]}",
        "mix": " ".join(f"{source.share:.3g}" for source in trained) if trained[1:] else None,
        "steps": last_step,
        "branch": branch and branch.parent,
        "branch_step": branch and branch.step,
    }
    return {flag: str(each) if isinstance(each, list) else each for flag, each in values.items() if each is not None}


def _corpus_label(source: CorpusRecord) -> str:
    """Returns `name@fingerprint`, since folders of one name may hold different data."""
    return f"{source.name}@" * (source.name != UNKNOWN) + source.fingerprint[:6]


@dataclass(frozen=True)
class Comparison:
    runs: list[RunStatus]

    def as_json(self) -> dict[str, Any]:
        runs = []
        for run, settings in zip(self.runs, self._differing_settings(), strict=True):
            scored = _latest_scored(run)
            score = scored and scored.score and {"step": scored.progress.step, **scored.score.model_dump()}
            runs.append({"run": str(run.catalog.run), **run.as_json(), "score": score, "settings": settings})
        return {"runs": runs, "same_validation": self._have_same_validation()}

    def __str__(self) -> str:
        scored = list(map(_latest_scored, self.runs))
        by_corpus = len({name for each in scored if each and each.score for name in each.score.corpora}) > 1
        results = [_progress_rows(run) | _latest_score_rows(_latest_scored(run), by_corpus) for run in self.runs]
        settings = [{f"--{flag}": value for flag, value in each.items()} for each in self._differing_settings()]
        headers = ["", *(str(run.catalog.run) for run in self.runs)]
        table = tabulate(_table_rows(results) + _table_rows(settings), headers, missingval="-", disable_numparse=True)
        caveat = (
            "\n\nThese runs are validated on different data. Compare them corpus by corpus if they have the same "
            "--validate_packs, or else with `dbert evaluate`."
        )
        return table + caveat * (not self._have_same_validation())

    def _differing_settings(self) -> list[Values]:
        """Returns each run's values of the settings that differ. A run with no checkpoint is not compared."""
        settings = list(map(_hparams, self.runs))
        known = list(filter(None, settings))
        flags = [flag for flag in _all_keys(known) if any(each.get(flag) != known[0].get(flag) for each in known)]
        return [{flag: each.get(flag) for flag in flags} for each in settings]

    def _have_same_validation(self) -> bool:
        return len({manifest.validation for manifest in map(_latest_scored, self.runs) if manifest}) <= 1


def _latest_scored(run: RunStatus) -> CheckpointManifest | None:
    return next((each.manifest for each in run.catalog.checkpoints if each.manifest.score), None)


def _hparams(run: RunStatus) -> Values:
    for checkpoint in run.catalog.checkpoints[:1]:
        saved = checkpoint.manifest
        last_step = run.last_step or saved.last_step
        return hparams_of(saved.settings, saved.command.init, saved.corpora, saved.branch, last_step)
    return {}


def _progress_rows(run: RunStatus) -> Values:
    newest = next((each.manifest for each in run.catalog.checkpoints), None)
    best = next((each.manifest for each in best_first(run.catalog.checkpoints)), None)
    speed = run.throughput(SAMPLES_A_SECOND)
    return {
        "step": f"{run.step:,}" + (f" of {run.last_step:,}" if run.last_step else ""),
        "time left": "finished" if run.is_finished else run.time_left,
        "duration": speed and clock_time(run.seconds),
        "samples a second": speed and f"{speed:,.1f}",
        "samples, as saved": newest and f"{newest.progress.samples:,}",
        "best perplexity": best and best.score and f"{best.score.perplexity:.2f} at step {best.progress.step:,}",
    }


def _latest_score_rows(scored: CheckpointManifest | None, by_corpus: bool) -> Values:
    if not (scored and scored.score):
        return {}
    rows = {"scored at step": f"{scored.progress.step:,}"} | _score_rows("", scored.score)
    for name, score in scored.score.corpora.items() if by_corpus else ():
        rows |= _score_rows(f"{name}: ", score)
    return rows


def _score_rows(prefix: str, score: Score) -> Values:
    gain = None if score.context_gain is None else f"{score.context_gain:.1%}"
    recall = {} if score.recall_at_1 is None else {f"{prefix}recall at 1": f"{score.recall_at_1:.1%}"}
    return {f"{prefix}perplexity": f"{score.perplexity:.2f}", f"{prefix}context gain": gain} | recall


def _all_keys(columns: Sequence[Values]) -> list[str]:
    return list(dict.fromkeys(key for column in columns for key in column))


def _table_rows(columns: Sequence[Values]) -> list[list[Any]]:
    return [[key, *(column.get(key) for column in columns)] for key in _all_keys(columns)]

"""Gives a run's settings as people compare them, in TensorBoard's hparams and in `dbert inspect`."""

from collections.abc import Sequence

from dbert.checkpoint.format import Branch, CorpusRecord
from dbert.flags import Values
from dbert.storage.migrations import UNKNOWN


def hparams_of(
    hyperparameters: Values, init: str | None, corpora: Sequence[CorpusRecord], branch: Branch | None, last_step: int
) -> Values:
    """Returns the settings by flag, each as a number, a bool or a string. Those that are not set are left out."""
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

"""A run's settings as people compare them, in TensorBoard's hparams and in `dbert inspect`."""

from collections.abc import Sequence

from dbert.checkpoint.format import Branch, Source
from dbert.flags import Values
from dbert.storage.migrations import UNKNOWN


def hparams_of(
    hyperparameters: Values, init: str | None, corpora: Sequence[Source], branch: Branch | None, last_step: int
) -> Values:
    """By flag. Each is a number, a switch or a text, and what is not set is left out."""
    trained = [source for source in corpora if source.share]
    values = hyperparameters | {
        "data": " ".join(map(_label, trained)),
        "init": init if init in (None, UNKNOWN) else f"{init}@{hyperparameters['init'][:6]}",
        "mix": " ".join(f"{source.share:.3g}" for source in trained) if trained[1:] else None,
        "steps": last_step,
        "branch": branch and branch.parent,
        "branch_step": branch and branch.step,
    }
    return {
        flag: str(value) if isinstance(value, list) else value for flag, value in values.items() if value is not None
    }


def _label(source: Source) -> str:
    """Folders of one name may hold different data."""
    return f"{source.name}@" * (source.name != UNKNOWN) + source.fingerprint[:6]

"""The real trainer, started so that a benchmark can take its steps by hand."""

from dataclasses import dataclass
from typing import Any, Self

from dbert.errors import UserError
from dbert.training.describe import describe_plan
from dbert.training.loop import Loop
from dbert.training.plan import Plan, make_plan
from dbert.training.ranks import Ranks
from dbert.training.run import start
from dbert.training.settings import read_settings

_NEVER = 1_000_000  # a step that no benchmark reaches, so the loop does not log, validate or save by itself


@dataclass(frozen=True)
class Trainer:
    plan: Plan
    loop: Loop

    @classmethod
    def start(cls, flags: dict[str, Any], ranks: Ranks) -> Self:
        flags = dict.fromkeys(["steps", "log_every", "validate_every", "save_every", "save_minutes"], _NEVER) | flags
        settings = read_settings([f"--{name}={value}" for name, value in flags.items()])
        if ranks.ask_first(settings.out.children):
            raise UserError(f"{settings.out} is not empty, and a benchmark must not take over a run")
        plan = make_plan(settings, ranks)
        assert plan, "a new run has not finished"
        describe_plan(plan, ranks)
        return cls(plan, start(plan, ranks, heartbeat=lambda: None))

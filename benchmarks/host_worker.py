"""For `benchmarks.host`: prints a lap for each line that it reads. It runs on the packages of earlier commits too."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.trainer import lone_trainer_steps
from dbert.bundled import bundled_folder
from dbert.model import config

_STEPS_A_LAP = 10


class OpCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not op.is_view
        return op(*args, **kwargs or {})


def main() -> None:
    captured_seconds = []

    def timed(passes: Callable[[], Tensor]) -> Callable[[], Tensor]:
        def replay() -> Tensor:
            started_at = time.perf_counter()
            losses = passes()
            captured_seconds.append(time.perf_counter() - started_at)
            return losses

        return replay

    shipped = json.loads((bundled_folder("ds_configs") / "zero2.json").read_text())
    Path("zero2.json").write_text(json.dumps(shipped | {"bf16": {"enabled": "--fp32" not in sys.argv}}))
    flags = ["--ds_config=zero2.json", "--model.size=base", "--model.dropout=0.1", "--batch=1", "--log_every=10"]
    if sizes := getattr(config, "_SIZES", None):  # a commit that has no flags for the shape
        sizes["base"] |= {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 64}
    else:
        flags += ["--model.width=16", "--model.heads=2", "--model.ngram_rows=256"]
    if "--capture" in sys.argv:
        from dbert.training.zero import graph

        graph.GRAPH_DEVICE_TYPE, graph.capture = "cpu", timed  # type: ignore[assignment]
        flags.append("--fixed_shapes=true")
    with closing(lone_trainer_steps(flags)) as steps:
        sum(islice(steps, 3))
        with OpCounter() as ops:
            next(steps)
        for _ in sys.stdin:
            captured_seconds.clear()
            started_at = time.perf_counter()
            sum(islice(steps, _STEPS_A_LAP))
            seconds = (time.perf_counter() - started_at) / _STEPS_A_LAP
            outside = seconds - sum(captured_seconds) / _STEPS_A_LAP
            print(json.dumps({"ops": ops.count, "seconds": seconds, "seconds_outside": outside}), flush=True)


if __name__ == "__main__":
    main()

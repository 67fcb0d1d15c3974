"""Takes a step in DeepSpeed's usual way: hooks on the parameters reduce each gradient as soon as it is computed.

No rank then holds a whole gradient, which is what ZeRO-3 and offloading are for. A CUDA graph cannot capture hooks.
"""

from torch import Tensor
from torch.profiler import record_function

from dbert.model.pretraining import Pretraining, nan_unless_finite
from dbert.packing.parcel import Parcel
from dbert.training.cluster.ranks import Ranks
from dbert.training.loader import StepBatch
from dbert.training.zero.engine import Engine, EngineSettings
from dbert.training.zero.execution import Execution
from dbert.training.zero.optimizer import optimizer_for, parameter_groups
from dbert.training.zero.state import HookedState


class HookedEngine(Engine):
    def __init__(
        self, module: Pretraining, settings: EngineSettings, execution: Execution, filler: Parcel, ranks: Ranks
    ) -> None:
        groups = parameter_groups(module, settings.optimizer)
        optimizer = optimizer_for(groups, settings.optimizer, execution.dtype, settings.apex)
        super().__init__(module, optimizer, execution.config, settings, ranks)
        self.state = HookedState(self._deepspeed, optimizer, module, groups)
        self._micro_batches, self._filler = execution.micro_batches.count, filler

    def _train(self, batch: StepBatch) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for index in range(self._micro_batches):
            # A rank that skipped a micro-batch would hang the others, so it runs a filler batch with zero weight.
            parcel, weight = (batch.parcels[index], 1) if index < len(batch.parcels) else (self._filler, 0)
            with record_function("forward"), self._stopwatch.running():
                losses = self._deepspeed(parcel.to(self._ranks.device).batch, batch.counts)
            with record_function("backward"):
                # DeepSpeed would average over ranks and micro-batches, but these parts are to be added.
                loss = nan_unless_finite(losses["loss"]) * (weight * self._ranks.count)
                self._deepspeed.backward(loss, scale_wrt_gas=False)
            with record_function("update"):
                self._deepspeed.step()
            totals = {name: totals.get(name, 0) + weight * loss.detach() for name, loss in losses.items()}
        return totals

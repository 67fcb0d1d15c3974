"""What fixed shapes cost on a data set: the share of micro-batches that fit, and the arithmetic that padding adds.

    python -m benchmarks.padding --recipe weibo --data URL [--packs 32]

torch counts the arithmetic of forward and backward, attention's included, on tensors that have shapes alone.
"""

import statistics

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.trainer import parser_with_trainer_flags, plan_benchmark
from dbert.errors import reporting_to_user, require_positive
from dbert.model.pretraining import Pretraining
from dbert.packing.batch import Batch
from dbert.training.batches import Batches
from dbert.training.cluster.ranks import joined_ranks
from dbert.training.run import pretraining_module

_BATCHES_COUNTED = 32


def flop(module: Pretraining, batch: Batch) -> int:
    """The module is on the meta device."""
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left.numel() * right[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        module(batch.to(torch.device("meta")), batch.counts)["loss"].backward()
    return counter.get_total_flops()


def main() -> None:
    parser = parser_with_trainer_flags("padding", __doc__)
    parser.add_argument("--packs", type=int, default=32, help="In a micro-batch.")
    parser.add_argument("--batches", type=int, default=2000, help="How many to try.")
    flags, trainer_flags = parser.parse_known_args()
    require_positive(packs=flags.packs, batches=flags.batches)
    with joined_ranks() as ranks:
        plan = plan_benchmark(trainer_flags, ranks)

    seed = plan.settings.seed + 1  # another order than the one that the capacities come from
    exact = Batches(plan.data, plan.model, seed)
    fixed = Batches(plan.data, plan.model, seed, exact.capacities(flags.packs))
    parts = [range(number * flags.packs, (number + 1) * flags.packs) for number in range(flags.batches)]
    fits = sum(batch.has_fixed_shapes for part in parts for batch in fixed.at(part))
    with torch.device("meta"):
        module = pretraining_module(plan)
    padded = flop(module, next(fixed.examples(flags.packs)))
    unpadded = statistics.mean(flop(module, batch) for part in parts[:_BATCHES_COUNTED] for batch in exact.at(part))
    print(f"Of {flags.batches:,} micro-batches of {flags.packs} packs, {fits:,} fit: {fits / flags.batches:.2%}.")
    print(f"Fixed shapes add {padded / unpadded - 1:.1%} to the arithmetic.")


if __name__ == "__main__":
    with reporting_to_user():
        main()

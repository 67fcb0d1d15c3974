"""Builds the model, the engine and the loader that a plan calls for. Nothing here touches `--out`."""

import logging
from itertools import islice

import torch

from dbert.data.frequencies import reply_token_counts
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.packing.parcel import Parcel
from dbert.training.batches import Batches
from dbert.training.cluster import hardware
from dbert.training.cluster.ranks import Ranks
from dbert.training.loader import Loader
from dbert.training.settings.plan import Plan
from dbert.training.zero import graph
from dbert.training.zero.compiling import compile_checked
from dbert.training.zero.engine import Engine, EngineSettings
from dbert.training.zero.flat_engine import FlatEngine
from dbert.training.zero.hooked_engine import HookedEngine

logger = logging.getLogger(__name__)


def assemble(plan: Plan, is_new: bool, ranks: Ranks) -> tuple[Engine, Loader]:
    """Returns an engine that is ready to step, and its data. Unless the run `is_new`, its weights are yet to load."""
    parts = plan.execution.micro_batches
    batches = Batches(
        plan.data,
        plan.model,
        plan.settings.seed,
        parts.capacities,
        plan.execution.is_flat,
        plan.window,
        plan.schedule.packs_a_step,
    )
    engine = _start_engine(_initial_module(plan, is_new, ranks), plan, batches, ranks)
    return engine, Loader(batches, parts.count, ranks)


def pretraining_module(plan: Plan) -> Pretraining:
    module = Pretraining(DialogBert(plan.model), plan.settings.objectives)
    if plan.execution.micro_batches.checkpointing == "full":
        module.checkpoint_activations()
    if plan.execution.micro_batches.checkpointing == "selective":
        module.checkpoint_selectively()
    return module


def _initial_module(plan: Plan, is_new: bool, ranks: Ranks) -> Pretraining:
    hardware.set_up(ranks.device, is_fp32=plan.execution.precision == "fp32")
    torch.manual_seed(plan.settings.seed)
    module = pretraining_module(plan)
    if is_new and plan.settings.model.form == "improved":
        module.model.decoder.start_from_frequencies(ranks.on_rank_zero(lambda: reply_token_counts(plan.data)))
    if plan.warm_start:
        plan.warm_start.copy_into(module.model)
        plan.warm_start.weights.clear()  # the plan that holds them lasts as long as the run
    return module


def _start_engine(module: Pretraining, plan: Plan, batches: Batches, ranks: Ranks) -> Engine:
    settings, execution, parts = plan.settings, plan.execution, plan.execution.micro_batches
    switches = settings.execution
    own = EngineSettings(settings.optimizer, switches.apex, settings.seed, settings.safeguards.max_skipped_steps)
    if execution.is_flat:
        engine: Engine = FlatEngine(module, own, execution, ranks)
    else:
        engine = HookedEngine(module, own, execution, Parcel.of(batches.filler()), ranks)
    wants_graph = switches.cuda_graph and parts.capacities and ranks.device.type == graph.GRAPH_DEVICE_TYPE
    if not (wants_graph or execution.compiles):
        return engine

    with ranks.sharing_errors():
        examples = [Parcel.of(batch) for batch in islice(batches.examples(parts.packs), 2)]
    if execution.compiles:
        with ranks.first_node_first():  # on NFS, reading a cached file fails while another node replaces it
            compile_checked(module, examples[0].to(ranks.device).batch, engine.autocast_dtype)
    if wants_graph and not isinstance(engine, FlatEngine):
        logger.info("No CUDA graph: ZeRO-3, offloading, autocast and a lack of memory each need DeepSpeed's hooks")
    # Now, before the loader's threads begin to pin memory.
    if wants_graph and isinstance(engine, FlatEngine) and engine.capture(*examples):
        logger.info("Forward and backward are a CUDA graph, whose first replay equals an eager pass")
    return engine

import json

import pytest
import torch
import torch.nn.functional as F
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dbert.checkpoint.format import Progress
from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.model import dropout
from dbert.model.configuring import config_for
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.storage import Location
from dbert.training.batches import Batches
from dbert.training.cluster import hardware
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings import memory
from dbert.training.settings.flags import ExecutionSettings
from dbert.training.settings.micro_batches import plan_micro_batches
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import read_request
from dbert.training.settings.tuning import tuned
from dbert.training.zero.ds_config import RecipeValues, implied_settings
from dbert.training.zero.execution import plan_execution
from tests.harness import ROOT, prepared


@pytest.fixture
def plan(toy_data, tmp_path):
    """For two ranks, and steps of 800 samples: ten packs."""

    def plan(written, *flags, device="cpu"):
        (tmp_path / "ds.json").write_text(written if isinstance(written, str) else json.dumps(written))
        data = Mixture.open([Location(str(toy_data))])
        request = read_request(["--ds_config", str(tmp_path / "ds.json"), "--batch", "800", *flags])
        implied = implied_settings(request.settings.ds_config, request.settings.execution)
        settings = tuned(request.for_new_run(implied, {}), data)
        schedule = Schedule.plan(settings.schedule, data.totals, Progress())
        owned, ranks = RecipeValues(800, schedule, settings.optimizer), Ranks(0, 2, torch.device(device), None)
        return plan_execution(settings.ds_config, settings.execution, owned, data, config_for(settings.model), ranks)

    return plan


@pytest.fixture
def gpu_of(monkeypatch):
    """For planning alone."""

    def gpu_of(gigabytes):
        monkeypatch.setattr(memory, "_total_bytes", lambda device: gigabytes * 1e9)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
        return "cuda"

    return gpu_of


@pytest.mark.parametrize(
    ("file", "has_fast_bf16", "precision"), [("zero2", True, "bf16"), ("zero2", False, "fp32"), ("fp32", True, "fp32")]
)
def test_precision_follows_the_device_where_the_file_leaves_it_open(plan, monkeypatch, file, has_fast_bf16, precision):
    for probe in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.setattr(torch.cpu, probe, lambda: has_fast_bf16)
    execution = plan((ROOT / f"ds_configs/{file}.json").read_text())
    assert (execution.precision, execution.zero_stage) == (precision, 2)
    assert execution.config["data_types"] == {"grad_accum_dtype": "fp32"}
    assert "auto" not in json.dumps(execution.config)


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)])
def test_a_gpu_without_bf16_gets_fp16(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert hardware.fastest_dtype(torch.device("cuda")) == dtype


class Allocations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sizes = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        for storage in (result.untyped_storage() for result in tree_leaves(results) if torch.is_tensor(result)):
            self.sizes[StorageWeakRef(storage)] = storage.nbytes()
        return results


@pytest.mark.parametrize(
    ("form", "checkpointing"), [("improved", "none"), ("paper", "none"), ("improved", "selective")]
)
@pytest.mark.parametrize("dialogues", [[["ada"] * 30] * 10, [["i am ada " * 8] * 2] * 30], ids=["curt", "wordy"])
def test_the_estimate_of_activations_is_near_what_the_backward_pass_keeps(
    dialogues, form, checkpointing, tokenizer, tmp_path, monkeypatch
):
    # As on a GPU, whose masks take a byte each, and whose attention keeps none.
    monkeypatch.setattr(dropout, "has_own_masks", lambda rows: False)
    monkeypatch.setattr(F, "dropout", lambda rows, rate: torch.native_dropout(rows, rate, True)[0])
    prepared(dialogues, Location(str(tmp_path)), tokenizer)
    data, settings = (
        Split.open(Location(str(tmp_path)), "train"),
        read_request([f"--model.form={form}", "--model.layers=12"]).settings,
    )
    model = config_for(
        settings.model,
        **settings.objectives.heads,
        vocab_size=tokenizer.vocab_size,
        dropout=0.1,
        attention_dropout=0.0,
    )
    module, packs = Pretraining(DialogBert(model), settings.objectives), data.manifest.totals.packs
    if checkpointing == "selective":
        module.checkpoint_selectively()
    (batch,) = Batches(Mixture.of(data), model).at(range(packs))

    with Allocations() as allocations:
        losses = module(batch, batch.counts)
    weights = {StorageWeakRef(weight.untyped_storage()) for weight in module.parameters()}
    kept = sum(size for storage, size in allocations.sizes.items() if not storage.expired() and storage not in weights)
    estimate = packs * memory.activation_bytes(model, torch.float32, memory.PackRows.of(batch, packs), checkpointing)
    assert losses["loss"].requires_grad
    assert 0.85 * estimate < kept < 1.05 * estimate  # which also has the layer that is being recomputed


@pytest.mark.parametrize(
    ("written", "gigabytes", "is_flat"),
    [
        ({"zero_optimization": {"stage": 2}}, 80, True),
        ({"zero_optimization": {"stage": 2}}, 0.1, False),
        ({"zero_optimization": {"stage": 1}}, 0.1, True),
        ({"zero_optimization": {"stage": 3}}, 80, False),
        ({"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}, 80, False),
        ({"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}, 80, False),
    ],
)
def test_gradients_are_reduced_once_a_step_where_memory_allows(plan, gpu_of, written, gigabytes, is_flat):
    assert plan(written, "--fixed_shapes=false", device=gpu_of(gigabytes)).is_flat == is_flat


def test_shapes_are_fixed_by_default_on_a_gpu_alone(plan, gpu_of):
    assert plan({}, device=gpu_of(80)).micro_batches.capacities
    assert not plan({}).micro_batches.capacities


def test_a_micro_batch_that_would_not_fit_gets_selective_checkpointing(plan, gpu_of):
    def checkpointing(written, *flags, gigabytes=4.3):
        return plan(written, "--fixed_shapes=false", *flags, device=gpu_of(gigabytes)).micro_batches.checkpointing

    large = {"train_micro_batch_size_per_gpu": 400}
    assert checkpointing(large) == "selective"
    assert checkpointing(large, "--activation_checkpointing") == "full"
    assert checkpointing(large, "--selective_checkpointing=false") == checkpointing(large, gigabytes=80) == "none"
    assert checkpointing({}, gigabytes=4.6) == "none"


def test_an_auto_micro_batch_fits_with_its_padding(tokenizer, tmp_path, gpu_of):
    """One turn is long, so fixed shapes make every block wide."""
    dialogues = [["ada " * (250 if number == 0 else 5), "hello ben"] for number in range(9000)]
    prepared(dialogues, Location(str(tmp_path)), tokenizer, max_turn_tokens=256, context_turns=1)
    data, device = Mixture.open([Location(str(tmp_path))]), torch.device(gpu_of(18))
    settings = read_request(["--model.size=base"]).settings
    model = config_for(
        settings.model, **settings.objectives.heads, vocab_size=tokenizer.vocab_size, max_turn_tokens=256
    )
    padded, unpadded = (
        plan_micro_batches(ExecutionSettings(fixed_shapes=is_fixed), data, model, device, torch.bfloat16, 2000, 1, None)
        for is_fixed in (True, False)
    )
    assert 1 < padded.packs < unpadded.packs
    assert padded.packs <= memory.packs_that_fit(device, torch.bfloat16, model, padded.rows, "none")


def test_the_micro_batch_is_given_in_samples_and_rounded_to_packs(plan):
    execution = plan({"train_micro_batch_size_per_gpu": 160})
    assert (execution.micro_batches.count, execution.micro_batches.packs) == (3, 2)


def test_a_file_in_the_style_of_transformers_works(plan):
    execution = plan(
        {
            "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": [0.9, 0.98], "eps": "auto"}},
            "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_min_lr": 0, "total_num_steps": "auto"}},
            "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"},
            "train_batch_size": 800,
            "train_micro_batch_size_per_gpu": 100,
            "gradient_accumulation_steps": 4,
            "gradient_clipping": "auto",
        }
    )
    assert not {"optimizer", "scheduler"} & execution.config.keys()
    assert (execution.zero_stage, execution.config["gradient_clipping"]) == (3, 1.0)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ({"zero_optimisation": {}}, "did you mean zero_optimization"),
        ({"zero_optimization": {"stag": 2}}, "stag"),
        ({"zero_optimization": {"stage": 7}}, "stage"),
        ({"bf16": {"enable": True}}, "enable"),
        ({"data_types": {"grad_accum_type": "fp32"}}, "did you mean data_types.grad_accum_dtype"),
        ({"bf16": True}, "must be an object"),
        ({"bf16": {"enabled": "yes"}}, "true, false or"),
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "both"),
        ({"train_micro_batch_size_per_gpu": "32"}, "a number of samples"),
        ({"train_batch_size": 32}, "the recipe owns that and makes it 800"),
        ({"optimizer": {"type": "AdamW", "params": {"lr": 0.5}}}, "optimizer.params.lr"),
        ({"optimizer": {"type": "Lamb"}}, "optimizer.type"),
        ({"scheduler": {"type": "WarmupLR"}}, "scheduler.type"),
        ('{"bf16": {},}', "is not JSON"),
    ],
)
def test_a_mistake_is_named(plan, written, cause):
    with pytest.raises(UserError, match=f"ds.json.*{cause}"):
        plan(written)


def test_compiling_is_refused_at_stage_3(plan):
    with pytest.raises(UserError, match="drop --compile"):
        plan({"zero_optimization": {"stage": 3}}, "--compile")

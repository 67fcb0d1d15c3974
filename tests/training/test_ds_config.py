import json

import pytest
import torch

from dbert.checkpoint.format import Progress
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.storage import Location
from dbert.training import hardware
from dbert.training.ds_config import plan_execution
from dbert.training.feed import Feed
from dbert.training.ranks import Ranks
from dbert.training.schedule import Schedule
from dbert.training.settings import read_settings
from tests.harness import ROOT, prepared


@pytest.fixture
def plan(toy_data, tmp_path):
    """For two ranks, and steps of 800 samples: ten packs."""

    def plan(written, *flags):
        (tmp_path / "ds.json").write_text(written if isinstance(written, str) else json.dumps(written))
        settings = read_settings(["--ds_config", str(tmp_path / "ds.json"), "--batch", "800", *flags])
        data = Split.open(Location(str(toy_data)), "train")
        schedule = Schedule.plan(settings.schedule, data.manifest.totals, Progress())
        return plan_execution(settings, schedule, data, settings.model.config(), Ranks(0, 2, torch.device("cpu"), None))

    return plan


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


@pytest.mark.parametrize("form", ["improved", "paper"])
@pytest.mark.parametrize("dialogues", [[["ada"] * 30] * 40, [["i am ada " * 8] * 2] * 90], ids=["curt", "wordy"])
def test_the_estimate_of_activations_is_near_what_the_backward_pass_keeps(dialogues, form, tokenizer, tmp_path):
    prepared(dialogues, Location(str(tmp_path)), tokenizer)
    data, settings, kept = Split.open(Location(str(tmp_path)), "train"), read_settings([f"--model.form={form}"]), {}
    model = settings.model.config(
        **settings.objectives.heads, vocab_size=tokenizer.vocab_size, num_hidden_layers=6, dropout=0.1
    )
    module, packs = Pretraining(DialogBert(model), settings.objectives), data.manifest.totals.packs
    (batch,) = Feed(data, model, 0, 1, Ranks(0, 1, torch.device("cpu"), None)).batches(range(packs))

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: None):
        module(batch, batch.counts)
    actual = sum(storage.nbytes() for storage in kept.values()) - 4 * module.model.num_parameters()
    rows = hardware.PackRows.of(data, model)
    estimate = packs * hardware.activation_bytes(model, torch.float32, rows, recomputes=False)
    assert actual == pytest.approx(estimate, rel=0.25)  # the share of a GPU's memory that is left spare


def test_the_micro_batch_is_given_in_samples_and_rounded_to_packs(plan):
    execution = plan({"train_micro_batch_size_per_gpu": 160})
    assert (execution.micro_batches, execution.micro_batch_packs) == (3, 2)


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
        ('{"bf16": {},}', "is not JSON"),
    ],
)
def test_a_mistake_is_named(plan, written, cause):
    with pytest.raises(UserError, match=f"ds.json.*{cause}"):
        plan(written)


def test_compiling_is_refused_at_stage_3(plan):
    with pytest.raises(UserError, match="drop --compile"):
        plan({"zero_optimization": {"stage": 3}}, "--compile")
